import pytest
from rlsys.planning.montezuma import ACTIONS

from rlsys.core.errors import InputError
from rlsys.envs.montezuma.tasks import TASKS
from rlsys.language.steps import parse_steps
from rlsys.planning.domains import domain_of_env
from rlsys.planning.request import Request


def domain_of(task):
    return domain_of_env("rlsys/Montezuma-v0", {"task": task})


def test_the_first_key_is_planned_from_the_map_and_from_no_example(planner):
    domain = domain_of("key")
    steps = planner.plan(Request("fetch the key", domain)).steps
    assert steps[:3] == ("climb down the ladder", "walk right", "jump right to the rope")
    assert steps[-3:] == ("climb up the ladder", "walk left", "jump to get the key")
    assert all("jump to get the key" not in example.steps for example in domain.examples)
    assert planner.plan(Request("fetch the key", domain, done=steps[:5])).steps == steps[5:]


def test_the_model_tells_which_goal_other_words_mean(planner):
    answer = planner.plan(Request("make your way onto the rope", domain_of("key")))
    assert (answer.goal, answer.steps[-1]) == (("get onto the rope",), "jump right to the rope")


def test_a_goal_is_planned_from_where_its_task_starts(planner):
    plans = [planner.plan(Request("get the orb", domain_of(task))).steps for task in (7, 9)]
    assert plans == [
        ("climb down the ladder", "walk left", "jump to get the orb"),
        ("jump to get the orb",),
    ]


@pytest.mark.parametrize(
    ("task", "goal", "failed"),
    [
        (7, "get the key", ()),
        ("key", "get the key", ("jump over the skull",)),
        ("key", "prove Fermat's last theorem", ()),
    ],
)
def test_a_goal_that_cannot_be_reached_gets_no_plan(planner, task, goal, failed):
    answer = planner.plan(Request(goal, domain_of(task), failed=failed))
    assert answer.steps == ()
    assert answer.reason


@pytest.mark.parametrize("task", range(1, 16))
def test_the_map_has_a_route_to_the_goal_of_each_built_in_task(task):
    world, (x, y) = domain_of(task).world, TASKS[task].goal
    ends = []
    for _, steps in world.routes(world.start, frozenset()):
        state = world.start
        for step in steps:
            state = world.after(state, step)
        ends.append(state)
    assert any(
        abs(end.spot[0] - x) <= 15
        and abs(end.spot[1] - y) <= 5
        and not (TASKS[task].needs_item and end.item_is_there)
        for end in ends
    )


def test_the_language_reward_reads_each_action_as_one_step():
    assert [step.text for step in parse_steps(", then ".join(ACTIONS))] == ACTIONS


def test_an_environment_or_a_room_without_a_map_is_refused():
    with pytest.raises(InputError, match="no domain for CartPole-v1"):
        domain_of_env("CartPole-v1", {})
    with pytest.raises(InputError, match="no map of room 14"):
        domain_of({"room": 14, "goal": [77, 235]})

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

import rlsys  # noqa: F401 (registers the environments)
from rlsys.core.errors import InputError
from rlsys.envs.household.goals import GOALS, shortest_plan
from rlsys.envs.household.home import home
from rlsys.envs.household.simulator import HELD


def first_impossible(steps):
    state = home().start
    for step in steps.split(", "):
        if (state := home().after(state, step)) is None:
            return step
    return None


@pytest.mark.parametrize(
    "steps",
    [
        "grab book",
        "walk to fridge, grab milk",
        "walk to counter, grab bread, grab knife, grab sponge",
        "walk to counter, grab bread, grab knife, walk to fridge, open fridge",
        "walk to counter, grab bread, walk to fridge, put bread in fridge",
        "walk to counter, grab knife, wipe counter",
        "walk to counter, cut bread",
        "walk to sofa, sit on sofa, walk to lamp",
        "walk to lamp, switch off lamp",
        "walk to lamp, walk to radio, switch on lamp",
        "walk to microwave, switch on microwave, open microwave",
        "walk to book, grab book, walk to bed, put back book",
        "walk to book, read book",
        "walk to television, watch television",
        "sleep",
        "walk to cat, grab cat",
    ],
)
def test_only_the_last_step_is_impossible(steps):
    assert first_impossible(steps) == steps.split(", ")[-1]
    assert steps.count(",") == 0 or first_impossible(steps.rpartition(", ")[0]) is None


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.randoms(use_true_random=True))
def test_no_walk_through_the_house_loses_a_thing_or_needs_a_third_hand(random):
    house, steps = home(), sorted(home().affordances)
    state = house.start
    for step in random.choices(steps, k=1500):
        state = house.after(state, step) or state
        held = {thing for thing, place in state.places.items() if place == HELD}
        assert len(held) <= 2
        assert held == set(state.origins)
    assert state.places.keys() == house.start.places.keys()
    assert all(house.room_of(state, thing) in house.rooms for thing in state.places)


@pytest.mark.parametrize("task", GOALS)
def test_the_shortest_plan_wins_on_its_last_step_and_is_seen_in_the_events(task):
    env = gymnasium.make("rlsys/Household-v0", task=task)
    env.reset(seed=0)
    plan, rewards = shortest_plan(GOALS[task]), []
    for step in plan:
        _, reward, terminated, _, info = env.step(env.unwrapped.action_names.index(step))
        assert env.unwrapped.event_names[info["events"].argmax()] == step
        rewards.append(reward)
    assert rewards == [0] * (len(plan) - 1) + [1]
    assert terminated
    assert info["is_success"]


def test_shortest_plans_have_the_lengths_worked_out_by_hand():
    tasks = ("turn on the radio", "put on a jacket", "wash the towel")
    assert [len(shortest_plan(GOALS[task])) for task in tasks] == [2, 4, 7]


def test_an_impossible_step_changes_nothing_until_time_runs_out():
    env = gymnasium.make("rlsys/Household-v0", task="read a magazine")
    check_env(env.unwrapped, skip_render_check=True)
    first, _ = env.reset(seed=0)
    for step in range(1, 41):
        seen, _, _, truncated, info = env.step(env.unwrapped.action_names.index("read magazine"))
        assert (seen == first).all()
        assert not info["events"].any()
        assert truncated == (step == 40)


def test_an_unknown_task_is_refused_with_the_nearest():
    with pytest.raises(InputError, match="wash the towel"):
        gymnasium.make("rlsys/Household-v0", task="wash the towels")

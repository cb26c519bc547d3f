import pytest

from rlsys.bench.household import follow
from rlsys.core.errors import InputError
from rlsys.planning import published
from rlsys.planning.domain import Domain, Example, World
from rlsys.planning.expectation import Expecter
from rlsys.planning.repair import repair
from rlsys.planning.request import Request

DRINKS = Domain(
    ["Boil_water", "Add_tea", "Add_coffee", "Add_cocoa", "Stir", "Water_plants"],
    [
        Example("make tea", ("boil water", "add tea", "stir")),
        Example("tend the garden", ("water plants",)),
    ],
)


@pytest.mark.parametrize(
    "task", ["put the book on the desk", "drink some juice", "read a magazine"]
)
def test_the_default_method_completes_a_task_that_no_example_has(planner, household, task):
    assert task not in {example.task for example in household.examples}
    assert follow(task, planner.plan(Request(task, household)).steps).steps is not None


def test_every_example_task_gets_the_steps_of_its_example(planner, household):
    for task, steps in household.examples:
        planned = planner.plan(Request(task, household, "retrieval")).steps
        assert household.gist(planned) == household.gist(steps)


@pytest.mark.parametrize(
    ("task", "steps"),
    [
        ("switch on the radio", ("walk to radio", "switch on radio")),
        ("walk to the kitchen", ("walk to kitchen",)),
        ("open the window", ("walk to window", "open window")),
        ("switch off the lamp", ()),
    ],
)
def test_a_task_that_is_one_action_gets_that_and_what_it_needs_alone(
    planner, household, task, steps
):
    assert planner.plan(Request(task, household)).steps == steps


def test_the_model_expects_the_things_of_a_task_that_does_not_name_them(planner, household):
    tasks = ["brush teeth", "make toast", "write an email", "go to bed"]
    expecter = Expecter(planner.model, ["computer", "bed", "toothbrush"], tasks)
    things, likeness = expecter.expect("surf the web")
    assert (things.argmax(), likeness.argmax()) == (0, 2)


def test_a_plan_follows_its_own_worlds_start_whatever_was_planned_before(planner):
    class Larder(World):
        def __init__(self, *missing):
            self.start = missing

        def after(self, state, step):
            return None if step in state else state

    plans = [
        planner.plan(Request("brew some tea", Domain(DRINKS.actions, DRINKS.examples, world))).steps
        for world in (Larder("stir"), Larder())
    ]
    assert plans == [("boil water", "add tea"), ("boil water", "add tea", "stir")]


def test_steps_of_one_word_are_planned_although_they_name_no_thing(planner):
    examples = [Example("make tea", ("boil", "steep")), Example("go to bed", ("undress", "sleep"))]
    domain = Domain(["boil", "steep", "undress", "sleep"], examples)
    assert planner.plan(Request("brew some tea", domain)).steps == ("boil", "steep")


def test_an_example_is_adapted_and_given_back_in_the_users_spelling(planner):
    assert planner.plan(Request("Make coffee.", DRINKS)).steps == (
        "Boil_water",
        "Add_coffee",
        "Stir",
    )


def test_nearest_copies_the_most_typical_plan_of_the_nearest_task(planner):
    plans = [("a", "b", "x"), ("a", "b", "c"), ("y", "b", "c")]
    examples = [Example("make tea", plan) for plan in plans] + [Example("go to sleep", ("x",))]
    assert planner.plan(Request("brew tea", Domain("abcxy", examples), "nearest")).steps == plans[1]


@pytest.mark.parametrize("method", ["combined", "retrieval"])
def test_a_plan_continues_from_the_steps_done(planner, household, method):
    done = ("walk to bread", "grab bread")
    steps = planner.plan(Request("make toast", household, method, done=done)).steps
    assert steps == ("walk to toaster", "put bread in toaster", "switch on toaster")

    answer = planner.plan(Request("make toast", household, method, done=done + steps))
    assert (answer.steps, "already" in answer.reason) == ((), True)


def test_a_plan_goes_round_a_failed_step_or_says_that_it_cannot(planner, household):
    assert "grab sponge" in planner.plan(Request("clean the table", household)).steps
    steps = planner.plan(Request("clean the table", household, failed=("Grab the sponge",))).steps
    assert "grab sponge" not in steps
    assert {"grab towel", "wipe table"} <= set(steps)
    assert repair(household, household.world.start, steps)[0] == steps

    answer = planner.plan(Request("turn on the radio", household, failed=("switch on radio",)))
    assert (answer.steps, "'switch on radio'" in answer.reason) == ((), True)


@pytest.mark.parametrize("method", ["combined", "nearest", "corrected"])
@pytest.mark.parametrize("task", ["prove Fermat's last theorem", "compile the Linux kernel"])
def test_a_task_outside_the_domain_gets_no_plan_and_the_reason(planner, household, method, task):
    answer = planner.plan(Request(task, household, method))
    assert (answer.steps, "outside this domain" in answer.reason) == ((), True)


def test_translated_is_the_vanilla_plan_in_admissible_actions(planner, household, monkeypatch):
    monkeypatch.setattr(published, "_PLAN_TOKENS", 24)
    free, admissible = (
        planner.plan(Request("make tea", household, method)).steps
        for method in ("vanilla", "translated")
    )
    assert len(free) == len(admissible) > 0
    assert set(admissible) <= set(household.actions)
    assert all(a == b for a, b in zip(free, admissible, strict=True) if a in household.actions)


def test_corrected_gives_the_same_plan_with_and_without_the_shared_cache(
    planner, household, monkeypatch
):
    monkeypatch.setattr(published, "MOST_STEPS", 2)
    monkeypatch.setattr(published, "CUTOFF", 0.0)
    request = Request("turn on the radio", household, "corrected", seed=3)
    shared = planner.plan(request).steps
    monkeypatch.setattr(planner.model, "shares_cache", False)
    assert planner.plan(request).steps == shared
    assert len(shared) == 2
    assert set(shared) <= set(household.actions)


def test_corrected_stops_when_no_action_reaches_the_cutoff(planner, household, monkeypatch):
    monkeypatch.setattr(published, "CUTOFF", 1.01)
    assert planner.plan(Request("turn on the radio", household, "corrected")).steps == ()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"task": " \n"}, "empty"),
        ({"task": "x" * 301}, "over the limit"),
        ({"method": "corected"}, "Did you mean 'corrected'"),
        ({"seed": -1}, "seed"),
        ({"done": ("stirr",)}, "Did you mean 'stir'"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Request(**{"task": "make tea", "domain": DRINKS, **arguments})

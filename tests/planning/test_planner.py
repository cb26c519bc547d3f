import pytest
from studios import pottery

from rlsys.core.errors import InputError
from rlsys.planning import baselines
from rlsys.planning.domain import Domain, Example, World
from rlsys.planning.request import Request

DRINKS = Domain(
    ["Boil_water", "Add_tea", "Add_coffee", "Add_cocoa", "Stir", "Water_plants"],
    [
        Example("make tea", ("boil water", "add tea")),
        Example("tend the garden", ("water plants",)),
    ],
)


def test_the_model_reads_tasks_in_the_house_and_declines_what_it_lacks(planner, household):
    goals = {
        "heat up some milk in the microwave": (
            "pour milk into cup; put cup in microwave; close microwave; switch on microwave"
        ),
        "My hands are filthy": "wash hands",
        "Put the shirt in the washing machine but don't start it": (
            "put shirt in washing machine; don't switch on washing machine"
        ),
    }
    for task, goal in goals.items():
        answer = planner.plan(Request(task, household))
        assert ("; ".join(answer.goal), answer.reason) == (goal, None)
    for task, word in [
        ("put the plate and the fork in the dishwasher", "fork"),
        ("bring me a glass of water", "water"),
        ("peel the apple", "peel"),
        ("prove Fermat's last theorem", "theorem"),
    ]:
        answer = planner.plan(Request(task, household))
        assert (answer.steps, word in answer.reason) == ((), True)


@pytest.mark.parametrize("pddl", [True, False])
def test_a_users_domain_is_planned_from_its_files(planner, pddl):
    answer = planner.plan(Request("Bake the mug", pottery(pddl)))
    assert answer.goal == ("put mug in kiln", "fire kiln")
    assert answer.steps[:4] == ("go to shelf", "take mug", "go to kiln", "open kiln")
    assert answer.steps[4:] == ("put mug in kiln", "close kiln", "fire kiln")


def test_an_example_is_adapted_and_given_back_in_the_users_spelling(planner):
    assert planner.plan(Request("Make coffee.", DRINKS)).steps == ("Boil_water", "Add_coffee")


def test_a_domain_needs_no_examples(planner):
    domain = Domain(["open door", "close door", "ring bell", "water plants"])
    assert planner.plan(Request("Sound the bell", domain)).steps == ("ring bell",)


@pytest.mark.parametrize(
    ("task", "steps"),
    [
        ("Turn the radio on!", "walk to radio; switch on radio"),
        ("Put the jacket on", "walk to jacket; open wardrobe; grab jacket; put on jacket"),
        ("eat the apple after washing it", "walk to apple; wash apple; open fridge; eat apple"),
        ("wipe the desk without the sponge", "walk to towel; grab towel; walk to desk; wipe desk"),
        (
            "sit on the couch and turn on the TV",
            "walk to television; switch on television; walk to sofa; sit on sofa",
        ),
        (
            "put the bread in the fridge and leave the fridge open",
            "walk to bread; grab bread; walk to fridge; open fridge; put bread in fridge",
        ),
    ],
)
def test_a_task_in_the_domains_own_words_needs_no_language_model(modelless, household, task, steps):
    assert "; ".join(modelless.plan(Request(task, household)).steps) == steps


@pytest.mark.parametrize(
    ("task", "history", "reason"),
    [
        ("switch off the lamp", {}, "so already"),
        ("eat the cheese without opening the fridge", {}, "without 'open fridge'"),
        ("don't open the window", {}, "not what to do"),
        ("turn on the radio", {"failed": ("switch on radio",)}, "without 'switch on radio'"),
        ("open the window", {"done": ("open window",)}, "already complete"),
    ],
)
def test_a_task_with_nothing_to_do_or_no_way_gets_the_reason(
    modelless, household, task, history, reason
):
    answer = modelless.plan(Request(task, household, **history))
    assert (answer.steps, reason in answer.reason) == ((), True)


def test_every_example_task_is_planned_no_longer_than_its_example(modelless, household):
    for task, steps in household.examples:
        answer = modelless.plan(Request(task, household))
        assert 0 < len(answer.steps) <= len(steps) and {*answer.goal} <= {*steps}


def test_a_plan_continues_from_steps_done_and_goes_round_those_that_failed(modelless, household):
    steps = modelless.plan(Request("make toast", household, done=("grab bread",))).steps
    assert steps == ("walk to toaster", "put bread in toaster", "switch on toaster")
    steps = modelless.plan(Request("clean the table", household, failed=("Grab the sponge",))).steps
    assert steps == ("walk to towel", "grab towel", "walk to table", "wipe table")


def test_a_world_that_only_says_what_is_possible_is_searched_from_its_own_start(modelless):
    class Kettle(World):
        def __init__(self, hot):
            self.start = {"hot": hot}

        def after(self, state, step):
            if step.startswith("add") and not state["hot"]:
                return None
            return {"hot": state["hot"] or step == "boil water"}

    domains = [Domain(DRINKS.actions, [], Kettle(hot)) for hot in (False, True)]
    plans = [modelless.plan(Request("add tea", domain)).steps for domain in domains]
    assert plans == [("boil water", "add tea"), ("add tea",)]


def test_nearest_copies_the_most_typical_plan_of_the_nearest_task(modelless):
    plans = [("a", "b", "x"), ("a", "b", "c"), ("y", "b", "c")]
    examples = [Example("make tea", plan) for plan in plans] + [Example("go to sleep", ("x",))]
    request = Request("brew tea", Domain("abcxy", examples), "nearest")
    assert modelless.plan(request).steps == plans[1]


def test_translated_is_the_vanilla_plan_in_admissible_actions(planner, studio, monkeypatch):
    monkeypatch.setattr(baselines, "_PLAN_TOKENS", 12)
    monkeypatch.setattr(baselines, "SAMPLES", 3)
    free, admissible = (
        planner.plan(Request("bake the mug", studio, method)).steps
        for method in ("vanilla", "translated")
    )
    assert len(free) == len(admissible) > 0
    assert set(admissible) <= set(studio.actions)
    assert all(a == b for a, b in zip(free, admissible, strict=True) if a in studio.actions)


def test_corrected_takes_admissible_steps_until_the_cutoff(planner, studio, monkeypatch):
    monkeypatch.setattr(baselines, "MOST_STEPS", 2)
    monkeypatch.setattr(baselines, "SAMPLES", 3)
    request = Request("bake the mug", studio, "corrected")
    first, second = planner.plan(request).steps
    assert (first, second in studio.actions) == ("go to shelf", True)
    monkeypatch.setattr(baselines, "CUTOFF", 1.01)
    assert planner.plan(request).steps == ()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"task": " \n"}, "empty"),
        ({"task": "x" * 2001}, "over the limit"),
        ({"method": "corected"}, "Did you mean 'corrected'"),
        ({"seed": -1}, "seed"),
        ({"done": ("stirr",)}, "Did you mean 'stir'"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Request(**{"task": "make tea", "domain": DRINKS, **arguments})

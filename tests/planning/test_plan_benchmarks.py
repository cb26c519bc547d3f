import pytest

from rlsys.bench.household import follow, learn
from rlsys.bench.plans import compare, split_tasks
from rlsys.bench.understanding import verdict
from rlsys.planning.domain import Example


def test_a_held_out_task_is_planned_without_its_own_examples(planner):
    examples = [Example("Make tea", ("boil", "add tea")), Example("make coffee", ("boil", "pour"))]
    actions = ["boil", "add tea", "pour"]
    (row,) = compare(planner, actions, examples, ["make tea"], ["nearest"])["nearest"]
    assert (row["steps"], row["lcs"]) == (("boil", "pour"), 0.5)


def test_tuning_and_reporting_share_no_task(household):
    tuning, reporting = split_tasks(household.examples)
    assert sorted(tuning + reporting) == sorted(task.lower() for task, _ in household.examples)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [("wab", "right"), ("", "declined"), *((s, "wrong") for s in ("ba", "a", "abz", "abx", "abu"))],
)
def test_a_plan_is_right_with_its_steps_in_order_and_nothing_else(steps, expected):
    way = {"needs": "ab", "order": ["ab"], "not_after": ["bu"], "allowed": "wxu"}
    assert verdict({"possible": True, "ways": [way], "forbidden": "x"}, steps) == expected


def test_a_plan_succeeds_only_if_it_is_possible_and_ends_at_the_goal():
    plan = ["walk to radio", "switch on radio"]
    assert follow("turn on the radio", plan).steps == 2
    assert follow("turn on the radio", plan[::-1]).steps is None
    assert follow("turn on the radio", [*plan, "switch off radio"]).steps is None


def test_reinforce_learns_a_short_task_from_scratch():
    outcome = learn("turn on the radio", (), seed=0, steps=30_000)
    assert outcome.steps is not None
    assert 0 < outcome.samples < 30_000

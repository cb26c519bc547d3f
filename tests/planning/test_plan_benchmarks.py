import numpy as np
import pytest
from scipy.special import expit

from rlsys.bench.household import follow, learn
from rlsys.bench.plan_weights import fit, labelled
from rlsys.bench.plans import compare, split_tasks
from rlsys.planning.domain import Example


def test_a_held_out_task_is_planned_without_its_own_examples(planner):
    examples = [Example("Make tea", ("boil", "add tea")), Example("make coffee", ("boil", "pour"))]
    actions = ["boil", "add tea", "pour"]
    (row,) = compare(planner, actions, examples, ["make tea"], ["nearest"])["nearest"]
    assert (row["steps"], row["lcs"], row["key_step"]) == (("boil", "pour"), 0.5, False)


def test_tuning_and_reporting_share_no_task(household):
    tuning, reporting = split_tasks(household.examples)
    assert sorted(tuning + reporting) == sorted(task for task, _ in household.examples)


def test_fitting_recovers_the_weights_that_made_the_labels():
    features = np.random.default_rng(0).normal(size=(4000, 2))
    rows = np.column_stack([features, expit(features @ [1.5, -0.5])])
    assert fit(rows) == pytest.approx([1.5, -0.5], abs=0.02)


def test_an_items_label_is_the_share_of_the_references_that_have_it():
    rows = labelled(["cup", "tea"], {"named": np.array([0.0, 0.7])}, [{"cup", "tea"}, {"tea"}])
    assert rows.tolist() == [[1, 0, 0.5], [1, 0.7, 1]]


def test_a_plan_succeeds_only_if_it_is_possible_and_ends_at_the_goal():
    plan = ["walk to radio", "switch on radio"]
    assert follow("turn on the radio", plan).steps == 2
    assert follow("turn on the radio", plan[::-1]).steps is None
    assert follow("turn on the radio", [*plan, "switch off radio"]).steps is None


def test_reinforce_learns_a_short_task_from_scratch():
    outcome = learn("turn on the radio", (), seed=0, steps=30_000)
    assert outcome.steps is not None
    assert 0 < outcome.samples < 30_000

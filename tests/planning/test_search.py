from collections import deque

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from rlsys.envs.household.goals import GOALS
from rlsys.envs.household.goals import shortest_plan as exhaustive_plan
from rlsys.envs.household.home import home
from rlsys.planning import search
from rlsys.planning.domain import Domain, Example
from rlsys.planning.goal import Goal, NoPlan
from rlsys.planning.household import unknown_house
from rlsys.planning.overlap import common_length, overlap, remainder
from rlsys.planning.planner import Planner
from rlsys.planning.request import Request
from rlsys.planning.search import meets, shortest_plan
from rlsys.planning.wording import split, things_in

STEPS = sorted(home().affordances)
VERBS = ("put ", "switch on", "eat", "cut", "read", "sit", "lie")
DEEDS = [step for step in STEPS if step.startswith(VERBS)]
seeded = settings(max_examples=150, deadline=None, derandomize=True)


def has_shorter(domain, steps, goal, length):
    """Try every sequence of `steps` that keeps the order of the goal, with no guidance."""
    world = domain.world

    def pending(state, left):
        return pending(state, left[1:]) if left and world.is_moot(state, left[0]) else left

    queue, seen = deque([(world.start, pending(world.start, goal), 0)]), set()
    while queue:
        state, left, taken = queue.popleft()
        if not left and taken < length:
            return True
        for step in steps if taken + 1 < length and left else ():
            if step not in left[1:] and (after := world.after(state, step)) is not None:
                rest = pending(after, left[1:]) if step == left[0] else left
                if (key := (world.key(after), rest)) not in seen:
                    seen.add(key)
                    queue.append((after, rest, taken + 1))
    return False


@settings(max_examples=25, phases=[Phase.generate])
@given(st.lists(st.sampled_from(DEEDS), min_size=1, max_size=2, unique=True).map(tuple))
def test_no_plan_in_the_house_is_shorter(household, goal):
    start = household.world.start
    plan = shortest_plan(household, start, Goal(goal))
    things = {holder for s in (*plan, *goal) for holder in household.world.involves(start, s)}
    helpers = ("walk", "grab", "open", "drop", "put back", "stand", "switch off")
    steps = [s for s in STEPS if things.issuperset(split(s)[1]) and s.startswith(helpers)]
    steps = [s for s in steps if home().rooms.isdisjoint(things_in([s]))]
    assert meets(household, start, plan, Goal(goal))
    assert not has_shorter(household, [*steps, *goal], goal, len(plan)), plan


@settings(max_examples=4, phases=[Phase.generate])
@given(st.permutations(["trim mug", "glaze vase", "switch on fan", "put bowl in kiln"]))
def test_no_plan_in_pddl_is_shorter(studio, steps):
    planner, goal = Planner(), tuple(steps[:2])
    plan = planner.plan(Request(", then ".join(goal), studio)).steps
    assert has_shorter(studio, studio.actions, goal, len(plan) + 1)
    assert not has_shorter(studio, studio.actions, goal, len(plan))


@pytest.mark.parametrize("task", ["put the book on the desk", "put the bread in the fridge"])
def test_the_environments_own_goal_is_met_in_the_fewest_steps(modelless, household, task):
    steps = modelless.plan(Request(task, household)).steps
    assert GOALS[task].holds(household.run(steps, household.world.start))
    assert len(steps) == len(exhaustive_plan(GOALS[task]))


@given(st.sampled_from(DEEDS), st.sets(st.sampled_from(["open fridge", "use kitchen", "grab"])))
def test_a_plan_keeps_to_its_prohibitions(household, step, forbidden):
    start, kitchen = household.world.start, False
    try:
        plan = shortest_plan(household, start, Goal((step,), tuple(sorted(forbidden))))
    except NoPlan as reason:
        assert forbidden and "without" in str(reason)
        return
    for end in range(len(plan)):
        kitchen |= household.run(plan[: end + 1], start).room == "kitchen"
    broken = {*plan, *(s.split()[0] for s in plan), *["use kitchen"] * kitchen}
    assert broken.isdisjoint(forbidden)


def test_the_check_refuses_a_plan_that_is_impossible_unfinished_or_forbidden(household):
    plan, start = ("walk to radio", "switch on radio"), household.world.start
    assert meets(household, start, plan, Goal(plan[1:]))
    assert not meets(household, start, plan[1:], Goal(plan[1:]))
    assert not meets(household, start, plan[:1], Goal(plan[1:]))
    assert not meets(household, start, plan, Goal(plan[1:], ("use living room",)))


def test_a_goal_too_large_for_one_search_is_met_in_parts(household, monkeypatch):
    monkeypatch.setattr(search, "MOST_STATES", 40)
    goal = Goal(("put apple on table", "put on shirt", "wipe desk", "read book"))
    start = household.world.start
    assert meets(household, start, shortest_plan(household, start, goal), goal)


def test_every_built_in_example_is_possible_as_written(household):
    for _, steps in household.examples:
        assert household.run(steps, household.world.start) is not None


def test_a_verb_admitted_for_everything_is_trusted_only_where_an_example_uses_it():
    actions = [f"{verb} {thing}" for verb in ("walk to", "watch") for thing in ("tv", "spoon")]
    house = unknown_house(Domain(actions, [Example("relax", ("walk to tv", "watch tv"))]))
    assert house.affordances == set(actions) - {"watch spoon"}


@seeded
@given(st.text("abc", max_size=7), st.text("abc", max_size=7))
def test_common_length_agrees_with_the_textbook_recurrence(first, second):
    def textbook(a, b):
        if not a or not b:
            return 0
        if a[0] == b[0]:
            return 1 + textbook(a[1:], b[1:])
        return max(textbook(a[1:], b), textbook(a, b[1:]))

    assert common_length(first, second) == textbook(first, second)


def test_overlap_divides_by_the_longer_plan_and_remainder_skips_what_is_done():
    assert overlap("abcd", "xbd") == 0.5
    assert remainder("abcab", "xb") == ("c", "a", "b")
    assert remainder("abc", "") == ("a", "b", "c")

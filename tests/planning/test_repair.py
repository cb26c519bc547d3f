from hypothesis import given, settings
from hypothesis import strategies as st

from rlsys.envs.household.home import home
from rlsys.planning.domain import Domain, Example
from rlsys.planning.household import unknown_house
from rlsys.planning.overlap import common_length, overlap, remainder
from rlsys.planning.repair import repair

STEPS = sorted(home().affordances)
seeded = settings(max_examples=150, deadline=None, derandomize=True)


@seeded
@given(st.lists(st.sampled_from(STEPS), max_size=10), st.frozensets(st.sampled_from(STEPS)))
def test_a_repaired_plan_is_possible_avoids_banned_steps_and_needs_no_more(
    household, steps, banned
):
    plan, end = repair(household, household.world.start, steps, banned)
    state = household.world.start
    for step in plan:
        state = household.world.after(state, step)
        assert state is not None
    assert state == end
    assert banned.isdisjoint(plan)
    assert repair(household, household.world.start, plan, banned)[0] == plan


def test_repair_adds_what_a_step_takes_for_granted(household):
    plan, _ = repair(household, household.world.start, ["put milk on table", "close window"])
    assert plan == (
        "walk to milk",
        "open fridge",
        "grab milk",
        "walk to table",
        "put milk on table",
    )


def test_every_built_in_example_is_possible_as_written(household):
    for _, steps in household.examples:
        assert repair(household, household.world.start, steps)[0] == steps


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

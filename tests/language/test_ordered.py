import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsys.envs.events import tag
from rlsys.envs.montezuma.events import EVENT_NAMES
from rlsys.language.history import History
from rlsys.language.missions import MissionPotential
from rlsys.language.novelty import NoveltyPotential
from rlsys.language.ordered import BREACH, OrderedPotential, Reading
from rlsys.language.reward import LanguageReward

LEFT, RIGHT, DOWN, JUMP = "move left", "move right", "climb down", "jump"


def reward_for(*steps, times=1):
    readings = [Reading(step, {step: 1.0} if step else {}, 1.0, times) for step in steps]
    return LanguageReward("", "", OrderedPotential(EVENT_NAMES, tuple(readings)))


def episode(names):
    events = np.array([[[name == known for known in EVENT_NAMES]] for name in names], np.uint8)
    return np.zeros((len(names), 1), int), events, np.ones((len(names), 1), bool)


def final(reward, names):
    return reward.potentials(*episode(names))[-1, 0]


def test_one_direction_earns_half_after_twenty_moves():
    assert final(reward_for(LEFT), [LEFT] * 20) == pytest.approx(0.5)


def test_going_to_and_fro_earns_nothing():
    assert final(reward_for(LEFT), [LEFT, RIGHT] * 50) == 0


def test_a_step_earns_less_ahead_of_its_turn_and_cannot_be_done_early():
    reward = reward_for(DOWN, JUMP)
    early = final(reward, [JUMP] * 9 + [DOWN] * 3)
    assert 0 < final(reward, [DOWN] * 3) < early < final(reward, [DOWN] * 3 + [JUMP])


def test_a_counted_event_earns_as_often_as_it_is_asked_for():
    twice = reward_for(JUMP, times=2)
    assert [final(twice, [JUMP] * n) for n in (1, 2, 5)] == pytest.approx([0.5, 1, 1])


def test_turning_back_is_rewarded_once_it_is_due():
    reward, out = reward_for(RIGHT, DOWN, LEFT), [RIGHT] * 5 + [DOWN] * 5
    assert final(reward, [*out, LEFT]) > final(reward, out) == final(reward, [*out, "wait"])
    assert final(reward, [*out, RIGHT]) < final(reward, out)


def test_an_ungrounded_step_blocks_nothing():
    assert final(reward_for("", LEFT), [LEFT]) == final(reward_for(LEFT), [LEFT])
    assert final(reward_for(""), [LEFT]) == 0


def test_failing_costs_what_was_just_earned_and_nothing_otherwise():
    reward = reward_for(LEFT)
    assert final(reward, [LEFT, "fail"]) == pytest.approx((1 - 2 * 0.8) / 21)
    assert final(reward, [JUMP, "fail"]) == 0
    assert final(reward, [LEFT, *["wait"] * 60, "fail"]) == pytest.approx(1 / 21, abs=1e-6)


def test_a_step_that_may_mean_either_way_earns_for_distance_in_either():
    reading = Reading("use the ladder", {"climb up": 1.0, DOWN: 1.0}, 1.0)
    reward = LanguageReward("", "", OrderedPotential(EVENT_NAMES, (reading,)))
    ways = [DOWN] * 20, ["climb up"] * 20, [DOWN, "climb up"] * 10
    assert [final(reward, way) for way in ways] == pytest.approx([0.5, 0.5, 0])


def test_only_a_later_climb_earns_for_walking_to_the_ladder():
    climb = Reading("go down", {DOWN: 1.0, "toward the ladder": 1.0}, 1.0)
    first, later = (
        LanguageReward("", "", OrderedPotential(EVENT_NAMES, readings))
        for readings in [(climb,), (Reading(JUMP, {JUMP: 1.0}, 1.0), climb)]
    )
    assert final(first, ["away from the ladder"]) < final(first, ["toward the ladder"]) == 0
    assert final(later, [JUMP, "toward the ladder"]) > final(later, [JUMP])


def forbidding(*steps):
    readings = [Reading(s, {s.strip("!"): 1.0}, 1.0, forbids="!" in s) for s in steps]
    return LanguageReward("", "", OrderedPotential(EVENT_NAMES, tuple(readings)))


def test_a_prohibition_costs_each_time_that_it_is_broken_and_not_otherwise():
    reward = forbidding(LEFT, f"!{JUMP}")
    costs = [1 / 21 - final(reward, [*[JUMP] * n, LEFT]) for n in (0, 1, 3)]
    assert costs == pytest.approx([0, BREACH, 3 * BREACH])
    assert final(forbidding(f"!{JUMP}"), [JUMP]) < final(forbidding(f"!{JUMP}"), [LEFT]) == 0


def test_a_prohibition_yields_to_a_step_that_asks_for_the_same():
    walk = [LEFT] * 9
    early, asked = forbidding(f"!{JUMP}", LEFT, JUMP), forbidding(LEFT, JUMP)
    assert final(early, [*walk, JUMP]) == final(asked, [*walk, JUMP])
    assert final(early, [JUMP, *walk]) < final(early, walk)
    once = forbidding(JUMP, f"!{JUMP}")
    assert 1 == final(once, [JUMP]) > final(once, [JUMP, JUMP])


def test_novelty_pays_for_a_first_time_and_for_new_distance_only():
    reward = LanguageReward("", "", NoveltyPotential(EVENT_NAMES))
    assert 0 < final(reward, [JUMP]) == final(reward, [JUMP] * 5)
    assert 0 < final(reward, [LEFT]) == final(reward, [RIGHT]) == final(reward, [LEFT, RIGHT] * 9)
    assert final(reward, [LEFT] * 2) > final(reward, [LEFT]) > final(reward, [LEFT, "fail"])


@given(
    st.lists(
        st.lists(st.sampled_from([LEFT, JUMP, DOWN, "fail"]), min_size=6, max_size=6),
        min_size=3,
        max_size=3,
    ),
    st.integers(1, 5),
)
def test_each_episode_follows_its_own_mission_across_stretches(episodes, cut):
    missions = {"a": reward_for(LEFT), "b": reward_for(JUMP, DOWN, LEFT)}
    potential = MissionPotential(EVENT_NAMES, {text: r.readings for text, r in missions.items()})
    events = np.hstack([episode(names)[1] for names in episodes])
    tags = np.broadcast_to(np.float32([[tag(text)] for text in "abc"]), (6, 3, 1))
    events, mask, history = np.dstack([events, tags]), np.ones((6, 3), bool), History()
    reward = LanguageReward.from_files(LanguageReward("a", "", potential).to_files())
    found = [reward.advance(None, events[at], mask[at], history) for at in np.s_[:cut, cut:]]
    due = [
        r.potentials(*episode(names))[1:]
        for r, names in zip(missions.values(), episodes, strict=False)
    ]
    np.testing.assert_allclose(np.vstack(found), np.hstack([*due, np.zeros((6, 1))]), atol=1e-6)


def test_the_current_step_moves_on_when_the_last_is_done():
    steps = reward_for(LEFT, JUMP, DOWN).current_steps(*episode([JUMP, LEFT, LEFT, LEFT, JUMP]))
    assert steps == [LEFT] * 4 + [JUMP, DOWN]


@given(
    st.lists(st.sampled_from(EVENT_NAMES), min_size=1, max_size=6),
    st.lists(st.sampled_from(EVENT_NAMES), min_size=1, max_size=25),
)
def test_a_step_at_a_time_and_in_a_padded_batch_give_the_same_potentials(steps, names):
    reward, (actions, events, mask) = reward_for(*steps), episode(names)
    whole = reward.potentials(actions, events, mask)[:, 0]
    assert whole[0] == 0 and whole.max() <= 1 + 1e-9

    history = History()
    streamed = [
        reward.advance(actions[t, None], events[t, None], mask[t, None], history)[0, 0]
        for t in range(len(names))
    ]
    np.testing.assert_allclose(streamed, whole[1:], atol=1e-9)

    noisy = np.ones((30, 2, len(EVENT_NAMES)), np.uint8)
    noisy[: len(names), :1] = events
    ends = np.arange(30)[:, None] < [len(names), 30]
    padded = reward.potentials(np.zeros((30, 2), int), noisy, ends)[:, 0]
    np.testing.assert_allclose(padded, np.pad(whole, (0, 30 - len(names)), "edge"), atol=1e-9)

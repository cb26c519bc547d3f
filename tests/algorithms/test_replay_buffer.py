"""The replay buffer gives back what was played, through wrapping, saving and relabelling."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from own_algorithms import BATCHES
from small import train

from rlsys.algorithms import ReplayBuffer
from rlsys.algorithms.replay.episodes import Played, batch_from_bytes, batch_of, batch_to_bytes
from rlsys.algorithms.replay.hindsight import Hindsight
from rlsys.algorithms.replay.scales import RewardScales
from rlsys.core.chunk import Chunk
from rlsys.core.data import found_in, mapped, plain_copy


def lanes_of(luck, length, lanes=3):
    """Return a batch in which an observation, and the action taken on it, is a unique number."""
    episodes, count = [], 0
    while count < 2 * length * lanes:
        numbers = count + np.arange((size := int(luck.integers(1, 12))) + 1)
        masks = (numbers[:-1, None] + np.arange(2)) % 2 == 0
        rewards, ends = luck.integers(9, size=size).astype(float), bool(luck.integers(2))
        episodes.append(Played(numbers[:, None] * 1.0, numbers[:-1], rewards, masks, ends))
        count += size + 1
    return cut(batch_of(episodes, lanes), slice(length))


def cut(batch, times):
    steps = "at after samples actions log_probabilities rewards bonus credit terminated ended valid"
    names = [*steps.split(), "masks", "next_masks"]
    return replace(batch, **{name: getattr(batch, name)[times] for name in names})


def reloaded(buffer):
    state = mapped(buffer.state_dict(), Chunk, lambda c: Chunk.from_bytes(c.to_bytes(), c.sha256))
    (other := ReplayBuffer()).load_state_dict(mapped(state, np.ndarray, plain_copy))
    return other


@settings(max_examples=25)
@given(st.integers(0, 2**31), st.integers(1, 5), st.integers(1, 7), st.integers(24, 150))
def test_n_step_returns_are_those_of_the_latest_steps(seed, n_steps, segment, capacity):
    luck, buffer = np.random.default_rng(seed), ReplayBuffer(capacity, 2)
    whole = lanes_of(luck, 35)
    for t in range(0, 35, segment):
        buffer.add(cut(whole, slice(t, t + segment)))
        buffer = reloaded(buffer) if luck.random() < 0.3 else buffer
    drawn, seen = buffer.sample(2000, luck, 0.5, n_steps), set()
    for row in np.unique(drawn.samples, return_index=True)[1]:
        (t, lane), *_ = np.argwhere(whole.samples == drawn.samples[row])
        seen.add(3 * t + lane)
        last = t
        while last - t + 1 < n_steps and last < 34 and not whole.ended[last, lane]:
            last += 1
        factors = 0.5 ** np.arange(last - t + 2)
        assert drawn.rewards[row] == whole.rewards[t : last + 1, lane] @ factors[:-1]
        assert drawn.discounts[row] == (0 if whole.terminated[last, lane] else factors[-1])
        assert drawn.features[row] == whole.at[t, lane]
        assert drawn.next_features[row] == whole.after[last, lane]
        assert (drawn.next_masks[row] == whole.next_masks[last, lane]).all()
    assert seen == set(range(max(0, 105 - capacity), 105))


def test_a_return_stops_at_a_gap_and_invalid_steps_are_never_drawn():
    steps = Played(np.arange(9.0)[:, None], np.arange(8), np.ones(8), np.ones((8, 0), bool), False)
    whole, buffer = batch_of([steps], 1), ReplayBuffer(100)
    whole.valid[5] = False
    for times in (slice(0, 2), slice(3, 8)):  # Another learner played the step between.
        buffer.add(cut(whole, times))
    drawn = buffer.sample(100, np.random.default_rng(0), 1, 9)
    found = dict(zip(drawn.samples.tolist(), drawn.rewards.tolist(), strict=True))
    assert found == {0: 2, 1: 1, 3: 2, 4: 1, 6: 2, 7: 1}


@pytest.mark.parametrize(
    "options", [{}, {"cuts": 0.2}, {"cuts": 1.0, "depth": 3}, {"parts": True}], ids=str
)
def test_each_frame_is_held_once_and_stacks_come_back_whole(options, tmp_path):
    BATCHES.clear()
    keys = {"rollout": {"lanes": 2, "shard_size": 1, "segment": 5}, "policy.body": "linear"}
    train(tmp_path / "run", "kinds.films:Film-v0", "own_algorithms:Watching", 60, keys, **options)
    buffer, played, frames = ReplayBuffer(200), {}, set()
    for batch in BATCHES[:6]:
        buffer.add(batch)
        for sample, at, after in zip(
            *map(np.concatenate, (batch.samples, batch.at, batch.after)), strict=True
        ):
            played[sample.tobytes()] = pair = batch.features[np.array([at, after])]
            frames |= {each.tobytes() for each in (pair if pair.dtype.names else np.vstack(pair))}
    drawn = reloaded(buffer).sample(200, np.random.default_rng(0), 0.9)
    for sample, *pair in zip(drawn.samples, drawn.features, drawn.next_features, strict=True):
        assert b"".join(each.tobytes() for each in pair) == played[sample.tobytes()].tobytes()
    assert buffer.state_dict()["frames"]["count"] == len(frames)


@pytest.mark.parametrize("told", ["info", "method"])
def test_next_masks_are_those_of_the_next_observation_at_every_boundary(told, tmp_path):
    def played(name, **rollout):
        BATCHES.clear()
        keys = {"rollout": {"lanes": 1, "stagger": False, **rollout}}
        train(tmp_path / name, "kinds.gates:Gates", "own_algorithms:Watching", 6, keys, told=told)
        return BATCHES[:]

    masks = played("whole", segment=6)[0].masks
    assert not masks.all()
    assert (np.vstack([b.next_masks for b in played("cut", segment=2)[:3]])[:5] == masks[1:]).all()
    assert (played("truncated", segment=6, horizon=3)[0].next_masks[:3] == masks[1:4]).all()


def test_a_checkpoint_of_a_full_buffer_has_only_its_newest_rows_outside_chunks():
    batch, buffer, names = lanes_of(np.random.default_rng(0), 100), ReplayBuffer(20_000), []
    for _ in range(150):
        buffer.add(batch)
        names.append({id(chunk): chunk for chunk in found_in(buffer.state_dict(), Chunk)})
    assert len(names[-1].keys() - names[-2].keys()) <= 2
    assert not names[-1].keys() & names[50].keys()
    assert max(map(len, found_in(buffer.state_dict(), np.ndarray))) < 1024


def test_one_wild_reward_does_not_set_the_scale_but_a_recurring_one_does():
    def scales_after(wild):
        rewards, scales = np.ones(1000), RewardScales(0.0)
        rewards[:wild] = 1e9
        steps = Played(np.zeros((1001, 1)), rewards, rewards, np.ones((1000, 0)), True)
        scales.add(batch_of([steps], 1))
        return scales.of_returns, scales.limit

    assert [scales_after(wild) for wild in (0, 1, 16)] == [(1, 100), (20, 100), (2e8, 1e11)]


def test_a_batch_of_demonstrations_is_stored_with_its_frames_once():
    film = np.random.default_rng(0).integers(256, size=(9, 5, 5), dtype=np.uint8)
    stacks = np.stack([film[t : t + 4] for t in range(6)])
    episode = Played(stacks, np.arange(5), np.ones(5), np.ones((5, 2), bool), True)
    batch = batch_from_bytes(batch_to_bytes(batch_of([episode], 2)))
    assert (batch.features.frames == film).all()
    assert (batch.features[batch.after.T[batch.valid.T]] == stacks[1:]).all()
    assert batch.terminated.T.tolist() == [[0, 0, 0], [0, 1, 0]]
    assert batch.truncated.T.tolist() == [[0, 0, 1], [0, 0, 1]]


@pytest.mark.parametrize("goal_ends", [False, True])
@pytest.mark.parametrize("batches", [False, True])
def test_hindsight_takes_later_goals_of_the_same_episode_and_keeps_a_crash(goal_ends, batches):
    def reward(achieved, desired, info):
        return np.all(achieved == desired, axis=-1 if batches else None) - 1.0

    def walk(places, goal, rewards, terminated):
        seen = np.column_stack([places, np.full(len(places), goal)]).astype(float)
        return Played(seen, np.array(places[1:]), np.array(rewards), np.ones((3, 0)), terminated)

    box = spaces.Box(0, 99, (1,))
    hindsight = Hindsight(spaces.Dict(achieved_goal=box, desired_goal=box), reward, 1.0)
    crash, arrival = (
        walk([0, 1, 2, 3], 9, [-1, -1, -6], True),
        walk([4, 5, 6, 7], 7, [-1, -1, 0], goal_ends),
    )
    whole, buffer = batch_of([crash, arrival], 1), ReplayBuffer(10)
    for times in (slice(0, 2), slice(2, 6)):
        buffer.add(cut(whole, times))
    hindsight.observe(whole)
    drawn = buffer.sample(300, np.random.default_rng(0), 0.5, 3, hindsight)
    assert (drawn.features[:, 1] == drawn.next_features[:, 1]).all()
    found = set(map(tuple, np.column_stack([drawn.next_features, drawn.rewards, drawn.discounts])))
    reached = 0 if goal_ends else 0.5
    expected = {
        (at, goal, -1, 0.5) for at, goal in [(1, 2), (1, 3), (2, 3), (5, 6), (5, 7), (6, 7)]
    }
    assert found == expected | {(at, at, 0, reached) for at in (1, 2, 5, 6, 7)} | {(3, 3, -5, 0)}

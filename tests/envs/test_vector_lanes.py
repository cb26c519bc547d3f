"""The lanes of a native vector, which is made anew at intervals and rebuilt by replay."""

from contextlib import closing

import numpy as np
import pytest
from kinds.herd import Herd
from tiny_runs import resumes_alike, tiny

import rlsys
from rlsys.core.data import fingerprint
from rlsys.job.load import load_job
from rlsys.sampling import vector_lanes
from rlsys.sampling.batch import Batch
from rlsys.sampling.lanes import SegmentRequest
from rlsys.sampling.places import LaneShard
from rlsys.sampling.sampler import Sampler
from rlsys.training.preparation import Preparation

MODES = ["NextStep", "SameStep", "Disabled"]


@pytest.fixture(autouse=True)
def short_interval(monkeypatch):
    monkeypatch.setattr(vector_lanes, "INTERVAL", 12)


def herd(**options):
    return {"id": "kinds.herd:Herd", "native_vector": True, "options": options}


def play(env, segments, rebuild=False, lanes=4, **rollout):
    """Return each segment's batch, and the statistics of them all."""
    rollout = {"lanes": lanes, "shard_size": lanes, "segment": 5, **rollout}
    with closing(Preparation(load_job("cartpole", tiny("ppo", env=env, rollout=rollout)))) as job:
        request, task = SegmentRequest(job.parameters, rollout["segment"]), job.setup.task
    sampler, place, batches = Sampler(task), None, []
    for _ in range(segments):
        batch, note = sampler.segments(request, LaneShard(0, lanes, place))
        place = note.place
        batches.append(Batch.join([batch], task.policy.observation_space))
        if rebuild:
            sampler.close()
    sampler.close()
    assert not sampler.statistics.broken
    return batches, sampler.statistics.counts | {"return": sampler.statistics.outcomes[1, 0]}


@pytest.mark.parametrize("horizon", [None, 6])
@pytest.mark.parametrize("mode", MODES)
def test_valid_steps_make_up_episodes_with_their_last_observations(mode, horizon):
    batches, counts = play(herd(mode=mode), 12, horizon=horizon)
    valid, ended, terminated, rewards = (
        np.concatenate([getattr(batch, name) for batch in batches])
        for name in ("valid", "ended", "terminated", "rewards")
    )
    before, after = (
        {
            key: np.concatenate([getattr(b, side)[key][..., 0] for b in batches])
            for key in ("name", "step")
        }
        for side in ("observations", "next_observations")
    )
    assert counts["steps"] == valid.sum() and (rewards == valid).all()
    assert (after["name"] == before["name"])[valid].all()
    assert (after["step"] == before["step"] + 1)[valid].all()
    assert set(after["step"][terminated]) == ({2, 3} if horizon else {2, 3, 9})
    assert after["step"][valid].max() == (horizon or 9)
    assert (ended & valid & ~terminated).any()
    for lane in range(4):
        steps, ends = before["step"][valid[:, lane], lane], ended[valid[:, lane], lane]
        assert np.array_equal(steps[1:], np.where(ends[:-1], 0, steps[:-1] + 1))
    starts = before["name"][valid & (before["step"] == 0)]
    assert len(set(starts)) == len(starts)


@pytest.mark.parametrize(
    ("env", "rollout"),
    [
        *((herd(mode=mode), {"horizon": 6}) for mode in MODES),
        *((herd(mode=mode, odd="nan"), {"non_finite": "drop"}) for mode in MODES),
        (herd(odd="global"), {}),
        (
            {"id": "kinds.counting:CountingVector-v0", "native_vector": True},
            {"horizon": 3, "segment": 2},
        ),
        ({"id": "envpool:CartPole-v1", "native_vector": True}, {"horizon": 6}),
        ({"id": "CartPole-v1", "native_vector": True}, {}),
    ],
)
def test_a_rebuild_before_every_segment_changes_no_bit(env, rollout):
    (kept, counts), (rebuilt, again) = (play(env, 12, each, **rollout) for each in (False, True))
    assert fingerprint(kept) == fingerprint(rebuilt) and counts == again
    assert bool(counts.get("dropped")) == ("non_finite" in rollout)
    assert all(np.isfinite(batch.rewards).all() for batch in kept)


def test_a_rebuild_replays_only_the_latest_vector():
    before = Herd.taken[0]
    play(herd(), 40)
    undisturbed = Herd.taken[0] - before
    play(herd(), 40, rebuild=True)
    assert Herd.taken[0] - before - 2 * undisturbed <= 40 * (12 + 9)


@pytest.mark.parametrize("mode", MODES[:2])
def test_episodes_longer_than_the_interval_end_and_count_for_their_share(mode):
    _, counts = play(herd(mode=mode, lengths=[2, 30]), 5, lanes=64, segment=100)
    assert counts["return"] == pytest.approx(16, abs=1)


def test_lanes_of_a_fixed_length_are_staggered_where_members_can_be_reset():
    batches, counts = play(herd(mode="Disabled", lengths=[6]), 20, horizon=6)
    assert (np.concatenate([batch.ended for batch in batches]).sum(axis=1) == 1).mean() > 0.4
    assert counts["return"] == 6


@pytest.mark.parametrize("env", [herd(), {"id": "envpool:CartPole-v1", "native_vector": True}])
def test_a_run_resumes_and_is_extended_with_the_same_bits(tmp_path, env):
    resumes_alike("cartpole", tiny("ppo", env=env, steps=200), tmp_path)


def test_a_table_learns_from_a_vector_whose_lanes_idle(tmp_path):
    env = {"id": "envpool:FrozenLake-v1", "native_vector": True}
    changes = {
        "env": env,
        "policy": {},
        "rollout": {"lanes": 4},
        "algorithm": {"name": "qlearning"},
    }
    result = rlsys.train("cartpole", changes | {"steps": 1}, workers=0, out=tmp_path)
    assert result.reproducible and result.episodes and result.steps < 4 * 256


def test_pegasus_gives_each_candidate_the_same_vector(tmp_path):
    search = {"name": "pegasus", "scenarios": 3, "population": 4}
    changes = {"env": herd(), "algorithm": search, "rollout": {}, "steps": 1}
    result = rlsys.train("cartpole", changes, workers=0, out=tmp_path)
    assert result.reproducible and result.steps % 5 == 0

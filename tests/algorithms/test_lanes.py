"""A resume rebuilds the lanes in mid-episode, just as a worker does that takes them over."""

from contextlib import closing

import numpy as np
import pytest
import quirks
from small import KINDS, LANES, places, train

import rlsys
from rlsys.commands.verify import verify
from rlsys.core.scenarios import Purpose, Shard
from rlsys.job.load import load_job
from rlsys.sampling.lanes import SegmentRequest
from rlsys.sampling.places import LaneShard
from rlsys.store.run import Run
from rlsys.training.preparation import Preparation


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_that_stops_in_mid_episode_goes_on_with_the_same_bits(kind, tmp_path):
    env, keys, options = KINDS[kind]
    whole = train(tmp_path / "whole", env, "ppo", 5 * 28, LANES | keys, **options)
    for done in (1, 2, 4, 5):
        parts = train(
            tmp_path / "parts", env, "ppo", done * 28, LANES | keys, resume=True, **options
        )
        if done == 1:
            assert any(rows["lengths"].any() for rows in places(parts.run))
    assert (parts.digest, parts.reproducible, whole.reproducible) == (whole.digest, True, True)
    assert parts.digest != Run.open(parts.run).policy("0")[1].digest()
    assert Run.open(parts.run).metrics() == Run.open(whole.run).metrics()
    assert verify(parts.run)["ok"]


@pytest.mark.parametrize("lag", [0, 1])
def test_a_long_episodes_actions_are_stored_once_and_not_sent_again(lag, monkeypatch, tmp_path):
    keys = LANES | {
        "rollout.lag": lag,
        "rollout.stagger": False,
        "runtime.checkpoint_every_s": 1e-9,
    }
    plain = train(tmp_path / "plain", "Dial", "ppo", 30 * 28, keys, length=120)
    monkeypatch.setattr("rlsys.sampling.places.MOST_ACTION_BYTES", 300)
    sizes, chunks = [], []
    for done in (1, 9, 16, 19, 30):
        parts = train(tmp_path / "parts", "Dial", "ppo", done * 28, keys, resume=True, length=120)
        state = Run.open(parts.run).state()
        sizes.append(len(state.lanes["places"][0]))
        chunks.append(set(state.chunks))
    assert (parts.digest, parts.reproducible) == (plain.digest, True)
    assert max(sizes) < sizes[0] + 300
    # The chunks of an episode add up, and go once it has ended.
    assert set() < chunks[1] < chunks[2]
    assert not chunks[2] & chunks[4]


@pytest.mark.parametrize(("env", "keys"), [("Dial", {"algorithm.learners": 3}), ("Lamp", {})])
def test_wide_observations_are_not_copied_and_give_the_same_bits(env, keys, monkeypatch, tmp_path):
    copied = train(tmp_path / "copied", env, "ppo", 3 * 28, LANES | keys)
    monkeypatch.setattr("rlsys.sampling.features.WIDE_BYTES", 0)
    assert train(tmp_path / "held", env, "ppo", 3 * 28, LANES | keys).digest == copied.digest


def test_a_restorable_environment_is_not_played_again(tmp_path):
    train(tmp_path / "run", "Saved", "ppo", 20 * 28, LANES, length=1000)
    before = quirks.Saved.steps_taken
    train(tmp_path / "run", "Saved", "ppo", 21 * 28, LANES, resume=True, length=1000)
    # Besides the iteration there are the probe and the audit. A replay would take 560 more.
    assert quirks.Saved.steps_taken - before < 100


def test_an_episode_that_cannot_be_replayed_is_replaced_and_the_run_says_so(tmp_path):
    first = train(tmp_path / "run", "Unseeded", "ppo", 28, LANES, length=17)
    second = train(tmp_path / "run", "Unseeded", "ppo", 56, LANES, resume=True, length=17)
    assert ["new episodes were started" in str(r.warnings) for r in (first, second)] == [
        False,
        True,
    ]
    for place in places(second.run):
        assert (place["episodes"].tolist(), place["lengths"].tolist()) == ([1, 1], [7, 7])


# Immediate credit is relative to the other episodes in a segment, so there each holds only one.
@pytest.mark.parametrize(("credit", "horizon"), [("published", 16), ("immediate", 14)])
def test_shaping_in_segments_is_that_of_whole_episodes(credit, horizon):
    keys = {"algorithm": {"name": "ppo"}, "language.credit": credit, "language.credit_discount": 0}
    keys |= {"rollout": {"lanes": 1, "segment": 7, "horizon": horizon}}
    with closing(Preparation(load_job("courier", keys))) as prepared:
        prepared.start_from()
        setup = prepared.resolve(0, None)[0]
    request, place, steps = SegmentRequest(prepared.parameters, 7), None, []
    for _ in range(16):
        # Each segment is played by a new worker, which has only the place to go by.
        segment, (place, *_) = setup.build().sampler.segments(request, LaneShard(0, 1, place))
        steps.append(segment.bonus[:, 0] + segment.credit[:, 0])
    episodes = [
        setup.build().play(prepared.parameters, Shard(0, Purpose.TRAIN, n, 1)) for n in range(6)
    ]
    whole = np.concatenate([episode.bonus + episode.credit for episode in episodes])
    assert np.count_nonzero(whole) > 5
    np.testing.assert_allclose(np.concatenate(steps)[: len(whole)], whole, atol=1e-6)


def test_a_lag_with_a_language_reward_keeps_reinforce_playing_ahead(caplog, tmp_path):
    rlsys.train("courier", {"steps": 4000, "rollout.lag": 1}, workers=0, out=tmp_path)
    assert "on.ahead" not in caplog.text


def test_segments_grow_to_the_jobs_length_by_the_steps_alone(tmp_path):
    keys = {**LANES, "rollout.lanes": 2, "rollout.segment": 25, "algorithm.epochs": 1}
    keys["algorithm.first_segment"] = 16
    whole = train(tmp_path / "whole", "Dial", "ppo", 1000, keys)
    lengths = np.diff([0, *(row["steps"] for row in Run.open(whole.run).metrics())]) // 2
    assert lengths.tolist() == [16] * 18 + [17, 18, 19, 20, 21, 22, 23, 25, 25, 25]
    for steps in (600, 1000):
        parts = train(tmp_path / "parts", "Dial", "ppo", steps, keys, resume=True)
    assert parts.digest == whole.digest


def test_first_episodes_end_at_spread_times_and_are_not_counted(tmp_path):
    keys = {**LANES, "rollout.horizon": 40, "rollout.segment": 5}
    run = Run.open(train(tmp_path / "run", "Dial", "ppo", 4 * 90, keys, length=1000).run)
    ends = [row["iteration"] * 5 for row in run.metrics() if "length" in row]
    assert ends == [40, 50, 60, 70, 80, 90]  # The last lane has a whole first episode.
    assert {row.get("length") for row in run.metrics()} == {None, 40}


def test_images_are_centred_on_each_pixels_mean(tmp_path):
    run = train(tmp_path / "run", "BrightLamp", "ppo", 1500).run
    policy = rlsys.load_policy(run)
    halves = np.zeros((2, 48, 48, 1), np.uint8)
    halves[0, :, :24] = halves[1, :, 24:] = 255
    seen = policy.floats(policy.inputs(halves))
    np.testing.assert_allclose(np.abs(seen), 0.5, atol=0.15)
    assert (np.sign(seen) == np.where(halves, 1, -1)).all()

"""The small pieces of PPO and of users' algorithms, against values worked out by hand."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlsys
from rlsys.algorithms import gae
from rlsys.algorithms.ppo.algorithm import surrogate_gradient
from rlsys.core.data import fingerprint
from rlsys.core.scenarios import Purpose, Shard
from rlsys.job.load import load_job
from rlsys.sampling.batch import pieces
from rlsys.sampling.features import FrameStream
from rlsys.store.run import Run
from rlsys.training.preparation import Preparation


def player(job):
    with closing(Preparation(load_job(job))) as prepared:
        return prepared.algorithm, prepared.parameters


def test_advantages_stop_at_an_episodes_end_and_take_the_value_after_a_time_limit():
    # Both lanes end after their second step: the first by its task, the second by a time limit.
    rewards, values = np.ones((3, 2)), np.array([[2.0, 2], [4, 4], [6, 6]])
    following, ended = np.array([[4.0, 4], [10, 10], [8, 8]]), np.array([[0, 0], [1, 1], [0, 0]])
    found = gae(rewards, values, following, ended * [1, 0] > 0, ended > 0, 0.5, 0.5)
    assert found.tolist() == [[1 - 3 / 4, 1 + 2 / 4], [-3, 2], [-1, -1]]


@pytest.mark.parametrize(("ends", "worth"), [(True, 1), (False, 5)])
def test_ppos_value_bootstraps_at_time_limits_only(ends, worth, job_file, tmp_path):
    keys = {"algorithm": {"name": "ppo", "discount": 0.8, "minibatch": 64}, "steps": 4000}
    keys |= {"rollout": {"lanes": 4, "segment": 16, "horizon": 2}, "policy.hidden": [4]}
    run = rlsys.train(job_file("toys:Constant-v0", ends=ends), keys, workers=0, out=tmp_path / "a")
    # The value's units are centred on its targets. Without bootstrapping they would stay under 2.
    assert Run.open(run.run).state().learner[""]["critic_scale"][0] == pytest.approx(worth, rel=0.3)


def test_a_ratio_that_has_gained_too_much_has_no_slope():
    ratios = np.array([0.5, 1.1, 1.5])
    assert surrogate_gradient(ratios, np.full(3, 2.0), 0.2).tolist() == [1, 2.2, 0]
    assert surrogate_gradient(ratios, np.full(3, -2.0), 0.2).tolist() == [0, -2.2, -3]


def test_lanes_are_cut_where_episodes_end_and_at_the_longest():
    ended = np.array([[1, 0], [0, 0], [0, 0], [0, 1]], bool)
    assert pieces(ended, 3).T.tolist() == [
        [0, -1, -1],
        [2, 4, -1],
        [6, -1, -1],
        [1, 3, 5],
        [7, -1, -1],
    ]


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=12))
def test_stacks_come_back_whole_from_frames_that_are_held_once(restarts):
    blocks = [np.arange(6, dtype=np.uint8).reshape(2, 3, 1)]
    for t, fresh in enumerate(restarts, 1):
        block = np.roll(blocks[-1], -1, axis=1)
        block[:, -1] = 10 * t
        block[list(fresh)] = 10 * t + 1
        blocks.append(block)
    stream = FrameStream()
    for block in blocks:
        stream.append(block)
    stream.append_apart(blocks[0][:1], np.arange(1))
    frames, some = stream.frames(), np.arange(2 * len(blocks))[::-3]
    assert np.array_equal(frames.take(some)[:], frames[some])
    assert np.array_equal(frames[:], np.concatenate([*blocks, blocks[0][:1]]))
    assert len(frames.frames) <= 9 + 2 * len(restarts) + 2 * np.sum(restarts)


def test_joined_rollouts_are_the_rollout_of_all_their_episodes(job_file):
    algorithm, parameters = player(job_file("CartPole-v1"))
    whole, *parts = (
        algorithm.play(parameters, Shard(0, Purpose.TRAIN, *span))
        for span in ((0, 6), (0, 1), (1, 3), (4, 2))
    )
    joined = rlsys.Rollout.join(parts)
    assert len({len(part.mask) for part in parts}) > 1
    for name in ("scenarios", "mask", "observations", "rewards", "terminated", "info", "bonus"):
        assert fingerprint(getattr(joined, name)) == fingerprint(getattr(whole, name)), name
    assert np.array_equal(joined.decision.actions, whole.decision.actions)


@pytest.mark.parametrize(
    ("env", "body"), [("Walk", "mlp"), ("Steer", "mlp"), ("Steer", "recurrent")]
)
def test_a_torch_policys_gradient_matches_finite_differences(env, body, job_file):
    import torch

    job = job_file(f"toys:{env}-v0", {"policy": {"body": body, "hidden": [3]}})
    algorithm, parameters = player(job)
    dice = np.random.default_rng(0)
    parameters.weights[:] = 0.3 * dice.standard_normal(len(parameters.weights))
    rollout = algorithm.play(parameters, Shard(0, Purpose.TRAIN, 0, 2))
    policy = rlsys.TorchPolicy(algorithm.policy, parameters, rollout)
    factors = torch.tensor(dice.standard_normal((2, len(rollout.rewards))))

    def gain():
        return (factors * torch.stack(policy())).sum()

    gain().backward()
    slopes = []
    with torch.no_grad():
        for nudge in 0.003 * torch.eye(len(policy.weights)):
            policy.weights += nudge
            above = gain()
            policy.weights -= 2 * nudge
            slopes.append(float(above - gain()) / 0.006)
            policy.weights += nudge
    assert np.abs(slopes).max() > 0.5
    np.testing.assert_allclose(policy.weights.grad, slopes, rtol=0.02, atol=0.01)

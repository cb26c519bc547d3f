import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rlsys
from rlsys.algorithms import Adam, gae
from rlsys.core.reduction import combine
from rlsys.core.statistics import discounted_sums, less_mean_of_others
from rlsys.job.load import load_job
from rlsys.sampling.guide import Guidance
from rlsys.store.run import Run
from rlsys.training.preparation import Preparation


class Trainer:
    def __init__(self, path, algorithm=None, **overrides):
        overrides = {key.replace("__", "."): value for key, value in overrides.items()}
        overrides |= {f"algorithm.{key}": value for key, value in (algorithm or {}).items()}
        prepared = Preparation(load_job(path, overrides))
        self.algorithm = prepared.algorithm
        self.state = self.algorithm.first_state(prepared.parameters)

    def gradient(self, iteration=0):
        shared = {**self.state, "shaping_weight": 0, "exploration": 0}, Guidance()
        sums = [self.algorithm.gradient(shared, s) for s in self.algorithm.shards(iteration)]
        return self.algorithm.mean_gradient(combine(sums), Guidance())


@pytest.mark.parametrize(
    "algorithm",
    [{"estimator": "textbook"}, {"baseline": "none"}, {"baseline": "mean"}, {"baseline": "value"}],
)
def test_estimators_match_the_closed_form_gradient(algorithm, job_file):
    # Two pulls of arms that pay r = (1, 3) with p = (1/4, 3/4). Each pull is worth J = 2.5, so the
    # slope by the logits is 2 p (r - J).
    trainer = Trainer(
        job_file("toys:Constant-v0", arms=[1, 3]),
        policy__body="linear",
        rollout={"episodes": 8000, "shard_size": 4, "horizon": 2},
        algorithm={**algorithm, "discount": 1.0, "entropy": 0.0, "standardize": "none"},
    )
    trainer.state["policy"].weights[2:] = np.log([0.25, 0.75])
    gradient, variance = trainer.gradient()
    assert np.sqrt(variance) < 0.1
    np.testing.assert_allclose(gradient, [-0.75, 0.75] * 2, atol=1.5 * np.sqrt(variance))


def test_separate_sums_standardise_as_one_pass_over_the_batch_would(job_file):
    gradients = [
        Trainer(
            job_file(), rollout__shard_size=size, algorithm={"baseline": "none", "standardize": how}
        ).gradient()[0]
        for size, how in ((2, "batch"), (8, "shard"))
    ]
    assert np.abs(gradients[0]).max() > 0.01
    np.testing.assert_allclose(*gradients, atol=1e-5)


def test_the_logged_variance_is_that_of_the_gradient_and_baselines_lower_it(job_file):
    variances = []
    for algorithm in ({"estimator": "textbook"}, {"baseline": "none"}, {"baseline": "mean"}):
        trainer = Trainer(
            job_file(),
            rollout={"episodes": 16, "shard_size": 4},
            algorithm={**algorithm, "standardize": "none"},
        )
        gradients, logged = zip(*map(trainer.gradient, range(300)), strict=True)
        variances.append(np.var(gradients, axis=0).sum())
        assert np.mean(logged) == pytest.approx(variances[-1], rel=0.25)
    assert variances[0] > 1.5 * variances[1] > 2 * variances[2]


@pytest.mark.parametrize(("ends", "worth"), [(False, 10), (True, 1)])
def test_the_learned_value_bootstraps_at_time_limits_only(ends, worth, job_file, tmp_path):
    # A reward of 1 for ever is worth 10 at this discount. Five steps of it are worth 4.1 at most.
    settings = {
        "steps": 1600 if ends else 8000,
        "algorithm": {"baseline": "value", "discount": 0.9},
    }
    rlsys.train(job_file("toys:Constant-v0", settings, ends=ends), workers=0, out=tmp_path / "run")
    centre, _ = Run.open(tmp_path / "run").state().learned["value_scale"]
    assert centre == pytest.approx(worth, rel=0.05)


def test_a_shard_of_one_episode_has_the_baseline_of_the_last_iteration(job_file, tmp_path):
    def variance(baseline):
        algorithm = {"baseline": baseline, "standardize": "none", "learning_rate": 0.0}
        tables = {"algorithm": algorithm, "rollout": {"shard_size": 1}}
        job = job_file("toys:Constant-v0", tables, arms=[100, 101])
        rows = Run.open(rlsys.train(job, workers=0, out=tmp_path / baseline).run).metrics()
        return np.mean([row["gradient_variance"] for row in rows[1:]])

    assert variance("mean") < variance("none") / 1000


@given(st.integers(1, 70), st.sampled_from([2, 4, 16]))
def test_subtrees_can_be_combined_elsewhere_with_the_same_bits(count, fan_in):
    class Order(str):
        def merge(self, other):
            return Order(f"({self} {other})")

    leaves = [Order(leaf) for leaf in range(count)]
    groups = [combine(leaves[first : first + fan_in]) for first in range(0, count, fan_in)]
    assert combine(groups) == combine(leaves)


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=40), st.floats(0, 1))
def test_discounted_sums_follow_their_recurrence(terms, factor):
    sums = discounted_sums(np.array(terms)[:, None], factor)[:, 0]
    np.testing.assert_allclose(sums, terms + factor * np.append(sums[1:], 0), atol=1e-9)


def test_baselines_by_hand():
    mask, rewards = np.array([[1, 1, 1], [1, 1, 0]], bool), np.array([[1.0, 2, 6], [3, 5, 0]])
    assert less_mean_of_others(rewards, mask).tolist() == [[-3, -1.5, 4.5], [-2, 2, 0]]
    values, ended = np.full((2, 3), 10.0), np.array([[0, 0, 1], [1, 1, 1]], bool)
    found = mask * gae(rewards, values, values, ended & [False, True, False], ended, 0.5, 1)
    assert found.tolist() == [
        [1 + 1.5 + 2.5 - 10, 2 + 2.5 - 10, 6 + 5 - 10],
        [3 + 5 - 10, 5 - 10, 0],
    ]


def test_adam_matches_torchs():
    weights, adam = np.ones(3, np.float32), Adam(3, 0.8)
    reference = torch.ones(3, requires_grad=True)
    optimiser = torch.optim.Adam([reference], lr=0.1, betas=(0.8, 0.999))
    for gradient in np.random.default_rng(0).normal(size=(5, 3)):
        weights = adam.step(weights, gradient, 0.1)
        reference.grad = torch.tensor(gradient).float()
        optimiser.step()
    np.testing.assert_allclose(weights, reference.detach(), atol=1e-6)


def test_weights_that_are_not_finite_are_neither_sent_nor_kept(job_file, tmp_path):
    with pytest.raises(rlsys.RunError, match="non-finite weights, after iteration 1"):
        rlsys.train(job_file(), {"algorithm.learning_rate": 1e300}, workers=0, out=tmp_path / "run")
    assert Run.open(tmp_path / "run").state().iteration == 0

import numpy as np
import pytest

from rlsys.analysis.sweeps import interquartile_mean, summarise


def summaries(scores, metric="return"):
    """Summarise [settings, tasks, seeds] scores across the tasks."""
    rows = [
        {"setting": setting, "task": task, "seed": seed, metric: score}
        for (setting, task, seed), score in np.ndenumerate(scores)
    ]
    return summarise(rows, metric, ["setting"], ["task"])


def coverage(scores, truth, metric="return"):
    return np.mean(
        [s["interval"][0] <= truth <= s["interval"][1] for s in summaries(scores, metric)]
    )


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_the_interval_covers_the_mean_of_returns_and_of_success_rates(seeds):
    generator, shape = np.random.default_rng(seeds), (1000, 1, seeds)
    assert coverage(generator.normal(7, 2, shape), 7) >= 0.93
    for episodes, p in ((1, 0.8), (10, 0.5), (100, 0.97)):
        assert coverage(generator.binomial(episodes, p, shape) / episodes, p) >= 0.93
    # Seven seeds in ten learn the task, and the rest do not.
    rates = generator.binomial(100, np.where(generator.random(shape) < 0.7, 0.95, 0.05)) / 100
    assert coverage(rates, 0.68, "evaluation_success_rate") >= 0.93


@pytest.mark.parametrize("shared", [0, 1])
def test_tasks_may_share_the_luck_of_a_seed(shared):
    generator = np.random.default_rng(0)
    luck = shared * generator.normal(size=(1000, 1, 3)) + generator.normal(0, 0.1, (1000, 2, 3))
    assert coverage(np.array([[0], [100]]) + luck, 50) >= 0.93


def test_a_failed_trial_does_not_tilt_the_mean_and_one_seed_has_no_interval():
    (found,) = summaries(np.array([[[1, 3], [100, None]]]))
    assert (found["runs"], found["mean"], found["interval"]) == (3, 51, None)
    assert interquartile_mean(np.array([100, 1, 2, 3, 4, 5, 6, -100])) == 3.5

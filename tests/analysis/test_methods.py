import numpy as np
import pytest
from scipy import stats

from rlsys.analysis.methods import (
    improvement,
    iqm_samples,
    mean_samples,
    score_matrix,
    share_above,
)
from rlsys.core.intervals import mean_interval, unpaired_interval

NAN = np.nan


def test_figures_match_values_worked_out_by_hand():
    a, b = np.array([[1.0, 2, 3, 10], [5, 6, 7, 8]]), np.array([[0.0, 2, 4], [9, 9, NAN]])
    assert mean_samples(a).tolist() == [3, 4, 5, 9]
    assert mean_samples(b).mean() == (2 + 9) / 2
    # Of 1 2 3 5 6 7 8 10, the middle half is 3 5 6 7.
    assert iqm_samples(a).mean() == pytest.approx(5.25)
    # The weights are 1/6 and 1/4, and 1/5 is cut from each end.
    assert iqm_samples(b).mean() == pytest.approx((2 * 2 / 15 + 4 / 6 + 9 * 0.3) / 0.6)
    # On the first task a's runs win 1, 1.5, 2 and 3 of 3. On the second they win nothing.
    assert improvement(a, b)[0] == pytest.approx(7.5 / 12 / 2) == 1 - improvement(b, a)[0]
    assert (share_above(a, 3)[0], share_above(b, 3)[0]) == pytest.approx((5 / 8, 2 / 3))
    # Wilson's interval for five of five begins at 5 / (5 + 1.96²).
    assert improvement(np.ones((1, 5)), np.zeros((1, 5)))[1] == pytest.approx((0.5655, 1), abs=1e-4)


def test_the_interquartile_mean_has_the_interval_of_tukey_and_mclaughlin():
    samples = iqm_samples(np.array([[-50.0, 0, 1, 2, 4, 5, 6, 70]]))
    # Winsorised, the runs are 1 1 1 2 4 5 5 5, whose squared deviations sum to 26. Four are kept.
    half = stats.t.ppf(0.975, 3) * np.sqrt(26 / (4 * 3))
    assert stats.t.ppf(0.975, 7) * stats.sem(samples) == pytest.approx(half)


def test_missing_runs_leave_each_task_its_weight_and_its_standard_error():
    scores = score_matrix([{5: 1.0, 6: 2.0, 7: 3.0, 8: 4.0}, {8: 10.0, 6: 20.0}])
    np.testing.assert_array_equal(scores[1], [NAN, 20, NAN, 10])
    scores[0] = 0
    assert stats.sem(mean_samples(scores)) == pytest.approx(stats.sem([10, 20]) / 2)
    assert score_matrix([{0: 1.0, 1: 2.0}, {9: 4.0, 8: 3.0}]).tolist() == [[1, 2], [3, 4]]
    lone = score_matrix([{0: 1.0, 1: 2.0}, {0: 5.0}])
    assert mean_interval(mean_samples(lone)) is mean_interval(iqm_samples(lone)) is None
    assert improvement(lone, scores)[1] is None


DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.lognormal(size=shape),
    "some seeds fail": lambda rng, shape: (rng.random(shape) < 0.7) + rng.normal(0, 0.1, shape),
    "capped": lambda rng, shape: np.minimum(rng.normal(size=shape), -0.25),
    "shared luck": lambda rng, shape: rng.normal(size=shape[1]) + rng.normal(0, 0.3, shape),
}


@pytest.mark.parametrize("kind", DRAWS)
def test_the_intervals_of_a_comparison_cover_the_truth(kind):
    rng, covered = np.random.default_rng(0), []
    for tasks, seeds in ((1, 3), (1, 5), (1, 10), (5, 3), (5, 5)):

        def draw(count, tasks=tasks):
            return DRAWS[kind](rng, (tasks, count)) + np.linspace(0, 1, tasks)[:, None]

        many = draw(20_000)
        threshold, better = np.quantile(many, 0.3) - 1e-9, np.mean(draw(20_000) + 0.5 > many)
        truths = 0.5, 0.5, better, np.mean(many > threshold)
        for _ in range(60):
            a, b = draw(seeds) + 0.5, draw(seeds)
            found = [unpaired_interval(f(a), f(b)) for f in (mean_samples, iqm_samples)]
            found += [improvement(a, b)[1], share_above(b, threshold)[1]]
            covered.append([low <= t <= high for (low, high), t in zip(found, truths, strict=True)])
    assert (np.mean(covered, axis=0) >= [0.93, 0.93, 0.93, 0.9]).all()


def test_a_real_difference_is_found():
    rng = np.random.default_rng(0)
    pairs = [(rng.normal(1.5, 1, (5, 5)), rng.normal(0, 1, (5, 5))) for _ in range(50)]
    for samples in mean_samples, iqm_samples:
        assert np.mean([unpaired_interval(*map(samples, pair))[0] > 0 for pair in pairs]) > 0.85
    assert np.mean([improvement(*pair)[1][0] > 0.5 for pair in pairs]) > 0.85

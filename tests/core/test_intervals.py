"""Coverage: exact where the outcomes can be counted, and by seeded simulation elsewhere."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from rlsys.core.intervals import (
    RATE,
    mean_interval,
    paired_interval,
    ratio_interval,
    unpaired_interval,
)

CHANCES = np.linspace(0.001, 0.999, 200)


def covers(intervals, truth):
    low, high = np.array(intervals).T
    return (low <= truth) & (truth <= high)


def successes(count, of):
    return (np.arange(of) < count).astype(float)


@pytest.mark.parametrize("n", [3, 5, 10, 32, 100])
def test_normal_data_are_covered_by_little_more_than_students_interval(n):
    a, b = np.random.default_rng(n).normal([[[0.5]], [[0.3]]], 0.05, (2, 400, n))
    apart, paired = stats.ttest_ind(a, b, axis=1, equal_var=False), stats.ttest_rel(a, b, axis=1)
    for found, test in [
        (list(map(mean_interval, a)), stats.ttest_1samp(a, 0, axis=1)),
        (list(map(paired_interval, a, b)), paired),
        (list(map(unpaired_interval, a, b)), apart),
    ]:
        (low, high), student = np.array(found).T, test.confidence_interval()
        # Holding Student's interval, each covers at least as often as that does.
        assert (low <= student.low + 1e-9).all() and (high >= student.high - 1e-9).all()
        assert (high - low <= 1.2 * (student.high - student.low)).all()


@pytest.mark.parametrize("outcomes", [(0, 1), (-1, 1), (-1, 0), (-100, 100)])
def test_two_outcomes_are_covered_whatever_their_chances(outcomes):
    low, gap = outcomes[0], outcomes[1] - outcomes[0]
    for n in (3, 4, 5, 8, 20, 100):
        found = [mean_interval(low + gap * successes(k, n)) for k in range(n + 1)]
        chances = stats.binom.pmf(np.arange(n + 1), n, CHANCES[:, None])
        assert (chances * covers(found, low + gap * CHANCES[:, None])).sum(axis=1).min() >= 0.95


def test_a_success_rate_holds_clopper_and_pearsons_interval():
    assert mean_interval(np.zeros(10), bounds=RATE) == pytest.approx((0, 1 - 0.025**0.1))
    assert mean_interval(successes(1, 10), bounds=RATE) == pytest.approx((0, 0.44502), abs=1e-5)


@pytest.mark.parametrize("n", [3, 5, 8, 20])
def test_differences_of_successes_are_covered(n):
    counts = [(i, j, n - i - j) for i in range(n + 1) for j in range(n + 1 - i)]
    chances = [0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 0.98]
    for tie in (0.0, 1.0):
        found = [
            paired_interval(np.repeat([1, 0, tie], each), np.repeat([0, 1, tie], each))
            for each in counts
        ]
        for p, q in product(chances, chances):
            if p + q < 1:
                weights = stats.multinomial.pmf(counts, n, [p, q, 1 - p - q])
                assert weights @ covers(found, p - q) >= 0.95
    ks = np.array(list(product(range(n + 1), repeat=2)))
    found = [unpaired_interval(successes(i, n), successes(j, n)) for i, j in ks]
    for p, q in product(chances, chances):
        assert stats.binom.pmf(ks, n, [p, q]).prod(axis=1) @ covers(found, p - q) >= 0.93


def test_skewed_returns_are_covered_at_the_size_of_an_evaluation():
    generator = np.random.default_rng(0)
    for draws, truth in [
        (generator.exponential(size=(1000, 32)), 1),
        (generator.lognormal(size=(1000, 100)), np.exp(0.5)),
    ]:
        assert covers(list(map(mean_interval, draws)), truth).mean() >= 0.93


def test_the_ratio_is_fiellers():
    # The denominator does not vary, so the ends are those of the numerator over it.
    a, b = np.array([9.0, 10, 11]), np.array([2, 2 + 1e-9, 2 - 1e-9])
    half = 4.30265 / 3**0.5
    assert ratio_interval(a, b) == pytest.approx(((10 - half) / 2, (10 + half) / 2), rel=1e-5)
    assert ratio_interval(a, np.array([0.0, 0, 5])) is None


def test_one_sample_has_no_interval():
    one = np.ones(1)
    for interval in (paired_interval, unpaired_interval, ratio_interval):
        assert interval(one, one) is None
    assert mean_interval(one) is None

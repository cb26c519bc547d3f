"""Interquartile means with stratified bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Callable, Sequence

import numpy as np

from rlsys.analysis.intervals import Interval

_RESAMPLES = 2000


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half, along the last axis."""
    cut = scores.shape[-1] // 4
    return np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(axis=-1)


def stratified_interval(
    strata: Sequence[np.ndarray], statistic: Callable[[np.ndarray], np.ndarray] = interquartile_mean
) -> Interval:
    """Return the 95% interval of a statistic, resampling the runs of each stratum apart.

    Args:
        statistic: From [resamples, all runs] to [resamples].
    """
    generator = np.random.default_rng(0)
    resampled = np.hstack([generator.choice(runs, (_RESAMPLES, len(runs))) for runs in strata])
    low, high = np.percentile(statistic(resampled), [2.5, 97.5])
    return float(low), float(high)

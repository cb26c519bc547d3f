"""Interquartile means with stratified bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from rlsys.analysis.intervals import Interval

_RESAMPLES = 2000


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half, along the last axis."""
    cut = scores.shape[-1] // 4
    return np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(axis=-1)


def resampled(
    strata: Iterable[ArrayLike], count: int, generator: np.random.Generator
) -> list[np.ndarray]:
    """Return [count, runs] for each stratum, drawn from its own runs alone."""
    return [generator.choice(np.asarray(runs), (count, np.size(runs))) for runs in strata]


def percentile_interval(statistics: np.ndarray) -> Interval:
    low, high = np.percentile(statistics, [2.5, 97.5])
    return float(low), float(high)


def stratified_interval(strata: Sequence[np.ndarray]) -> Interval:
    """Return the 95% interval of the interquartile mean of all the runs."""
    draws = resampled(strata, _RESAMPLES, np.random.default_rng(0))
    return percentile_interval(interquartile_mean(np.hstack(draws)))

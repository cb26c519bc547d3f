"""Methods compared over seeds and tasks, by the measures of Agarwal et al. (2021).

Their stratified bootstrap is too narrow for a few seeds, and takes the runs of one seed for
independent although they share random numbers. Here each figure is turned into one sample for each
seed, whose spread gives the figure's standard error, and those get rlsys's usual intervals.

Scores are [tasks, seeds] arrays, with NaN for a missing run. Every task has the same weight.
"""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from scipy.special import ndtri, stdtrit

from rlsys.core.intervals import Interval

_LEVEL = 0.975


def score_matrix(tasks: Sequence[Mapping[Hashable, float]]) -> np.ndarray:
    """Lay out each task's scores by seed. If no task has every seed, a column is a seed's rank."""
    seeds = sorted({seed for task in tasks for seed in task})  # type: ignore[type-var]
    scores = np.full((len(tasks), max(map(len, tasks))), np.nan)
    for row, task in zip(scores, tasks, strict=True):
        own = [seed for seed in seeds if seed in task]
        columns = [*map(seeds.index, own)] if len(seeds) == len(row) else [*range(len(own))]
        row[columns] = [task[seed] for seed in own]
    return scores


def mean_samples(scores: np.ndarray) -> np.ndarray:
    """Return independent samples whose mean and standard error are those of the mean over tasks.

    They are each seed's mean. A task that lacks some seeds has its deviations stretched to make up
    for them. With a task of one run, there is only one sample.
    """
    known = np.isfinite(scores)
    counts, seeds = known.sum(axis=1, keepdims=True), scores.shape[1]
    means = np.nanmean(scores, axis=1, keepdims=True)
    if counts.min() < 2:
        return means.mean(axis=0)
    stretch = np.sqrt(seeds * (seeds - 1) / (counts * (counts - 1)))
    filled = means + np.where(known, (scores - means) * stretch, 0)
    return np.where(counts == seeds, scores, filled).mean(axis=0)


def iqm_samples(scores: np.ndarray) -> np.ndarray:
    """Return the like for the interquartile mean, the mean of the middle half of all runs.

    Its standard error comes from the winsorised scores, and it has the degrees of freedom of the
    runs that are kept (Tukey and McLaughlin, 1963).
    """
    known = np.isfinite(scores)
    weights = (known / known.sum(axis=1, keepdims=True))[known] / len(scores)
    order, runs = np.argsort(scores[known]), int(known.sum())
    cut = runs // 4 / runs
    ends = np.clip(np.cumsum([0, *weights[order]]), cut, 1 - cut)
    kept = np.diff(ends) > 1e-12
    middle = scores[known][order][kept]
    iqm = middle[0] + np.average(middle - middle[0], weights=np.diff(ends)[kept])
    samples = mean_samples(np.clip(scores, middle[0], middle[-1]))
    if (seeds := len(samples)) < 2:
        return np.array([iqm])
    fewer = min(seeds, runs - 2 * (runs // 4))
    stretch = np.sqrt((seeds - 1) / seeds * fewer / (fewer - 1)) / (1 - 2 * cut)
    stretch *= stdtrit(fewer - 1, _LEVEL) / stdtrit(seeds - 1, _LEVEL)
    return iqm + stretch * (samples - samples.mean())


def improvement(a: np.ndarray, b: np.ndarray) -> tuple[float, Interval | None]:
    """Return P(a run of `a` scores above a run of `b` on a random task), with ties as a half.

    The variance is that of each run's share of wins against the other side (DeLong et al., 1988).
    """
    wins = (np.sign(a[:, :, None] - b[:, None, :]) + 1) / 2
    total = np.nan_to_num(wins)
    of_a = total.sum(axis=2) / np.isfinite(b).sum(axis=1, keepdims=True)
    of_b = total.sum(axis=1) / np.isfinite(a).sum(axis=1, keepdims=True)
    return _share(np.where(np.isnan(a), np.nan, of_a), np.where(np.isnan(b), np.nan, of_b))


def share_above(scores: np.ndarray, threshold: float) -> tuple[float, Interval | None]:
    """Return a point of the performance profile: the share of runs that score above a threshold."""
    return _share(np.where(np.isnan(scores), np.nan, scores > threshold))


def _share(*sides: np.ndarray) -> tuple[float, Interval | None]:
    """Return the mean that independent sides have in common, with Wilson's interval.

    Its number of trials is the effective one (Korn and Graubard, 1998). That is at least the
    number of seeds, as if all tasks agreed, and at most as if they were independent.
    """
    samples = list(map(mean_samples, sides))
    share = float(np.clip(samples[0].mean(), 0, 1))
    if min(map(len, samples)) < 2:
        return share, None
    counts = np.min([np.isfinite(side).sum(axis=1) for side in sides], axis=0)
    variance = sum(each.var(ddof=1) / len(each) for each in samples)
    z, t = ndtri(_LEVEL), stdtrit(sum(map(len, samples)) - len(sides), _LEVEL)
    effective = share * (1 - share) / variance * (z / t) ** 2 if variance > 1e-18 else np.inf
    trials = np.clip(effective, counts.min(), len(counts) ** 2 / (1 / counts).sum())
    centre = (share + z * z / (2 * trials)) / (1 + z * z / trials)
    half = (
        z * np.sqrt(share * (1 - share) / trials + (z / (2 * trials)) ** 2) / (1 + z * z / trials)
    )
    low, high = np.clip([centre - half, centre + half], [0, share], [share, 1]).tolist()
    return share, (low, high)

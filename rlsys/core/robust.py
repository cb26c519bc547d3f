"""Moments that outliers cannot break, for scaling observations and the critic's targets.

They have the layout of `statistics.moments_of`, and nearly its values where there are no outliers.
"""

import numpy as np

from rlsys.core.statistics import deviation, merge_moments, no_moments

#: The count of a column that says nothing of its scale. It yields to any column that does.
NEGLIGIBLE = 1e-60
# A value is an outlier beyond this many median absolute deviations: 11 standard ones, if normal.
_OUTLIER_MADS = 16
# In a merge, the sample with less evidence counts as lying within this many standard deviations.
_MERGE_DEVIATIONS = 10
# Squares of larger values could overflow.
_LARGEST = 1e100
_SAMPLE_ROWS, _GOLDEN_RATIO = 256, 0.6180339887498949


def sample_of(rows: np.ndarray) -> np.ndarray:
    """Return a few rows, at places that no period of the data can line up with."""
    if len(rows) <= 3 * _SAMPLE_ROWS:  # Among so few, a row could be drawn twice.
        return rows
    return rows[(np.arange(_SAMPLE_ROWS) * _GOLDEN_RATIO % 1 * len(rows)).astype(int)]


def robust_moments(rows: np.ndarray) -> np.ndarray:
    """Return the moments of each column of [N, width] `rows`, without its outliers.

    Outliers are judged by the median of a column's *distinct* values. A sentinel such as 65535
    thus has one vote, however frequent it is. The count is scaled by the share of distinct
    values, so that a batch in which a sensor was stuck is little evidence in `robust_merge`.
    """
    if not rows.size:
        return no_moments(rows.shape[1])
    sample = np.sort(sample_of(rows).astype(float).clip(-_LARGEST, _LARGEST), axis=0)
    repeats = np.zeros(sample.shape, bool)
    repeats[1:] = sample[1:] == sample[:-1]
    distinct = len(sample) - repeats.sum(axis=0)
    sample[repeats] = np.inf

    def median(values: np.ndarray, place: np.ndarray) -> np.ndarray:
        return np.take_along_axis(np.sort(values, axis=0), place[None], 0)[0]

    centre = median(sample, (distinct - 1) // 2)
    reach = _OUTLIER_MADS * median(np.abs(sample - centre), distinct // 2)
    centred = rows - centre  # Sums of these keep their precision under any offset.
    outliers = np.abs(centred) > np.where(distinct > 1, reach, _LARGEST)
    centred[outliers] = 0
    count = np.maximum(len(rows) - np.einsum("ij->j", outliers, dtype=int), 1)
    mean = np.einsum("ij->j", centred) / count
    variance = np.maximum(np.einsum("ij,ij->j", centred, centred) / count - mean**2, 0)
    evidence = np.maximum(count * (distinct - 1) / len(sample), NEGLIGIBLE)
    return np.stack([evidence, centre + mean, evidence * variance])


def robust_merge(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Merge moments, of which the lesser may be all outliers, as a faulty episode's are.

    A lasting change still takes over, since every merge can widen the deviation by a factor.
    """
    major, minor = np.where(a[0] >= b[0], [a, b], [b, a])
    reach = _MERGE_DEVIATIONS * deviation(major)
    reach[reach == 0] = _LARGEST
    minor[1] = minor[1].clip(major[1] - reach, major[1] + reach)
    minor[2] = np.minimum(minor[2], minor[0] * reach**2)
    return merge_moments(major, minor)

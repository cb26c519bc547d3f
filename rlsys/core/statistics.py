"""Sums over time, and means and variances that merge exactly.

Moments are held as [3, width] arrays: count, mean and Σ(x − mean)².
"""

import numpy as np


def discounted_sums(terms: np.ndarray, factor: float) -> np.ndarray:
    """Compute G[t] = terms[t] + factor · G[t + 1].

    Each pass doubles the span that is summed, so it takes log T array operations.
    """
    sums, span = terms.astype(float), 1
    while span < len(sums) and factor > 0:
        sums[:-span] += factor * sums[span:]
        span, factor = 2 * span, factor * factor
    return sums


def less_mean_of_others(returns: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """From [T, B] returns, subtract the mean of the other episodes still running at that step.

    An episode is left out of its own baseline, which keeps the gradient unbiased.
    """
    others = np.maximum(mask.sum(axis=1, keepdims=True) - 1, 1)
    baseline = (returns.sum(axis=1, keepdims=True) - returns) / others
    return np.where(mask, returns - baseline, 0.0)


def no_moments(width: int) -> np.ndarray:
    return np.zeros((3, width))


def moments_of(rows: np.ndarray) -> np.ndarray:
    """Return the moments of each column of [N, width] `rows`."""
    if not rows.size:
        return no_moments(rows.shape[1])
    mean = np.einsum("ij->j", rows, dtype=np.float64) / len(rows)
    centred = rows - mean
    return np.stack([np.full_like(mean, len(rows)), mean, np.einsum("ij,ij->j", centred, centred)])


def merge_moments(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Combine the moments of two samples (Chan, Golub and LeVeque's update)."""
    count = a[0] + b[0]
    share = b[0] / np.where(count > 0, count, 1)
    shift = b[1] - a[1]
    return np.stack([count, a[1] + share * shift, a[2] + b[2] + shift**2 * a[0] * share])


def deviation(moments: np.ndarray) -> np.ndarray:
    return np.sqrt(moments[2] / np.where(moments[0] > 0, moments[0], 1))

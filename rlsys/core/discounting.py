"""Sums over time in which each step counts for less than the one before."""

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

"""Confidence intervals for means."""

import numpy as np

Interval = tuple[float, float]


def mean_interval(samples: np.ndarray, alpha: float = 0.05) -> Interval:
    """Student's interval, which misses the true mean with probability `alpha`."""
    error = samples.std(ddof=1) / np.sqrt(len(samples))
    return _around(samples.mean(), error, len(samples) - 1, alpha)


def unpaired_interval(a: np.ndarray, b: np.ndarray, alpha: float = 0.05) -> Interval:
    """Welch's interval for the mean of `a` less the mean of `b`."""
    parts = np.array([a.var(ddof=1) / len(a), b.var(ddof=1) / len(b)])
    shares = parts / parts.sum() if parts.any() else np.full(2, 0.5)
    freedom = 1 / (shares**2 / np.array([len(a) - 1, len(b) - 1])).sum()
    return _around(a.mean() - b.mean(), np.sqrt(parts.sum()), freedom, alpha)


def _around(centre: float, error: float, freedom: float, alpha: float) -> Interval:
    from scipy.special import stdtrit  # It would be a third of the start of every command.

    half = stdtrit(freedom, 1 - alpha / 2) * error
    return float(centre - half), float(centre + half)

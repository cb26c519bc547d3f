"""Confidence intervals for means, which miss the truth with probability `alpha`.

Student's interval is right for normal data, and too narrow for successes, rare events and skewed
returns. So each end is the farther of Student's and that of Gaffke's interval for bounded data
(Gaffke, 2005; Learned-Miller and Thomas, 2019), which is Clopper and Pearson's where there are
only two outcomes. Where the bounds are unknown, we take them from the sample.
"""

from collections.abc import Sequence

import numpy as np

Interval = tuple[float, float]
#: The bounds of a success rate.
RATE = (0.0, 1.0)


def mean_interval(
    samples: np.ndarray, alpha: float = 0.05, bounds: Interval | None = None
) -> Interval | None:
    """Return the interval of the mean of independent samples, or None for fewer than two.

    Args:
        bounds: What no sample can lie outside of, if that is known.
    """
    if len(samples) < 2:
        return None
    error = samples.std(ddof=1) / np.sqrt(len(samples))
    student = _student(samples.mean(), error, len(samples) - 1, alpha)
    low, high = hull([*student, *_gaffke(samples, alpha, bounds)])
    return (max(low, bounds[0]), min(high, bounds[1])) if bounds else (low, high)


def paired_interval(a: np.ndarray, b: np.ndarray, alpha: float = 0.05) -> Interval | None:
    """Return the interval of the mean of a − b, where a[i] and b[i] met the same scenario."""
    both = np.append(a, b)
    # With two outcomes, a difference may have either sign. Differences of 0 have no scale at all.
    if len(a) > 1 and (len(np.unique(both)) == 2 or np.array_equal(a, b)):
        low, high = _likely_bounds(both)
        return mean_interval(a - b, alpha, (low - high, high - low))
    return mean_interval(a - b, alpha)


def unpaired_interval(a: np.ndarray, b: np.ndarray, alpha: float = 0.05) -> Interval | None:
    """Return the interval of the mean of `a` less the mean of `b`, which are independent.

    Welch's interval takes the place of Student's, and Gaffke's two are combined by adding their
    squared half-widths (Newcombe, 1998).
    """
    if min(len(a), len(b)) < 2:
        return None
    centre = a.mean() - b.mean()
    parts = np.array([a.var(ddof=1) / len(a), b.var(ddof=1) / len(b)])
    shares = parts / parts.sum() if parts.any() else np.full(2, 0.5)
    freedom = 1 / (shares**2 / np.array([len(a) - 1, len(b) - 1])).sum()
    welch = _student(centre, np.sqrt(parts.sum()), freedom, alpha)
    of_a, of_b = (np.array(_gaffke(each, alpha, None)) - each.mean() for each in (a, b))
    below, above = np.hypot(of_a, of_b[::-1])
    return hull([*welch, centre - below, centre + above])


def ratio_interval(a: np.ndarray, b: np.ndarray, alpha: float = 0.05) -> Interval | None:
    """Return the ratios r for which the mean of a − r·b may be 0 (Fieller, 1954).

    The samples are paired, and none is negative. If the mean of `b` may be 0, there is no interval.
    """
    of_b = mean_interval(b, alpha)
    if of_b is None or of_b[0] <= 0:
        return None

    def end(outside: float) -> float:
        # Bisecting the angle, whose tangent is the ratio, reaches any ratio from 0 to infinity.
        inside = np.arctan2(a.mean(), b.mean())
        for _ in range(50):
            angle = (inside + outside) / 2
            found = mean_interval(a - np.tan(angle) * b, alpha)
            holds = found and found[0] <= 0 <= found[1]
            inside, outside = (angle, outside) if holds else (inside, angle)
        return float(np.tan(inside))

    return end(0.0), end(np.pi / 2)


def hull(values: Sequence[float]) -> Interval:
    return float(min(values)), float(max(values))


def _student(centre: float, error: float, freedom: float, alpha: float) -> Interval:
    from scipy.special import stdtrit  # It would be a third of the start of every command.

    half = stdtrit(freedom, 1 - alpha / 2) * error
    return centre - half, centre + half


def _gaffke(samples: np.ndarray, alpha: float, bounds: Interval | None) -> Interval:
    """Each end is a quantile of the Dirichlet-weighted mean of the samples and one of the bounds.

    That mean is taken to have the Beta distribution with its mean and variance, as it exactly
    does for two outcomes.
    """
    from scipy.special import betaincinv

    weights = np.ones(len(samples) + 1)
    if not bounds and len(np.unique(samples)) == len(samples):
        weights[-1] = 0.5  # The other half is the correction for continuity, which ties need.

    def quantile(bound: float, level: float) -> float:
        points = np.append(samples.astype(float), bound)
        least, span = points.min(), np.ptp(points)
        if not span:
            return bound
        shares = (points - least) / span
        mean = np.average(shares, weights=weights)
        variance = np.average((shares - mean) ** 2, weights=weights) / (weights.sum() + 1)
        size = mean * (1 - mean) / variance - 1
        return least + span * betaincinv(mean * size, (1 - mean) * size, level)

    low, high = bounds or _likely_bounds(samples)
    return quantile(low, alpha / 2), quantile(high, 1 - alpha / 2)


def _likely_bounds(samples: np.ndarray) -> Interval:
    low, high = float(samples.min()), float(samples.max())
    if np.isclose(low, high, rtol=1e-12, atol=0):
        # Equal samples do not show that there is no other outcome, nor how far off it is.
        size = max(abs(low), abs(high), 1.0)
        return -size, size
    is_rate = (low == 0 and high <= 1) or (low >= 0 and high == 1)
    return RATE if is_rate else (low, high)

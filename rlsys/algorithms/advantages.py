"""Advantages. Arrays are [T, B], time first."""

import numpy as np

from rlsys.core.statistics import deviation, discounted_sums
from rlsys.sampling.guide import Guidance


def value_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    mask: np.ndarray,
    terminated: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    """For whole episodes, sum the errors r[t] + discount · V[t + 1] − V[t] (Schulman et al., 2016).

    With `gae_lambda` = 1 this is the return less the value. An episode that was cut short is
    worth the value of its last observation from there on; one that terminated is worth nothing.

    Args:
        values: [T + 1, B], of each observation, the last included.
        terminated: [B] bool.
    """
    following = values[1:].copy()
    following[mask.sum(axis=0)[terminated] - 1, np.flatnonzero(terminated)] = 0
    errors = np.where(mask, rewards + discount * following - values[:-1], 0.0)
    return discounted_sums(errors, discount * gae_lambda)


def standardising(moments: np.ndarray, guidance: Guidance) -> np.ndarray:
    """Return (a, b, c) with a · advantage + b · credit + c = z(advantage) + weight · z(credit).

    Args:
        moments: Of the advantages, the credit and the returns, over steps.
    """
    spread = deviation(moments)
    # Advantages that differ by the rounding of their returns alone must not become a signal.
    rounding = 1e-10 * np.hypot(moments[1, 2], spread[2]), 1e-8
    spread = np.maximum(spread[:2], [0, guidance.least_spread])
    scales = np.divide([1, guidance.weight], spread, np.zeros(2), where=spread > rounding)
    return np.array([*scales, -(scales @ moments[1, :2])])


def followed_scale(scale: np.ndarray, targets: np.ndarray, rate: float) -> np.ndarray:
    """Move the centre and the unit of a learned value towards its targets' moments."""
    mean, spread = targets[1, 0], deviation(targets)[0]
    seen = np.array([mean, max(spread, 1e-6 * abs(mean)) or scale[1]])
    return seen if rate == 1 else scale + rate * (seen - scale)


def lane_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    following: np.ndarray,
    ended: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    """A[t] = r[t] + discount · V′[t] − V[t] + discount · λ · A[t + 1], within an episode.

    Args:
        following: V′, the value after each step, which is 0 only if the task ended there.
    """
    advantages = rewards + discount * following - values
    factors = discount * gae_lambda * ~ended
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += factors[t] * advantages[t + 1]
    return advantages

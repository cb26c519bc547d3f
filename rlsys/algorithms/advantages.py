"""Advantages. Arrays are [T, B], time first."""

import numpy as np

from rlsys.core.statistics import deviation
from rlsys.sampling.guide import Guidance


def gae(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    """Generalised advantage estimation (Schulman et al., 2016, equation 16).

    A[t] = r[t] + γ · V′[t] − V[t] + γ · λ · A[t + 1], within an episode. V′ is the value of the
    next observation, or 0 where the episode terminated, so a truncated episode is bootstrapped.
    """
    advantages = rewards + discount * np.where(terminated, 0, next_values) - values
    factors = discount * gae_lambda * ~ended
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += factors[t] * advantages[t + 1]
    return advantages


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
    """Move the centre and the unit of a critic's outputs towards the moments of its targets."""
    mean, spread = targets[1, 0], deviation(targets)[0]
    seen = np.array([mean, max(spread, 1e-6 * abs(mean)) or scale[1]])
    return seen if rate == 1 else scale + rate * (seen - scale)

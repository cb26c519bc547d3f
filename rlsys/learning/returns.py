"""Returns and baselines. Arrays are [T, B], time first, with zeros after an episode's end."""

import numpy as np

from rlsys.core.discounting import discounted_sums


def less_mean_of_others(returns: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Subtract the mean return of the other episodes that are still running at that step.

    An episode is left out of its own baseline, which keeps the gradient unbiased.
    """
    others = np.maximum(mask.sum(axis=1, keepdims=True) - 1, 1)
    baseline = (returns.sum(axis=1, keepdims=True) - returns) / others
    return np.where(mask, returns - baseline, 0.0)


def value_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    mask: np.ndarray,
    terminated: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    """Sum the errors r[t] + discount · V[t + 1] − V[t] (Schulman et al., 2016).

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

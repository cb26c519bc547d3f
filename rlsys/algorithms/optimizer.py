"""Adam (Kingma and Ba, 2015) as a pure function, so that its whole state is in the checkpoint."""

import numpy as np

_SECOND_DECAY = 0.999
_EPSILON = 1e-8


def adam_step(
    weights: np.ndarray,
    gradient: np.ndarray,
    averages: np.ndarray,
    count: int,
    learning_rate: float | np.ndarray,
    momentum: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Step uphill, and return the new weights and averages.

    Args:
        averages: [2, P] running means of the gradient and of its square.
        count: Which step this is, from 1.
    """
    new = averages * np.array([[momentum], [_SECOND_DECAY]], averages.dtype)
    new[0] += (1 - momentum) * gradient
    new[1] += (1 - _SECOND_DECAY) * gradient**2
    size = np.sqrt(new[1] / (1 - _SECOND_DECAY**count)) + _EPSILON
    step = learning_rate / (1 - momentum**count) * new[0] / size
    return (weights + step).astype(np.float32), new

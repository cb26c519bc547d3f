"""Adam (Kingma and Ba, 2015) and gradient clipping, on one flat NumPy vector of weights."""

from typing import Any

import numpy as np

_SECOND_DECAY, _EPSILON = 0.999, 1e-8


class Adam:
    """Args: `momentum` is the decay rate of the first moment, β₁."""

    def __init__(self, size: int, momentum: float = 0.9, dtype: Any = np.float32) -> None:
        self._momentum, self.steps = momentum, 0
        #: Running means of the gradient and of its square.
        self._moments = np.zeros((2, size), dtype)

    def step(
        self, weights: np.ndarray, gradient: np.ndarray, learning_rate: float | np.ndarray
    ) -> np.ndarray:
        """Return the weights after one step down the gradient of a loss."""
        moments, momentum = self._moments, self._momentum
        self.steps += 1
        moments *= np.array([[momentum], [_SECOND_DECAY]], moments.dtype)
        moments[0] += (1 - momentum) * gradient
        moments[1] += (1 - _SECOND_DECAY) * gradient**2
        size = np.sqrt(moments[1] / (1 - _SECOND_DECAY**self.steps)) + _EPSILON
        step = learning_rate / (1 - momentum**self.steps) * moments[0] / size
        return (weights - step).astype(np.float32)

    def flush_denormals(self) -> None:
        """The moments of an unused weight decay into numbers that are slow to compute with."""
        self._moments[np.abs(self._moments) < 1e-30] = 0

    def state_dict(self) -> dict[str, Any]:
        return {"moments": self._moments, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._moments, self.steps = state["moments"], state["steps"]


def clip_grad_norm(gradient: np.ndarray, max_norm: float) -> float:
    """Scale a gradient down in place to a norm of at most `max_norm`. Return the norm it had."""
    norm = float(gradient @ gradient) ** 0.5
    if norm > max_norm:
        gradient *= max_norm / norm
    return norm

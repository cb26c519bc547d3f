"""Adam (Kingma and Ba, 2015) and gradient clipping, on one flat array or tensor of weights."""

from typing import Any

import numpy as np

from rlsys.core.data import Parameters, is_tensor

_SECOND_DECAY = 0.999


class Adam:
    """Its moments stay where the gradients are. `momentum` is the first one's decay rate, β₁."""

    def __init__(
        self, size: int, momentum: float = 0.9, dtype: Any = np.float32, epsilon: float = 1e-8
    ) -> None:
        self._momentum, self._epsilon, self.steps = momentum, epsilon, 0
        #: Running means of the gradient and of its square.
        self._moments: Any = np.zeros((2, size), dtype)

    def step(self, weights: Any, gradient: Any, learning_rate: Any) -> Any:
        """Return the weights after one step down the gradient of a loss."""
        self.steps += 1
        decay, corrected = self._momentum, (1 - _SECOND_DECAY**self.steps) ** 0.5
        factor = -corrected / (1 - decay**self.steps)
        if is_tensor(gradient):  # These calls make half as many passes over a large network.
            if not is_tensor(self._moments):
                self._moments = gradient.new_tensor(self._moments)
            first, second = self._moments
            first.lerp_(gradient, 1 - decay)
            second.mul_(_SECOND_DECAY).addcmul_(gradient, gradient, value=1 - _SECOND_DECAY)
            size = second.sqrt().add_(self._epsilon * corrected).div_(learning_rate)
            return weights.addcdiv(first, size, value=factor)
        first, second = self._moments
        first *= decay
        first += (1 - decay) * gradient
        second *= _SECOND_DECAY
        second += (1 - _SECOND_DECAY) * np.square(gradient)
        step = np.sqrt(second)
        step += self._epsilon * corrected
        np.divide(first, step, out=step)
        step *= factor * learning_rate
        step += weights
        return step.astype(np.float32, copy=False)

    def flush_denormals(self) -> None:
        """The moments of an unused weight decay into numbers that are slow to compute with."""
        self._moments *= abs(self._moments) >= 1e-30

    def state_dict(self) -> dict[str, Any]:
        moments = self._moments.cpu().numpy() if is_tensor(self._moments) else self._moments
        return {"moments": moments, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._moments, self.steps = state["moments"], state["steps"]


def clip_grad_norm(gradient: Any, max_norm: float) -> float:
    """Scale a gradient down in place to a norm of at most `max_norm`. Return the norm it had."""
    norm = float(gradient.dot(gradient)) ** 0.5
    if norm > max_norm:
        gradient *= max_norm / norm
    return norm


def moving_average(
    average: Parameters, latest: Parameters, steps: int, span: float, part: slice = slice(None)
) -> Parameters:
    """Move an average over about `span` steps towards the weights that `steps` more have led to.

    The weights outside `part`, and the observations' moments, are the latest.
    """
    weights, rate = latest.weights.copy(), np.float32(steps / max(span, steps, 1))
    weights[part] += (1 - rate) * (average.weights[part] - weights[part])
    return Parameters(weights, latest.moments)

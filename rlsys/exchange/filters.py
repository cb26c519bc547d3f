"""The belief filters in operations that ONNX has.

Their memory is a row of numbers whose first says that the episode has begun, so zeros start one.
"""

from typing import Any

import torch
from torch import Tensor

from rlsys.policies.belief import KalmanFilter, Model


class Kalman:
    def __init__(self, model: Model) -> None:
        self._model = {key: torch.tensor(value) for key, value in model.items()}
        self._states = len(model["mean"])
        self._sensors = len(model["R"])
        self.size = 1 + self._states * (1 + self._states)

    def observe(self, memory: Tensor, seen: Tensor) -> tuple[Tensor, Any]:
        """Return the policy's features, and what `advance` takes."""
        model, n = self._model, self._states
        first = torch.cat([model["mean"], model["covariance"].reshape(-1)])
        state = torch.where(memory[:, :1] > 0, memory[:, 1:], first)
        means, covariance = state[:, :n], state[:, n:].reshape(-1, n, n)
        shown = model["H"] @ covariance
        gain = self._solved(shown @ model["H"].T + model["R"], shown)
        means = means + ((seen - means @ model["H"].T - model["d"])[:, None] @ gain)[:, 0]
        covariance = covariance - shown.transpose(1, 2) @ gain
        covariance = (covariance + covariance.transpose(1, 2)) / 2
        variances = covariance.flatten(1)[:, :: n + 1]
        return torch.cat([means, variances], 1), (means, covariance)

    def advance(self, believed: Any, actions: Tensor) -> Tensor:
        (means, covariance), (a, b, c, q) = believed, (self._model[key] for key in "ABcQ")
        parts = means @ a.T + actions @ b.T + c, (a @ covariance @ a.T + q).flatten(1)
        return torch.cat([torch.ones_like(means[:, :1]), *parts], 1)

    def _solved(self, matrix: Tensor, sides: Tensor) -> Tensor:
        """Gauss-Jordan elimination. A covariance needs no pivoting."""
        rows = torch.cat([matrix, sides], 2)
        units = torch.eye(self._sensors, dtype=torch.float64)
        for k in range(self._sensors):
            pivot = rows[:, k : k + 1] / rows[:, k : k + 1, k : k + 1]
            rows = rows - (rows[:, :, k : k + 1] - units[:, k : k + 1]) * pivot
        return rows[:, :, self._sensors :]


class Bayes:
    """Its memory also holds the last action, on which the next observation depends."""

    def __init__(self, model: Model) -> None:
        self._model = {key: torch.tensor(value) for key, value in model.items()}
        self.size = 2 + len(model["start"])

    def observe(self, memory: Tensor, seen: Tensor) -> tuple[Tensor, Any]:
        begun, emission = memory[:, :1] > 0, self._model["emission"][memory[:, 1].long()]
        joint = memory[:, 2:] * (emission @ seen[:, :, None])[:, :, 0]
        joint = torch.where(begun, joint, self._model["start"])
        beliefs = joint / joint.sum(1, keepdim=True)
        return beliefs, beliefs

    def advance(self, believed: Any, actions: Tensor) -> Tensor:
        moved = (believed[:, None] @ self._model["transition"][actions[:, 0].long()])[:, 0]
        return torch.cat([torch.ones_like(actions), actions, moved], 1)


def traceable_filter(model: Model | None) -> Kalman | Bayes | None:
    if not model:
        return None
    return Kalman(model) if model.keys() == KalmanFilter.KEYS else Bayes(model)

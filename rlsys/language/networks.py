"""Small ReLU networks: fitted with torch, and run with NumPy so that workers need no torch."""

from itertools import pairwise
from typing import Any

import numpy as np

#: Named arrays. Layer i of the network `name` is "name.i.weight" [in, out] and "name.i.bias".
Weights = dict[str, Any]


def new_network(name: str, sizes: list[int], generator: np.random.Generator) -> Weights:
    weights = {}
    for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
        matrix = generator.normal(0, inputs**-0.5, (inputs, outputs))
        weights[f"{name}.{layer}.weight"] = matrix.astype(np.float32)
        weights[f"{name}.{layer}.bias"] = np.zeros(outputs, np.float32)
    return weights


def run_network(weights: Weights, name: str, values: Any) -> Any:
    """Apply the network to NumPy arrays or to torch tensors, whichever the weights are."""
    layer = 0
    while f"{name}.{layer}.weight" in weights:
        if layer:
            values = values.clip(0)
        values = values @ weights[f"{name}.{layer}.weight"] + weights[f"{name}.{layer}.bias"]
        layer += 1
    return values


class Fitter:
    """Adam on a binary cross-entropy, with a rate that falls to zero over `updates`."""

    def __init__(self, weights: Weights, updates: int, learning_rate: float) -> None:
        import torch

        self.weights = {
            name: torch.tensor(array, requires_grad=True) for name, array in weights.items()
        }
        self._optimizer = torch.optim.AdamW(self.weights.values(), learning_rate, fused=True)
        self._schedule = torch.optim.lr_scheduler.LinearLR(self._optimizer, 1.0, 0.0, updates)

    def update(self, logits: Any, labels: np.ndarray) -> None:
        import torch

        targets = torch.from_numpy(labels.astype(np.float32))
        self._optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, targets).backward()
        self._optimizer.step()
        self._schedule.step()

    def result(self) -> Weights:
        return {name: tensor.detach().numpy() for name, tensor in self.weights.items()}

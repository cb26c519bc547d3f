"""A policy's network, and the perceptron, which is one that needs no torch.

Steps of a batch are *packed*: in the order of a [T, B] mask's true entries, time first.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

#: From an upstream gradient by the outputs, to the gradient by the weights.
Backward = Callable[[np.ndarray], np.ndarray]
#: The same, as a flat gradient for each of the network's `shapes`, on its device.
BackwardParts = Callable[[np.ndarray], list[Any]]


class Network(ABC):
    #: The named parts of the flat weight vector, in order.
    shapes: dict[str, tuple[int, ...]]
    #: The width of a recurrent network's hidden state.
    hidden_width = 0

    @property
    def size(self) -> int:
        return sum(map(prod, self.shapes.values()))

    @abstractmethod
    def initial(self, generator: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def load(self, weights: np.ndarray) -> None: ...

    @abstractmethod
    def step(self, inputs: np.ndarray, live: np.ndarray) -> np.ndarray:
        """Return the outputs for one step of the episodes numbered in `live`."""

    @abstractmethod
    def differentiate_parts(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray | None = None
    ) -> tuple[np.ndarray, BackwardParts]:
        """Return the outputs of a few packed steps, whose columns start with `hidden_state`."""

    @abstractmethod
    def on_tensors(self, weights: dict[str, Any], inputs: Any) -> Any:
        """Compute the outputs in torch, for autograd and export, with weights named as `shapes`."""

    def move_to(self, device: str) -> None:  # noqa: B027 (NumPy has only the CPU)
        """Compute on a device from now on."""

    def to_device(self, array: np.ndarray) -> Any:
        return array

    def to_host(self, array: Any) -> np.ndarray:
        return array

    def concatenate(self, parts: Sequence[Any]) -> Any:
        return np.concatenate(parts)

    def differentiate(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray | None = None
    ) -> tuple[np.ndarray, Backward]:
        """As `differentiate_parts`, with the gradient as one NumPy array."""
        outputs, backward = self.differentiate_parts(inputs, mask, hidden_state)
        return outputs, lambda upstream: self.to_host(self.concatenate(backward(upstream)))

    def reset(self, episodes: int) -> None:
        self.hidden_state = np.zeros((episodes, self.hidden_width), np.float32)

    def outputs(self, inputs: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the outputs for the packed steps of whole episodes."""
        return np.concatenate([self.step(inputs[rows], mask) for rows in self._pieces(inputs)])

    def gradients(
        self, inputs: np.ndarray, mask: np.ndarray, upstream: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Return [len(upstream), size]: the gradient of Σ g · outputs, for each g in `upstream`."""
        totals = np.zeros((len(upstream), self.size), np.float32)
        for rows in self._pieces(inputs):
            _, backward = self.differentiate(inputs[rows], mask)
            for gradient, total in zip(upstream, totals, strict=True):
                total += backward(gradient[rows])
        return totals

    def _pieces(self, inputs: np.ndarray) -> Iterable[slice]:
        return [slice(None)]


def unflatten(weights: Any, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """Return views of the named parts of [..., P] weights, an array or a tensor."""
    parts, start = {}, 0
    for name, shape in shapes.items():
        parts[name] = weights[..., start : start + prod(shape)].reshape(weights.shape[:-1] + shape)
        start += prod(shape)
    return parts


def chunks(count: int, size: int) -> Iterator[slice]:
    """Cut rows into pieces whose activations stay in the cache, however long the episodes are."""
    return (slice(start, start + size) for start in range(0, count, size))


class Perceptron(Network):
    """Tanh layers, or a linear map if there are none.

    NumPy runs so small a network several times faster than torch does, and a worker that never
    imports torch starts in a fraction of the time.
    """

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        self._sizes = [inputs, *hidden, outputs]
        self.shapes: dict[str, tuple[int, ...]] = {}
        for layer, (fan_in, fan_out) in enumerate(pairwise(self._sizes)):
            self.shapes |= {f"{layer}.weight": (fan_in, fan_out), f"{layer}.bias": (fan_out,)}
        self._layers: list[tuple[np.ndarray, np.ndarray]] = []

    def initial(self, generator: np.random.Generator) -> np.ndarray:
        """The last layer starts at zero, so that the first policy favours nothing."""
        weights = np.zeros(self.size, np.float32)
        for matrix, _ in self._split(weights)[:-1]:
            matrix[:] = generator.standard_normal(matrix.shape) / np.sqrt(len(matrix))
        return weights

    def load(self, weights: np.ndarray) -> None:
        """Take [P] weights, or [C, P] to run C networks on inputs of [C, N, width]."""
        self._layers = [(matrix, bias[..., None, :]) for matrix, bias in self._split(weights)]

    def step(self, inputs: np.ndarray, live: np.ndarray) -> np.ndarray:
        matrix, bias = self._layers[-1]
        return self._activations(inputs)[-1] @ matrix + bias

    def differentiate_parts(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray | None = None
    ) -> tuple[np.ndarray, BackwardParts]:
        layers, activations = self._layers, self._activations(inputs)

        def backward(delta: np.ndarray) -> list[np.ndarray]:
            parts, ones = [], _ones(len(inputs))
            for layer in reversed(range(len(layers))):
                below = activations[layer]
                parts += [ones.dot(delta), below.T.dot(delta).ravel()]
                if layer:
                    tanh_gradient = np.square(below)
                    np.subtract(1, tanh_gradient, out=tanh_gradient)
                    delta = delta.dot(layers[layer][0].T)
                    delta *= tanh_gradient
            return parts[::-1]

        return activations[-1] @ layers[-1][0] + layers[-1][1], backward

    def on_tensors(self, weights: dict[str, Any], inputs: Any) -> Any:
        for layer in range(len(self._sizes) - 1):
            inputs = inputs.tanh() if layer else inputs
            inputs = inputs @ weights[f"{layer}.weight"] + weights[f"{layer}.bias"]
        return inputs

    def _pieces(self, inputs: np.ndarray) -> Iterable[slice]:
        return chunks(len(inputs), 2048)

    def _activations(self, inputs: np.ndarray) -> list[np.ndarray]:
        activations = [inputs]
        for matrix, bias in self._layers[:-1]:
            hidden = activations[-1] @ matrix
            hidden += bias
            activations.append(np.tanh(hidden, out=hidden))
        return activations

    def _split(self, weights: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        layers, start, stacked = [], 0, weights.shape[:-1]
        for fan_in, fan_out in pairwise(self._sizes):
            matrix, start = weights[..., start : (end := start + fan_in * fan_out)], end + fan_out
            layers.append((matrix.reshape(*stacked, fan_in, fan_out), weights[..., end:start]))
        return layers


@lru_cache(maxsize=8)
def _ones(count: int) -> np.ndarray:
    return np.ones(count, np.float32)

"""What a policy's body does, and the perceptron, which does it without torch.

Steps of a batch are *packed*: in the order of a [T, B] mask's true entries, time first.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import Protocol

import numpy as np

#: From a slope of the outputs to the gradient of Σ slope · outputs.
Backward = Callable[[np.ndarray], np.ndarray]


class Network(Protocol):
    #: The named parts of the flat weight vector, in order.
    shapes: dict[str, tuple[int, ...]]
    #: [episodes, width], what each remembers. The width is 0 in a body without memory.
    hidden_state: np.ndarray

    def initial(self, generator: np.random.Generator) -> np.ndarray: ...

    def load(self, weights: np.ndarray) -> None: ...

    def reset(self, episodes: int) -> None:
        """Give so many episodes an empty memory."""

    def step(self, inputs: np.ndarray, live: np.ndarray) -> np.ndarray:
        """Return the outputs for one step of the episodes numbered in `live`."""

    def outputs(self, inputs: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the outputs for the packed steps of whole episodes."""

    def gradients(
        self, inputs: np.ndarray, mask: np.ndarray, slopes: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Return [len(slopes), weights]: the gradient of Σ slope · outputs, for each slope."""

    def differentiate(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray | None = None
    ) -> tuple[np.ndarray, Backward]:
        """Return the outputs of a few packed steps, whose columns start with the given memory."""


def unflatten(weights: np.ndarray, shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """Return views of the named parts of [..., P] weights."""
    parts, start = {}, 0
    for name, shape in shapes.items():
        parts[name] = weights[..., start : start + prod(shape)].reshape(weights.shape[:-1] + shape)
        start += prod(shape)
    return parts


def chunks(count: int, size: int) -> Iterator[slice]:
    """Cut rows into pieces whose activations stay in the cache, however long the episodes are."""
    return (slice(start, start + size) for start in range(0, count, size))


class Perceptron:
    """Tanh layers, or a linear map if there are none.

    NumPy runs so small a network several times faster than torch does, and a worker that never
    imports torch starts in a fraction of the time.
    """

    _CHUNK = 2048

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        self._sizes = [inputs, *hidden, outputs]
        self.shapes: dict[str, tuple[int, ...]] = {}
        for layer, (fan_in, fan_out) in enumerate(pairwise(self._sizes)):
            self.shapes |= {f"{layer}.weight": (fan_in, fan_out), f"{layer}.bias": (fan_out,)}
        self._size = sum(map(prod, self.shapes.values()))
        self._layers: list[tuple[np.ndarray, np.ndarray]] = []

    def initial(self, generator: np.random.Generator) -> np.ndarray:
        """The last layer starts at zero, so that the first policy favours nothing."""
        weights = np.zeros(self._size, np.float32)
        for matrix, _ in self._split(weights)[:-1]:
            matrix[:] = generator.standard_normal(matrix.shape) / np.sqrt(len(matrix))
        return weights

    def load(self, weights: np.ndarray) -> None:
        """Take [P] weights, or [C, P] to run C networks on inputs of [C, N, width]."""
        self._layers = [(matrix, bias[..., None, :]) for matrix, bias in self._split(weights)]

    def reset(self, episodes: int) -> None:
        self.hidden_state = np.zeros((episodes, 0), np.float32)

    def step(self, inputs: np.ndarray, live: np.ndarray) -> np.ndarray:
        matrix, bias = self._layers[-1]
        return self._activations(inputs)[-1] @ matrix + bias

    def outputs(self, inputs: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [self.step(inputs[rows], mask) for rows in chunks(len(inputs), self._CHUNK)]
        )

    def gradients(
        self, inputs: np.ndarray, mask: np.ndarray, slopes: Sequence[np.ndarray]
    ) -> np.ndarray:
        totals = np.zeros((len(slopes), self._size), np.float32)
        for rows in chunks(len(inputs), self._CHUNK):
            _, backward = self.differentiate(inputs[rows], mask)
            for slope, total in zip(slopes, totals, strict=True):
                total += backward(slope[rows])
        return totals

    def differentiate(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray | None = None
    ) -> tuple[np.ndarray, Backward]:
        layers, activations = self._layers, self._activations(inputs)
        bends = [1 - hidden * hidden for hidden in activations[1:]]
        ones = np.ones(len(inputs), np.float32)

        def backward(delta: np.ndarray) -> np.ndarray:
            parts = []
            for layer in reversed(range(len(layers))):
                parts += [ones @ delta, (activations[layer].T @ delta).ravel()]
                if layer:
                    delta = np.dot(delta, layers[layer][0].T)
                    delta *= bends[layer - 1]
            return np.concatenate(parts[::-1])

        return activations[-1] @ layers[-1][0] + layers[-1][1], backward

    def _activations(self, inputs: np.ndarray) -> list[np.ndarray]:
        activations = [inputs]
        for matrix, bias in self._layers[:-1]:
            hidden = activations[-1] @ matrix
            hidden += bias
            activations.append(np.tanh(hidden, out=hidden))
        return activations

    def _split(self, weights: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        layers, start, crowd = [], 0, weights.shape[:-1]
        for fan_in, fan_out in pairwise(self._sizes):
            matrix, start = weights[..., start : (end := start + fan_in * fan_out)], end + fan_out
            layers.append((matrix.reshape(*crowd, fan_in, fan_out), weights[..., end:start]))
        return layers

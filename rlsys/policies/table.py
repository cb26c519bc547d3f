"""A body that looks its outputs up: a linear policy on features of which only a few are set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rlsys.core.errors import InputError
from rlsys.envs.actions import Actions
from rlsys.envs.spaces import outline
from rlsys.policies.network import Backward


class LookupTable:
    """Each choice or whole number of an observation picks a row. The outputs are their sum."""

    def __init__(self, space: Any, outputs: int) -> None:
        #: Whether its inputs are one-hot, as those of choices are.
        self.hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        if not (self.hot or (isinstance(space, spaces.Box) and space.low.dtype.kind in "iu")):
            raise InputError(
                f'A "table" body needs choices or a Box of whole numbers, but observations are '
                f'{outline(space)}. Use "ppo" with another body.'
            )
        values = Actions(space)
        self.low, self.high = values.low, values.high
        ends = np.cumsum(self.high - self.low + 1)
        #: What makes a row's number of each value.
        self.offsets = ends - 1 - self.high
        self.shapes: dict[str, tuple[int, ...]] = {"table": (int(ends[-1]), outputs)}

    def initial(self, generator: np.random.Generator) -> np.ndarray:
        return np.zeros(self.shapes["table"], np.float32).ravel()

    def load(self, weights: np.ndarray) -> None:
        self._table = weights.reshape(self.shapes["table"])

    def reset(self, episodes: int) -> None:
        self.hidden_state = np.zeros((episodes, 0), np.float32)

    def step(self, inputs: np.ndarray, live: np.ndarray) -> np.ndarray:
        return self._table[self.rows(inputs)].sum(axis=1)

    def outputs(self, inputs: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return self.step(inputs, mask)

    def gradients(
        self, inputs: np.ndarray, mask: np.ndarray, slopes: Sequence[np.ndarray]
    ) -> np.ndarray:
        return np.stack(list(map(self.differentiate(inputs, mask)[1], slopes)))

    def differentiate(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray | None = None
    ) -> tuple[np.ndarray, Backward]:
        def backward(slope: np.ndarray) -> np.ndarray:
            rows, width = self.rows(inputs), slope.shape[1]
            places = (width * rows[:, :, None] + np.arange(width)).ravel()
            gradient = np.zeros(self._table.size, np.float32)
            np.add.at(gradient, places, np.tile(slope.astype(np.float32), rows.shape[1]).ravel())
            return gradient

        return self.step(inputs, mask), backward

    def rows(self, inputs: np.ndarray) -> np.ndarray:
        if self.hot:
            return inputs.nonzero()[1].reshape(len(inputs), -1)
        return (np.minimum(np.maximum(inputs, self.low), self.high) + self.offsets).astype(np.intp)

"""A network that looks its outputs up: a linear policy on features of which only a few are set."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rlsys.core.errors import InputError
from rlsys.envs.actions import Actions
from rlsys.envs.spaces import outline
from rlsys.policies.network import BackwardParts, Network


class LookupTable(Network):
    """Each choice or whole number of an observation picks a row. The outputs are their sum."""

    def __init__(self, space: Any, outputs: int) -> None:
        #: Whether its inputs are one-hot, as those of choices are.
        self._one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        if not (self._one_hot or (isinstance(space, spaces.Box) and space.low.dtype.kind in "iu")):
            raise InputError(
                f'A "table" body needs choices or a Box of whole numbers, but observations are '
                f'{outline(space)}. Use "ppo" with another body.'
            )
        values = Actions(space)
        self._low, self._high = values.low, values.high
        ends = np.cumsum(self._high - self._low + 1)
        #: Added to a value, its offset gives the number of its row.
        self._offsets = ends - 1 - self._high
        self.shapes: dict[str, tuple[int, ...]] = {"table": (int(ends[-1]), outputs)}

    def initial(self, generator: np.random.Generator) -> np.ndarray:
        return np.zeros(self.shapes["table"], np.float32).ravel()

    def load(self, weights: np.ndarray) -> None:
        self._table = weights.reshape(self.shapes["table"])

    def step(self, inputs: np.ndarray, live: np.ndarray) -> np.ndarray:
        return self._table[self.rows(inputs)].sum(axis=1)

    def differentiate_parts(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray | None = None
    ) -> tuple[np.ndarray, BackwardParts]:
        def backward(upstream: np.ndarray) -> list[np.ndarray]:
            rows, width = self.rows(inputs), upstream.shape[1]
            places = (width * rows[:, :, None] + np.arange(width)).ravel()
            gradient = np.zeros(self._table.size, np.float32)
            np.add.at(gradient, places, np.tile(upstream.astype(np.float32), rows.shape[1]).ravel())
            return [gradient]

        return self.step(inputs, mask), backward

    def on_tensors(self, weights: dict[str, Any], inputs: Any) -> Any:
        if self._one_hot:
            return inputs @ weights["table"]
        inputs = inputs.double()
        low, high, offsets = map(inputs.new_tensor, (self._low, self._high, self._offsets))
        return weights["table"][(inputs.maximum(low).minimum(high) + offsets).long()].sum(1)

    def rows(self, inputs: np.ndarray) -> np.ndarray:
        if self._one_hot:
            return inputs.nonzero()[1].reshape(len(inputs), -1)
        return (np.minimum(np.maximum(inputs, self._low), self._high) + self._offsets).astype(
            np.intp
        )

"""Running sums and maxima over time, which can be fed a whole episode or a step at a time."""

from collections import deque
from typing import Any, Self

import numpy as np

from rlsys.core.statistics import discounted_sums


class History:
    """Carries each running value from one stretch of steps to the next.

    Arrays are [T, ...], time first. Every running value starts at zero. The same calls must be
    made in the same order on each stretch, with `turn` between them.
    """

    def __init__(self, lengths: np.ndarray | None = None) -> None:
        """Args: `lengths` are the real steps of each episode in a stretch, by default all."""
        self._carried: deque[np.ndarray] = deque()
        #: What the next stretch will start from.
        self.to_carry: deque[np.ndarray] = deque()
        self._ends: Any = -1 if lengths is None else (lengths - 1, np.arange(len(lengths)))

    def resumed(self, carried: np.ndarray) -> Self:
        """Go on from the [values, episodes] that another history left to carry."""
        self.to_carry = deque(carried)
        return self

    def turn(self) -> None:
        self._carried, self.to_carry = self.to_carry, deque()

    def sum(self, values: np.ndarray) -> np.ndarray:
        return self._carry(values.cumsum(axis=0) + self._last())

    def recent(self, values: np.ndarray, factor: float) -> np.ndarray:
        """Return the running sum in which each earlier step counts `factor` times as much."""
        terms = values.copy()
        terms[0] += factor * self._last()
        return self._carry(discounted_sums(terms[::-1], factor)[::-1])

    def maximum(self, values: np.ndarray) -> np.ndarray:
        return self._carry(np.maximum(np.maximum.accumulate(values, axis=0), self._last()))

    def previous(self, values: np.ndarray) -> np.ndarray:
        """Return the values one step late."""
        late = np.empty_like(values)
        late[0], late[1:] = self._last(), values[:-1]
        self._carry(values)
        return late

    def take(self, values: int, episodes: int) -> np.ndarray:
        """Hand over the next running values to other histories, which add theirs to `to_carry`."""
        taken = np.zeros((values, episodes))
        for row in taken:
            row[:] = self._last()
        return taken

    def _last(self) -> np.ndarray | float:
        return self._carried.popleft() if self._carried else 0.0

    def _carry(self, values: np.ndarray) -> np.ndarray:
        self.to_carry.append(values[self._ends].copy())
        return values

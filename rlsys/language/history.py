"""Running sums and maxima over time, which can be fed a whole episode or a step at a time."""

from collections import deque

import numpy as np

from rlsys.core.discounting import discounted_sums


class History:
    """Carries each running value from one stretch of steps to the next.

    Arrays are [T, ...], time first. Every running value starts at zero. The same calls must be
    made in the same order on each stretch, with `turn` between them.
    """

    def __init__(self) -> None:
        self._carried: deque[np.ndarray] = deque()
        self._to_carry: deque[np.ndarray] = deque()

    def turn(self) -> None:
        self._carried, self._to_carry = self._to_carry, deque()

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

    def _last(self) -> np.ndarray | float:
        return self._carried.popleft() if self._carried else 0.0

    def _carry(self, values: np.ndarray) -> np.ndarray:
        self._to_carry.append(values[-1].copy())
        return values

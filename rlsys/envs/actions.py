"""Actions of any space as rows of an array, and the masks that forbid some of them."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsys.core.errors import InputError
from rlsys.envs.spaces import assembled, leaves, outline, part_of

#: Some environments write the largest float where they mean no bound.
INFINITE = 1e30
_NO_MASKS = "or set env.masks = false to ignore the masks."


class Actions:
    """A row is the action itself. Of a Dict or Tuple, it is the parts' values, end to end.

    Each value outside a Box is a *choice*. A mask has a flag for each option of each choice.
    """

    def __init__(self, space: Any) -> None:
        self.space, self._leaves = space, leaves(space)
        self._nested = isinstance(space, spaces.Dict | spaces.Tuple)
        parts = list(self._leaves.values())
        counts = [prod(part.shape) for part in parts]
        ends = np.cumsum(counts).tolist()
        self._spans = [slice(end - count, end) for end, count in zip(ends, counts, strict=True)]
        #: The bounds of each value, whether it is a whole number, and whether it is a choice.
        self.low, self.high = np.hstack([_bounds(part) for part in parts])
        self.whole = np.repeat([part.dtype.kind != "f" for part in parts], counts)
        self.chosen = np.repeat([not isinstance(part, spaces.Box) for part in parts], counts)
        #: How many options each choice has, and where its flags begin.
        self.options = (self.high[self.chosen] - self.low[self.chosen] + 1).astype(int)
        self.starts = np.cumsum(self.options) - self.options
        self.flags = int(self.options.sum())
        self._every_flag = np.ones(self.flags, bool)
        self.shape = (ends[-1],) if self._nested else space.shape
        self.dtype = (np.int64 if self.whole.all() else np.float64) if self._nested else space.dtype
        # For `uniform`: a stretch of width 2 stands in where a Box has no bound.
        below, above = np.abs(self.low) < INFINITE, np.abs(self.high) < INFINITE
        self._least = np.where(below, self.low, np.where(above, self.high - 2, -1))
        self._span = np.where(above, self.high, self._least + 2) - self._least + self.whole
        self._log_density = -np.log(self._span[self._span > 0]).sum()

    def rows(self, values: np.ndarray) -> np.ndarray:
        """Make rows of [N, values] numbers, each of which its own part's type can then hold."""
        if self._nested:
            pairs = zip(self._spans, self._leaves.values(), strict=True)
            values = np.hstack([values[:, span].astype(part.dtype) for span, part in pairs])
        return values.astype(self.dtype).reshape(len(values), *self.shape)

    def moves(self, rows: np.ndarray) -> Any:
        """Return the actions as an environment takes them, and free for it to change."""
        if isinstance(self.space, spaces.Discrete):
            return rows.tolist()
        if not self._nested:
            return rows.copy() if self.shape else list(map(np.array, rows))
        own = (
            column.tolist() if isinstance(part, spaces.Discrete) else map(np.array, column)
            for column, part in zip(self._columns(rows), self._leaves.values(), strict=True)
        )
        return [assembled(self.space, iter(parts)) for parts in zip(*own, strict=True)]

    def batched(self, rows: np.ndarray) -> Any:
        """Return the actions as a vector environment takes them, and free for it to change."""
        return assembled(self.space, iter(self._columns(rows))) if self._nested else rows.copy()

    def _columns(self, rows: np.ndarray) -> list[np.ndarray]:
        return [
            rows[:, span].astype(part.dtype).reshape(len(rows), *part.shape)
            for span, part in zip(self._spans, self._leaves.values(), strict=True)
        ]

    def values(self, action: Any) -> np.ndarray:
        """Return an action's values. Raise a ValueError if one is not among a choice's options."""
        parts = (
            np.array(part_of(action, path), float).reshape(prod(part.shape))
            for path, part in self._leaves.items()
        )
        values = np.concatenate(list(parts))
        picked = (values - self.low)[self.chosen]
        if not ((picked == picked.round()) & (picked >= 0) & (picked < self.options)).all():
            raise ValueError
        return values

    def uniform(self, noise: np.ndarray, masks: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """From [N, values] noise on [0, 1), draw allowed actions, with their log-probabilities."""
        values = self._least + self._span * noise
        log_probabilities = np.full(len(noise), self._log_density)
        if masks is not None:
            for column, flags in zip(
                np.flatnonzero(self.chosen), np.hsplit(masks, self.starts[1:]), strict=True
            ):
                passed = flags.cumsum(axis=1)
                picked = (passed <= noise[:, column, None] * passed[:, -1:]).sum(axis=1)
                values[:, column] = self.low[column] + picked
                log_probabilities += np.log(flags.shape[1] / passed[:, -1])
        return self.rows(np.where(self.whole, np.floor(values), values)), log_probabilities

    def allows(self, masks: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Say for each of [N, values] actions whether its mask allows it."""
        flags = self.starts + (values - self.low)[:, self.chosen].astype(int)
        return np.asarray(np.take_along_axis(masks, flags, 1).all(axis=1))

    def mask(self, given: Any) -> np.ndarray:
        """Return the flags of a mask, which may be joined or in parts. None allows everything."""
        try:
            flags = _joined(self.space, given)
        except (TypeError, ValueError):
            flags = np.zeros(0)
        allowed = flags != 0
        if len(flags) != self.flags or (flags != allowed).any():
            raise InputError(
                f"The action mask is {given!r:.80}, but {outline(self.space)} needs {self.flags} "
                "flags of 0 or 1: one for each option of each choice, so two for each bit of a "
                f"MultiBinary. Give those, {_NO_MASKS}"
            )
        return allowed

    def masks(self, given: list[Any]) -> np.ndarray:
        """Return [N, flags], for steps on which an action is to be taken."""
        given = [self._every_flag if each is None else each for each in given]
        plain = {
            (each.shape, each.dtype.kind) if type(each) is np.ndarray else () for each in given
        }
        flags = np.array(given) if plain <= {((self.flags,), kind) for kind in "biuf"} else None
        if flags is None or np.count_nonzero((masks := flags != 0) != flags):
            masks = np.array([self.mask(each) for each in given])
        if self.flags and not (some := np.logical_or.reduceat(masks, self.starts, 1)).all():
            which = f" of choice {some.all(axis=0).argmin()}" if len(self.options) > 1 else ""
            raise InputError(
                f"The action mask forbids every action{which} on a step where the episode has not "
                f"ended. Allow one, such as a pass, or end the episode there, {_NO_MASKS}"
            )
        return masks


def _bounds(space: Any) -> np.ndarray:
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        options: Any = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low, high = space.start, space.start + (options - 1.0)
    return np.array([np.ravel(low), np.ravel(high)], float)


def _joined(space: Space | None, given: Any) -> np.ndarray:
    parts: Any
    if given is None and space is not None:
        return np.ones(Actions(space).flags)
    if isinstance(space, spaces.Dict) and isinstance(given, Mapping):
        if not given.keys() <= space.keys():
            raise ValueError
        parts = ((part, given.get(key)) for key, part in space.items())
    elif not isinstance(given, list | tuple) or all(map(np.isscalar, given)):
        return np.asarray(given, float).ravel()
    elif isinstance(space, spaces.Tuple) and len(space) == len(given):
        parts = zip(space, given, strict=True)
    else:
        parts = ((None, part) for part in given)
    return np.concatenate([_joined(*pair) for pair in parts])

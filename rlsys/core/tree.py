"""The one order in which the results of shards are combined."""

from collections.abc import Sequence
from typing import Protocol, Self, TypeVar


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self: ...


T = TypeVar("T", bound=Mergeable)


def combine(results: Sequence[T]) -> T:
    """Merge neighbours, level by level.

    Any aligned run of 2^k results is a subtree, so it can be combined elsewhere first with no
    change to the bits.
    """
    level = list(results)
    while len(level) > 1:
        pairs = [a.merge(b) for a, b in zip(level[::2], level[1::2], strict=False)]
        level = pairs + level[2 * len(pairs) :]
    return level[0]


def add(a: dict[str, float], b: dict[str, float]) -> dict[str, float]:
    return {key: a.get(key, 0) + b.get(key, 0) for key in {**a, **b}}

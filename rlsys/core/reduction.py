"""The one order in which the results of shards are combined."""

from collections.abc import Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def combine(results: Sequence[T]) -> T:
    """Merge neighbours, level by level.

    Any aligned run of 2^k results is a subtree, so it can be combined elsewhere first with no
    change to the bits.
    """
    level = list(results)
    while len(level) > 1:
        pairs = [merge(a, b) for a, b in zip(level[::2], level[1::2], strict=False)]
        level = pairs + level[2 * len(pairs) :]
    return level[0]


def merge(a: Any, b: Any) -> Any:
    """Use a result's own `merge`, or add: by key in dictionaries, and by place in sequences."""
    if a is None or b is None:
        return b if a is None else a
    if hasattr(a, "merge"):
        return a.merge(b)
    if isinstance(a, dict):
        return {**a, **b} | {key: merge(a[key], b[key]) for key in a if key in b}
    if isinstance(a, list | tuple):
        return getattr(a, "_make", type(a))(merge(x, y) for x, y in zip(a, b, strict=True))
    return a + b

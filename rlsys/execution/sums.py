"""Parts of the fixed tree, for results that are added up in several places."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from rlsys.core.reduction import merge

#: A subtree: the index-th run of 2^level positions, as (level, index).
Node = tuple[int, int]


@dataclass
class Sums:
    """The sums of some subtrees. However they are split up, their total has `combine`'s bits."""

    #: How many positions the whole tree has, if that is known yet.
    count: int | None = None
    nodes: dict[Node, Any] = field(default_factory=dict)

    def added(self, nodes: Iterable[tuple[Node, Any]]) -> Self:
        """Take in more subtrees, in any order, and add each to its sibling once that is there."""
        for (level, index), value in nodes:
            while self.count is None or 1 << level < self.count:
                if (sibling := (level, index ^ 1)) in self.nodes:
                    other = self.nodes.pop(sibling)
                    value = merge(other, value) if index % 2 else merge(value, other)
                elif self.count is None or sibling[1] << level < self.count:
                    break
                level, index = level + 1, index // 2
            self.nodes[level, index] = value
        return self

    def merge(self, other: Self) -> Self:
        return type(self)(self.count).added([*self.nodes.items(), *other.nodes.items()])

    @property
    def total(self) -> Any:
        """The root, once every position has been added."""
        (root,) = self.nodes.values()
        return root

    def leaves(self, positions: range | None = None) -> list[Any]:
        """The values in order, where none has been added to another."""
        nodes = sorted(self.nodes)
        return [self.nodes[node] for node in nodes if positions is None or node[1] in positions]

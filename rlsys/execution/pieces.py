"""What stands for an item in the calls of a divided shard. See `core.division`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from rlsys.execution.pool import Work


class Piece(NamedTuple):
    item: Any
    number: int
    pieces: int

    def __str__(self) -> str:
        return str(self.item)


class Join(NamedTuple):
    item: Any
    #: The values of its pieces, unless they are the call's further arguments.
    played: Sequence[Any] = ()

    def __str__(self) -> str:
        return str(self.item)


class Failed(NamedTuple):
    """The value of a piece that failed too often. It holds the item's result."""

    result: Any


@dataclass(frozen=True)
class Pieces(Sequence[Piece]):
    """Each is made when it is asked for, and a slice holds only the items that it needs."""

    items: Sequence[Any]
    pieces: int
    positions: range

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> Any:
        chosen, k = self.positions[index], self.pieces
        if isinstance(chosen, int):
            return Piece(self.items[chosen // k], chosen % k, k)
        first, start = divmod(chosen.start, k)
        items = self.items[first : -(-chosen.stop // k)]
        return Pieces(items, k, range(start, start + len(chosen)))


def in_pieces(work: Work, pieces: int) -> Work:
    """Return the work whose calls are the pieces of each item, in order."""
    items = Pieces(work.items, pieces, range(len(work.items) * pieces))
    on_failure = work.on_failure and partial(_failed, work.on_failure)
    return replace(work, items=items, on_failure=on_failure, writes=False, summed=False, rows=0)


def _failed(on_failure: Callable[[str], Any], cause: str) -> Failed:
    return Failed(on_failure(cause))

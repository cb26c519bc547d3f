"""Dividing the play of one shard among workers, without changing its result.

A pool makes the same call several times. Each *piece* stops at the call's first `divided`, having
played only its share of the episodes or lanes. One more call is then handed what the pieces played,
and goes on as the undivided call would have.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter, process_time
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Cost(NamedTuple):
    """What a call's first `divided` took. A pool decides by this whether dividing pays."""

    #: The episodes or lanes of the whole shard, and how many of them were played here.
    rows: int
    played: int
    #: Wall time in the simulator, which dividing shares out, and the rest, which pieces repeat.
    simulator_s: float
    other_s: float
    #: The CPU time of both.
    cpu_s: float


class PiecePlayed(BaseException):
    """Ends the call of a piece. No `except Exception` in an algorithm holds this up."""


@dataclass
class Division:
    #: For a piece: its number, and how many pieces there are.
    piece: tuple[int, int] | None = None
    #: For the call that joins: the `value` of each piece, in order.
    played: Sequence[Any] | None = None
    #: What a piece played. It stays None if the piece has no rows, or nothing could be divided.
    value: Any = None
    cost: Cost | None = None
    reached: bool = False


_current: ContextVar[Division | None] = ContextVar("division", default=None)


@contextmanager
def dividing(division: Division) -> Iterator[None]:
    """Make a worker's call as a piece, as the join, or else whole, and fill in `division`."""
    token = _current.set(division)
    try:
        yield
    except PiecePlayed:
        pass
    finally:
        _current.reset(token)


def share(count: int, number: int, among: int) -> range:
    """Return the numbered one of equal ranges that cover `count`, as nearly as can be."""
    return range(count * number // among, count * (number + 1) // among)


def rows_of(item: Any) -> int:
    """Return the episodes or lanes that workers may divide, which is 0 unless it is a shard."""
    return rows if isinstance(rows := getattr(item, "rows", 0), int) else 0


def most_workers(items: Sequence[Any], divisible: bool) -> int:
    """Return how many can have an item each, or a row of one. Only the last item may be smaller."""
    first, last = (max(1, rows_of(items[end]) * divisible) for end in (0, -1))
    return first * (len(items) - 1) + last


def divided(
    rows: int, play: Callable[[range], T], simulator_s: Callable[[T], float], divisible: bool = True
) -> list[T]:
    """Return `play` of consecutive ranges that cover the rows, wherever those were played."""
    division = _current.get()
    if division is None or division.reached:
        return [play(range(rows))]
    division.reached = True
    if played := [value for value in division.played or () if value is not None]:
        return played
    number, count = division.piece or (0, 1)
    own = share(rows, number, count)
    if division.piece and not (own and divisible):
        raise PiecePlayed
    started, cpu_s = perf_counter(), process_time()
    value = play(own)
    if divisible:
        simulating = simulator_s(value)
        rest = perf_counter() - started - simulating
        division.cost = Cost(rows, len(own), simulating, rest, process_time() - cpu_s)
    if division.piece:
        division.value = value
        raise PiecePlayed
    return [value]

"""What the driver knows of the calls of one piece of work, and of their results."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from typing import Any, NamedTuple

from rlsys.execution.piece_count import Costs
from rlsys.execution.pool import Work

_SERIALS = count(1)


class Kind(Enum):
    PLAY = auto()
    #: The one source has the pieces of the items.
    JOIN = auto()
    MERGE = auto()
    #: There is one call for each of the learner's processes that takes part.
    LEARN = auto()


class Result(NamedTuple):
    reference: Any
    note: Any = None
    #: Where it was made.
    node: str = ""


class Call(NamedTuple):
    """Calls sort in the order in which they should start."""

    rank: int
    position: int
    handle: "CallSet"

    @property
    def wanted(self) -> bool:
        return self.position in self.handle.pending

    @property
    def result(self) -> Result | None:
        return self.handle.results.get(self.position)

    def inputs(self) -> list["Call"]:
        """The calls whose results this one takes."""
        spans = zip(self.handle.sources, self.handle.takes(self.position), strict=True)
        return [source.call(position) for source, span in spans for position in span]

    def raise_any_error(self) -> None:
        for call in (*self.inputs(), self):
            if call.position in call.handle.errors:
                raise call.handle.errors[call.position]

    def __str__(self) -> str:
        handle, work = self.handle, self.handle.work
        if handle.kind is Kind.LEARN:
            return work.label
        item = "a merge" if handle.kind is Kind.MERGE else work.items[self.position]
        return f"{item} of {work.label}"


@dataclass(eq=False)
class CallSet:
    work: Work
    #: The work's shared argument, or a reference to it.
    shared: Any = None
    kind: Kind = Kind.PLAY
    sources: tuple["CallSet", ...] = ()
    #: For a position, the positions in each source whose results its call takes.
    takes: Callable[[int], Sequence[range]] = lambda _: ()
    costs: Costs = field(default_factory=list)
    serial: int = field(default_factory=lambda: next(_SERIALS))
    #: The positions that are running, queued, or waiting for their inputs.
    pending: set[int] = field(default_factory=set)
    results: dict[int, Result] = field(default_factory=dict)
    errors: dict[int, Exception] = field(default_factory=dict)
    #: The calls of other handles that wait for a position of this one.
    waiters: dict[int, list[Call]] = field(default_factory=dict)
    #: Each is told the position of every new result.
    readers: list[deque[int]] = field(default_factory=list)
    #: For each failure of a position, the nodes whose loss would excuse it.
    failures: dict[int, list[set[str]]] = field(default_factory=dict)
    losses: Counter[int] = field(default_factory=Counter)
    durations: deque[float] = field(default_factory=lambda: deque(maxlen=64))

    def call(self, position: int) -> Call:
        # Joins and merges go first, since their results are awaited, and then the oldest work.
        return Call(-self.serial if self.sources else self.serial, position, self)

    def calls(self) -> Iterator[Call]:
        return map(self.call, range(len(self.work.items)))

    def raise_any_error(self) -> None:
        for source in self.sources:
            source.raise_any_error()
        if self.errors:
            raise self.errors[min(self.errors)]


class Reduced(NamedTuple):
    played: CallSet
    #: The level of the tree that is small enough to be combined where it is used.
    top: CallSet

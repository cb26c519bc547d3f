"""The interface by which work is handed to workers, wherever they run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Work:
    """Calls of one method of the worker: `method(shared, item)` for each item.

    A call must be pure, because it may be made again or on two workers at once, and nobody may
    change its arguments. A long call can be a generator, which gets a new time limit at each
    `yield` and returns its result.
    """

    method: str
    shared: Any
    items: Sequence[Any]
    #: What the work is part of, for messages, such as "iteration 3".
    label: str
    #: Whether the calls write files, and so must not get second copies.
    writes: bool = False
    #: Makes a result from the cause of a call's repeated failure, which otherwise ends the run.
    on_failure: Callable[[str], Any] | None = None
    #: Whether each position goes to the worker that had it in the last sticky work, for the sake
    #: of what that worker keeps. Positions move when workers leave or join.
    sticky: bool = False
    #: Whether the notes of neighbouring items may arrive merged into one.
    brief: bool = False
    #: A guess that only the sum of the values will be read. If it is wrong, calls may be repeated.
    summed: bool = field(default=False, compare=False)
    #: Whether the call uses state that the learner keeps, so that a new one cannot repeat it.
    stateful: bool = False
    #: The most episodes or lanes of any one call, if workers may divide those: see `core.division`.
    rows: int = field(default=0, compare=False)
    #: Tells apart works of one `method` that cost differently, since each kind is measured apart.
    kind: str = field(default="", compare=False)


#: For each of the learner's inputs: None, or the positions that each of its processes takes in.
Shares = Sequence[Sequence[range] | None]


class Kept:
    """A value that items can hold at little cost, since a worker fetches it only if it asks."""

    def __init__(self, held: Any) -> None:
        self._held = held

    def get(self) -> Any:
        """Return the value, which nobody may change."""
        return self._held

    def __deepcopy__(self, _: Any) -> "Kept":
        return self


class Reply(NamedTuple):
    """A result in two parts: a value that stays where it is, and a small note for the driver."""

    value: Any
    note: Any

    @classmethod
    def of(cls, result: Any) -> "Reply":
        return result if isinstance(result, Reply) else cls(result, None)


def finish(generator: Generator[Any, None, Any]) -> Any:
    """Run a generator to its end, and return what it returns."""
    try:
        while True:
            next(generator)
    except StopIteration as stop:
        return stop.value


class Pool(ABC):
    """`submit` returns a handle on results, which last as long as it and can be read many times.

    A call's failure is raised when its handle is read. What the driver reads is its own copy.
    """

    #: Whether the workers are other processes.
    remote = False
    learner_processes = 1

    @property
    @abstractmethod
    def size(self) -> int:
        """How many workers are ready."""

    @property
    def peak_bytes(self) -> int:
        """The most memory that any remote worker has held."""
        return 0

    @property
    def cpu_s(self) -> dict[str, float]:
        """The CPU time of the remote "workers", the "learner" and the actors of "blocks" so far."""
        return {}

    def wait_for_workers(self, count: int) -> None:  # noqa: B027 (a local worker is ready)
        """Return once `count` workers are ready, or all of them."""

    def keep(self, value: Any) -> Kept:
        """Store a value, for as long as the returned object or a copy of it lasts."""
        return Kept(value)

    @abstractmethod
    def submit(self, work: Work) -> Any:
        """Queue the work behind what is there, and return its handle."""

    @abstractmethod
    def cancel(self, handle: Any) -> None:
        """Drop the calls that have not started. Reading the handle would queue them again."""

    @abstractmethod
    def reduce(self, handle: Any) -> Any:
        """Return a handle whose one value is the fixed tree over these values, with their notes.

        Workers and the learner combine their parts of the tree with `merge(None, *values)`.
        """

    @abstractmethod
    def notes(self, handle: Any) -> list[Any]:
        """Return the note of each item's `Reply`, or None for a plain result. Fetch no value."""

    @abstractmethod
    def completed(self, handle: Any) -> Iterator[tuple[int, Any]]:
        """Yield (item's position, value) as the calls finish."""

    @abstractmethod
    def learn(
        self, method: str, shared: Any, handles: Sequence[Any], label: str, stateful: bool = False
    ) -> Any:
        """Return the learner's `method(shared, *inputs)`, a pure call unless it is `stateful`.

        If the learner's process fails in a stateful call, that raises `LearnerLostError`.
        Each input is the list of a handle's values, or the one value of a reduced handle.
        """

    @abstractmethod
    def learn_together(
        self, method: str, shared: Any, handles: Sequence[Any], label: str, shares: Shares
    ) -> Any:
        """Make a stateful call in every process of the learner at once. Return rank 0's result.

        `learn` goes to rank 0 alone. The processes find each other by `collective.learner_group`.
        If one is lost, that raises `LearnerLostError`, and the state of all must be loaded again.
        """

    @abstractmethod
    def stream(self, work: Work) -> Iterator[Any]:
        """Yield the values in order, working only a little ahead, and on any worker.

        Closing or dropping the iterator cancels the rest.
        """

    def gather(self, handle: Any) -> list[Any]:
        """Return the values in the order of the items."""
        return [value for _, value in sorted(self.completed(handle), key=lambda pair: pair[0])]

    def map(self, work: Work) -> list[Any]:
        return self.gather(self.submit(work))

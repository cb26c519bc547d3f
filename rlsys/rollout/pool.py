"""How work is handed to workers, wherever they run. The runtime supplies the implementations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Work:
    """Calls of one method of the worker: `method(shared, item)` for each item.

    A call must be pure, because it may be made again or on two workers at once. A long call can
    be a generator, which gets a new time limit at each `yield` and returns its result.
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


class Pool(ABC):
    #: Whether the workers are other processes.
    remote = False
    #: The most memory that any remote worker has held.
    peak_bytes = 0

    @abstractmethod
    def submit(self, work: Work) -> Any:
        """Queue the work behind what is there, and return a handle for its results."""

    @abstractmethod
    def completed(self, batch: Any) -> Iterator[tuple[int, Any]]:
        """Yield (item's position, result) as the calls finish."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many workers are ready."""

    def wait_for_workers(self, count: int) -> None:  # noqa: B027 (a local worker is ready)
        """Return once so many workers are ready, or all of them."""

    def gather(self, batch: Any) -> list[Any]:
        """Return the results in the order of the items."""
        return [result for _, result in sorted(self.completed(batch), key=lambda pair: pair[0])]

    def map(self, work: Work) -> list[Any]:
        return self.gather(self.submit(work))

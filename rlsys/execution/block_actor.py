"""The actor of a block: it has a pool of its own, and hands out, retries and sums its shards."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from copy import deepcopy
from dataclasses import replace
from time import monotonic, process_time, sleep
from typing import Any, ClassVar, NamedTuple

import ray

from rlsys.core.errors import InputError, RunError
from rlsys.core.platform import describe_platform
from rlsys.core.reduction import combine
from rlsys.core.threads import single_threaded
from rlsys.envs.counting import simulator_steps
from rlsys.execution.calls import CallSet
from rlsys.execution.config import PoolConfig
from rlsys.execution.dispatcher import TICK_S, Dispatcher
from rlsys.execution.host import settle_in
from rlsys.execution.pool import Work
from rlsys.execution.ray_pool import RayPool
from rlsys.execution.sums import Node, Sums

#: The actor reports at least this often, by which the driver knows that it is not frozen.
HEARTBEAT_S = 5.0
#: How often it looks around while all its workers are well. Waking costs as much as a shard.
_CALM_TICK_S = 0.3


class Arrival(NamedTuple):
    """A process has started, and is to be compared with the run."""

    name: str
    platform: dict[str, str]
    probe: str | None


class Message(NamedTuple):
    """A line for the driver's log."""

    level: int
    text: str
    fault: bool


class Standing(NamedTuple):
    ready: int
    hired: int
    #: Why none of its workers has had a place for too long.
    stranded: str | None = None


class Report(NamedTuple):
    """Goes with every answer, so that no result counts before what led to it is known."""

    #: All that has happened since the count of events that the driver named.
    events: list[Arrival | Message]
    peak_bytes: int
    cpu_s: dict[str, float]
    #: All the simulator steps of its workers.
    steps: int
    #: Why the actor has given up, such as that none of its workers can start.
    failure: Exception | None
    #: The actor's `Standing`, a block's notes, or the error that a block ended in.
    answer: Any


class _Cancelled(RunError):
    """Ends a thread whose answer the driver no longer waits for."""


class _TakingTurns(Dispatcher):
    """Each of the driver's requests has a thread. One runs at a time, until it waits for news."""

    def __init__(self, crew: PoolConfig, numbers: range, turn: threading.Lock) -> None:
        super().__init__(crew, numbers)
        self._turn = turn
        self.failure: Exception | None = None

    def pump(self, timeout_s: float = _CALM_TICK_S) -> None:
        if self.failure:
            raise self.failure
        try:
            super().pump(timeout_s)
        except (RunError, InputError) as error:
            self.failure = error
            raise

    def _wait(self, receipts: list[Any], timeout_s: float) -> list[Any]:
        self._turn.release()
        try:
            return super()._wait(receipts, timeout_s)
        finally:
            self._turn.acquire()


class _Forwarder(logging.Handler):
    def __init__(self, events: list[Arrival | Message]) -> None:
        super().__init__()
        self._events = events

    def emit(self, record: logging.LogRecord) -> None:
        fault = getattr(record, "fault", False)
        self._events.append(Message(record.levelno, record.getMessage(), fault))


class BlockActor:
    """`heard` counts the events that the driver has. A `ticket` names a request to cancel."""

    #: Later blocks wait in line, but never hold up a request of the group "control".
    THREADS: ClassVar = {"max_concurrency": 4, "concurrency_groups": {"control": 3}}

    def __init__(self, search_path: list[str], name: str, crew: PoolConfig, numbers: range) -> None:
        settle_in(search_path)
        self._limits = ExitStack()
        self._limits.enter_context(single_threaded())
        self._events: list[Arrival | Message] = []
        logger = logging.getLogger("rlsys")
        logger.addHandler(_Forwarder(self._events))
        logger.propagate = False
        if crew.on_worker:  # Its sums are part of the result, so it is compared like a worker.
            self._arrive(name, describe_platform(), None)
            crew = replace(crew, on_worker=self._arrive)
        self._turn = threading.Lock()
        self._dispatcher = _TakingTurns(crew, numbers, self._turn)
        self._pool = RayPool(crew, self._dispatcher)
        self._playing: dict[int, CallSet] = {}
        self._cancelled: set[int] = set()
        self._answered_at = 0.0

    @ray.method(concurrency_group="control")
    def watch(self, heard: int, known: Standing | None) -> Report:
        """Look after the workers between blocks. Answer when there is news, or after a while."""
        dispatcher, self._answered_at = self._dispatcher, monotonic()
        while True:
            with self._turn:
                if not self._playing:
                    with suppress(RunError, InputError):  # The report has it.
                        dispatcher.pump(0)
                standing = Standing(dispatcher.ready, dispatcher.hired, dispatcher.staff.stranded)
                report = self._report(heard, standing)
            due = monotonic() - self._answered_at > HEARTBEAT_S
            if standing != known or report.events or report.failure or due:
                return report
            sleep(_CALM_TICK_S if standing.ready == standing.hired else TICK_S)

    @ray.method(num_returns=2)
    def play(
        self, heard: int, ticket: int, work: Work, first: int, count: int
    ) -> tuple[Report, Sums | None]:
        """Do the work, whose items are those from `first` on of `count` in all."""
        with self._turn:
            try:
                if ticket in self._cancelled:
                    raise _Cancelled
                batch = self._playing[ticket] = self._pool.submit(work)

                def leaves() -> Iterator[tuple[Node, Any]]:
                    return (((0, first + p), value) for p, value in self._pool.completed(batch))

                value = _sum(leaves, count) if work.summed else Sums(count, dict(leaves()))
                notes = [batch.results[position].note for position in range(len(work.items))]
                self._answered_at = monotonic()
                return self._report(heard, [combine(notes)] if work.brief else notes), value
            except (RunError, InputError) as error:
                return self._report(heard, error), None
            finally:
                self._drop(ticket)

    @ray.method(num_returns=2)
    def add(self, heard: int, played: Sums) -> tuple[Report, Sums]:
        """Sum a block that was played before its sum was known to be wanted."""
        with self._turn:
            value = _sum(lambda: map(deepcopy, played.nodes.items()), played.count)
            return self._report(heard, None), value

    @ray.method(concurrency_group="control")
    def cancel(self, ticket: int) -> None:
        with self._turn:
            if not self._drop(ticket):
                self._cancelled.add(ticket)  # It may be still to come.

    @ray.method(concurrency_group="control")
    def close(self) -> None:
        with self._turn:
            self._dispatcher.failure = _Cancelled()
            self._pool.close()

    def _drop(self, ticket: int) -> bool:
        """Take back what is left of a block, and stop the thread that waits for it."""
        if (batch := self._playing.pop(ticket, None)) and len(batch.results) < len(
            batch.work.items
        ):
            self._pool.cancel(batch)
            batch.errors[-1] = _Cancelled()
        return batch is not None

    def _arrive(self, name: str, platform: dict[str, str], probe: str | None) -> None:
        self._events.append(Arrival(name, platform, probe))

    def _report(self, heard: int, answer: Any) -> Report:
        dispatcher = self._dispatcher
        spent = dispatcher.peak_bytes, {**dispatcher.cpu_s, "blocks": process_time()}
        return Report(self._events[heard:], *spent, simulator_steps(), dispatcher.failure, answer)


def _sum(leaves: Callable[[], Iterable[tuple[Node, Any]]], count: int | None) -> Sums:
    """What cannot be added is left to the learner, which says why."""
    with suppress(Exception):
        return Sums(count).added(leaves())
    return Sums(count, dict(leaves()))

"""The actor of a block: it has a pool of its own, and hands out, retries and sums its shards."""

import gc
import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from rlsys.execution.host import adopt_parent
from rlsys.execution.pieces import Join
from rlsys.execution.pool import Work
from rlsys.execution.ray_pool import RayPool
from rlsys.execution.sums import Node, Sums
from rlsys.execution.watchdog import Process, Silence

#: The actor reports at least this often, by which the driver knows that it is not stuck.
HEARTBEAT_S = 5.0
#: How often the actor polls while all its workers are well. Waking costs as much as a shard.
_CALM_TICK_S = 0.3
#: How many of a block's calls the driver hears the cost of.
_COSTS = 8


class Arrival(NamedTuple):
    """A process has started, and is to be compared with the run."""

    name: str
    platform: dict[str, str]
    probe: str | None


class LogLine(NamedTuple):
    """A line for the driver's log."""

    level: int
    text: str
    fault: bool


class GroupStatus(NamedTuple):
    ready: int
    started: int
    #: The error, if none of its workers could be placed in time.
    unplaced: str | None
    pid: int
    workers: frozenset[Process]


class BlockReport(NamedTuple):
    """Goes with every answer, so that no result counts before what led to it is known."""

    #: All that has happened since the count of events that the driver named.
    events: list[Arrival | LogLine]
    peak_bytes: int
    cpu_s: dict[str, float]
    #: All the simulator steps of its workers.
    steps: int
    #: Why the actor has given up, such as that none of its workers can start.
    failure: Exception | None
    #: The actor's `GroupStatus`, a block's notes, or the error that a block ended in.
    answer: Any
    #: The `Costs` of some of the block's calls.
    costs: Sequence[Any] = ()


class _Cancelled(RunError):
    """Ends a thread whose answer the driver no longer waits for."""


class _SharedDispatcher(Dispatcher):
    """Each of the driver's requests has a thread. One runs at a time, until it waits for news."""

    def __init__(self, config: PoolConfig, numbers: range, turn: threading.Lock) -> None:
        super().__init__(config, numbers)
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
    def __init__(self, events: list[Arrival | LogLine]) -> None:
        super().__init__()
        self._events = events

    def emit(self, record: logging.LogRecord) -> None:
        fault = getattr(record, "fault", False)
        self._events.append(LogLine(record.levelno, record.getMessage(), fault))


class BlockActor:
    """`received` counts the events that the driver has. A `ticket` names a request to cancel."""

    #: Later blocks wait in line, but never hold up a request of the group "control".
    THREADS: ClassVar = {"max_concurrency": 4, "concurrency_groups": {"control": 4}}

    def __init__(
        self, search_path: list[str], name: str, config: PoolConfig, numbers: range
    ) -> None:
        adopt_parent(search_path)
        self._limits = ExitStack()
        self._limits.enter_context(single_threaded())
        self._events: list[Arrival | LogLine] = []
        logger = logging.getLogger("rlsys")
        logger.addHandler(_Forwarder(self._events))
        logger.propagate = False
        if config.on_worker:  # Its sums are part of the result, so it is compared like a worker.
            self._arrive(name, describe_platform(), None)
            config = replace(config, on_worker=self._arrive)
        self._turn = threading.Lock()
        self._dispatcher = _SharedDispatcher(config, numbers, self._turn)
        self._pool = RayPool(config, self._dispatcher)
        self._playing: dict[int, CallSet] = {}
        self._cancelled: set[int] = set()
        self._answered_at, self._noticed = 0.0, 0
        gc.freeze()

    @ray.method(concurrency_group="control")
    def watch(self, received: int, known: GroupStatus | None) -> BlockReport:
        """Look after the workers between blocks. Answer when there is news, or after a while."""
        dispatcher, self._answered_at = self._dispatcher, monotonic()
        while True:
            with self._turn:
                if not self._playing:
                    with suppress(RunError, InputError):  # The report has it.
                        dispatcher.pump(0)
                counts, actors = (dispatcher.ready, dispatcher.started), dispatcher.actors
                status = GroupStatus(*counts, actors.unplaced, os.getpid(), actors.processes)
                report = self._report(received, status)
            due = monotonic() - self._answered_at > HEARTBEAT_S
            if status != known or report.events or report.failure or due:
                return report
            sleep(_CALM_TICK_S if status.ready == status.started else TICK_S)

    @ray.method(num_returns=2)
    def play(
        self, received: int, ticket: int, work: Work, first: int, count: int, *pieces: Sums
    ) -> tuple[BlockReport, Sums | None]:
        """Do the work, whose items are those from `first` on of `count` in all.

        Args:
            pieces: The blocks with the pieces of these items, if they were divided.
        """
        if pieces:
            work = replace(work, items=_joins(work.items, first, count, pieces))
        with self._turn:
            try:
                if ticket in self._cancelled:
                    raise _Cancelled
                handle = self._playing[ticket] = self._pool.submit(work)

                def leaves() -> Iterator[tuple[Node, Any]]:
                    return (((0, first + p), value) for p, value in self._pool.completed(handle))

                value = _sum(leaves, count) if work.summed else Sums(count, dict(leaves()))
                notes = [handle.results[position].note for position in range(len(work.items))]
                self._answered_at = monotonic()
                report = self._report(received, [combine(notes)] if work.brief else notes)
                return report._replace(costs=handle.costs[:_COSTS]), value
            except (RunError, InputError) as error:
                return self._report(received, error), None
            finally:
                self._drop(ticket)

    @ray.method(num_returns=2)
    def add(self, received: int, played: Sums) -> tuple[BlockReport, Sums]:
        """Sum a block that was played before its sum was known to be wanted."""
        with self._turn:
            value = _sum(lambda: map(deepcopy, played.nodes.items()), played.count)
            return self._report(received, None), value

    @ray.method(concurrency_group="control")
    def notice(self, serial: int, silence: Silence) -> None:
        """Hear from the driver's watchdog. Calls to different threads may overtake each other."""
        with self._turn:
            if serial > self._noticed:
                self._noticed, self._dispatcher.watchdog.silence = serial, silence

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
        if (handle := self._playing.pop(ticket, None)) and len(handle.results) < len(
            handle.work.items
        ):
            self._pool.cancel(handle)
            handle.errors[-1] = _Cancelled()
        return handle is not None

    def _arrive(self, name: str, platform: dict[str, str], probe: str | None) -> None:
        self._events.append(Arrival(name, platform, probe))

    def _report(self, received: int, answer: Any) -> BlockReport:
        dispatcher = self._dispatcher
        spent = dispatcher.peak_bytes, {**dispatcher.cpu_s, "blocks": process_time()}
        return BlockReport(
            self._events[received:], *spent, simulator_steps(), dispatcher.failure, answer
        )


def _joins(items: Sequence[Any], first: int, count: int, blocks: Sequence[Sums]) -> list[Join]:
    played = {position: value for block in blocks for (_, position), value in block.nodes.items()}
    k = (blocks[0].count or 0) // count
    return [
        Join(item, [played[piece] for piece in range(position * k, (position + 1) * k)])
        for position, item in enumerate(items, first)
    ]


def _sum(leaves: Callable[[], Iterable[tuple[Node, Any]]], count: int | None) -> Sums:
    """What cannot be added is left to the learner, which says why."""
    with suppress(Exception):
        return Sums(count).added(leaves())
    return Sums(count, dict(leaves()))

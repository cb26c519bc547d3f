"""Rollout actors that take shards from a queue, and are replaced when they fail."""

import copy
import logging
import statistics
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from time import monotonic
from typing import Any

import ray
from ray.exceptions import ObjectLostError, RayError, RuntimeEnvSetupError

from rlsys.core.errors import RunError
from rlsys.execution import placement
from rlsys.execution.crew import Crew
from rlsys.execution.host import Receipt, RolloutActor, start_actor
from rlsys.rollout.pool import Pool, Work

logger = logging.getLogger("rlsys")

FAULT = {"fault": True}
#: Importing libraries on a cold machine can take longer than a short limit for shards allows.
MIN_START_TIMEOUT_S = 120.0
_TICK_S = 0.1
# A shard straggles once it has taken this many times the median, and at least this long.
_STRAGGLING, _STRAGGLING_S = 3.0, 1.0


class LostResultsError(Exception):
    """Results went down with their node before they were read."""


class _Phase(Enum):
    PLACING = auto()
    BUILDING = auto()
    PROBING = auto()
    READY = auto()


@dataclass(eq=False)
class Batch:
    work: Work
    shared: Any
    #: Whether each item is a list of other calls' results, to be fetched where the call runs.
    merging: bool
    results: dict[int, Any] = field(default_factory=dict)
    unread: deque[int] = field(default_factory=deque)
    failures: dict[int, int] = field(default_factory=dict)
    durations: deque[float] = field(default_factory=lambda: deque(maxlen=64))
    lost: bool = False


@dataclass(eq=False)
class _Worker:
    number: int
    actor: Any
    #: Failures in a row of this worker's predecessors while starting.
    false_starts: int
    phase: _Phase = _Phase.PLACING
    name: str = ""
    node: str = ""
    platform: dict[str, str] = field(default_factory=dict)
    call: tuple[Batch, int] | None = None
    receipt: Any = None
    result: Any = None
    since: float = 0.0


class RayPool(Pool):
    remote = True

    def __init__(self, crew: Crew) -> None:
        self.crew = crew
        self._factory = ray.put(crew.factory)
        self._queue: deque[tuple[Batch, int]] = deque()
        self._workers: dict[int, _Worker] = {}
        self._idle: deque[_Worker] = deque()
        self._awaited: dict[Any, _Worker] = {}
        self._announced = crew.workers
        self._placed_at = self._checked_at = monotonic()
        if crew.on_cluster and (fit := placement.workers_that_fit(crew)) < crew.workers:
            self._announced = fit
            logger.warning(
                f"{placement.describe_shortage(crew)}. Starting with the {fit} that fit, and "
                "taking on more as the cluster grows."
            )
        # Actors that find no room stay pending, which is what tells an autoscaler to add nodes.
        for number in range(1, crew.workers + 1):
            self._hire(number, 0)

    @property
    def size(self) -> int:
        return sum(worker.phase is _Phase.READY for worker in self._workers.values())

    def submit(self, work: Work, *, merging: bool = False) -> Batch:
        batch = Batch(work, None if work.shared is None else ray.put(work.shared), merging)
        self._enqueue(batch, range(len(work.items)), urgent=merging)
        return batch

    def completed(self, batch: Batch) -> Iterator[tuple[int, Any]]:
        remaining = len(batch.work.items)
        while remaining:
            while not batch.unread:
                self.pump()
            position = batch.unread.popleft()
            try:
                result = fetch(batch.results[position])
            except ObjectLostError:
                self.play_again(batch, [position])
                continue
            batch.results[position] = None  # The object store may let it go.
            remaining -= 1
            yield position, result

    def references(self, batch: Batch) -> list[Any]:
        """Wait for a batch, and leave its results where they are."""
        while len(batch.results) < len(batch.work.items):
            if batch.lost:
                raise LostResultsError
            self.pump()
        return [batch.results[position] for position in range(len(batch.work.items))]

    def play_again(self, batch: Batch, positions: Sequence[int]) -> None:
        logger.warning(f"Results of {batch.work.label} were lost. Playing them again.", extra=FAULT)
        for position in positions:
            batch.results.pop(position, None)
        self._enqueue(batch, positions, urgent=True)

    def wait_for_workers(self, count: int) -> None:
        ready, since = 0, monotonic()
        while self.size < min(count, len(self._workers)):
            self.pump()
            if self.size > ready or not self.size:
                ready, since = self.size, monotonic()
            if monotonic() - since > max(self.crew.config.placement_timeout_s, MIN_START_TIMEOUT_S):
                shortage = placement.describe_shortage(self.crew)
                raise RunError(f"Only {ready} workers started. {shortage}. Ask for fewer.")

    def pump(self, also: Any = None) -> bool:
        """Wait a moment for news, and act on it. Return whether the reference `also` is ready."""
        references = [*self._awaited, *([also] if also else [])]
        ready, rest = ray.wait(references, timeout=_TICK_S)
        if ready and len(rest) > 3:
            ready += ray.wait(rest, num_returns=len(rest), timeout=0)[0]
        for reference in ready:
            if worker := self._awaited.pop(reference, None):
                self._hear(worker)
                self._dispatch()
        if monotonic() - self._checked_at >= _TICK_S:
            self._watch()
        return also in ready

    def close(self) -> None:
        for worker in self._workers.values():
            ray.kill(worker.actor)

    def _enqueue(self, batch: Batch, positions: Sequence[int], *, urgent: bool) -> None:
        if urgent:
            self._queue.extendleft((batch, position) for position in reversed(positions))
        else:
            self._queue.extend((batch, position) for position in positions)
        self._dispatch()

    def _dispatch(self) -> None:
        while self._idle and self._queue:
            batch, position = self._queue.popleft()
            if position not in batch.results and not batch.lost:
                self._assign(self._idle.popleft(), batch, position)

    def _assign(self, worker: _Worker, batch: Batch, position: int) -> None:
        item = batch.work.items[position]
        arguments = item if batch.merging else [item]
        worker.call = batch, position
        self._await(worker, worker.actor.call.remote(batch.work.method, batch.shared, *arguments))

    def _await(self, worker: _Worker, references: Sequence[Any]) -> None:
        worker.receipt, worker.result = references
        worker.since = monotonic()
        self._awaited[worker.receipt] = worker

    def _hire(self, number: int, false_starts: int) -> None:
        resources = placement.demands(self.crew)
        actor = start_actor(
            RolloutActor,
            num_cpus=resources.pop("CPU"),
            num_gpus=resources.pop("GPU", 0),
            resources=resources,
        )
        self._workers[number] = worker = _Worker(
            number, actor, false_starts, name=f"Worker {number}"
        )
        self._await(worker, actor.locate.remote())

    def _hear(self, worker: _Worker) -> None:
        try:
            receipt: Receipt = ray.get(worker.receipt)
            answer = None if worker.phase is _Phase.READY else ray.get(worker.result)
        except RuntimeEnvSetupError as error:
            raise RunError(
                f"Cannot set up the job on a node. Check runtime.pip.\n{error}"
            ) from None
        except RayError as error:
            if worker.call and worker.call[0].merging and isinstance(error, ObjectLostError):
                worker.call[0].lost = True
                self._rest(worker)
            else:
                # A node that is taken away says nothing about the shard that was on it.
                blame = not worker.node or placement.is_alive(worker.node)
                self._replace(worker, "died" if blame else "lost its node", str(error), blame)
            return
        self.peak_bytes = max(self.peak_bytes, receipt.peak_bytes)
        if worker.phase is not _Phase.READY:
            self._promote(worker, receipt, answer)
        elif receipt.fatal:
            raise receipt.fatal
        elif receipt.trace:
            self._replace(worker, f"raised {receipt.trace.splitlines()[-1]}", receipt.trace)
        elif not receipt.done:
            self._await(worker, worker.actor.proceed.remote())
        elif worker.call:
            batch, position = worker.call
            if position not in batch.results:
                batch.results[position] = worker.result
                batch.unread.append(position)
                batch.durations.append(monotonic() - worker.since)
            self._rest(worker)

    def _promote(self, worker: _Worker, receipt: Receipt, answer: Any) -> None:
        """Take a new worker one step further towards being ready."""
        if worker.phase is _Phase.PLACING:
            worker.node, address, pid = answer
            worker.name = f"Worker {worker.number} (process {pid} on {address})"
            worker.phase = _Phase.BUILDING
            self._await(worker, worker.actor.build.remote(self._factory))
            return
        if receipt.fatal or receipt.trace:
            cause = receipt.trace or str(receipt.fatal)
            self._replace(worker, f"raised {cause.splitlines()[-1]}", cause)
            return
        if worker.phase is _Phase.BUILDING:
            worker.platform, answer = answer, None
            # An environment that fails its probe again is better reported by a real shard.
            if self.crew.on_worker and worker.false_starts < min(
                2, self.crew.config.max_attempts - 1
            ):
                worker.phase = _Phase.PROBING
                self._await(worker, worker.actor.call.remote("probe"))
                return
        worker.phase = _Phase.READY
        if self.crew.on_worker:
            self.crew.on_worker(worker.name, worker.platform, answer)
        if self.size > self._announced:
            self._announced = self.size
            logger.info(f"{worker.name} joined: {self.size} of {self.crew.workers} are running.")
        self._rest(worker)

    def _rest(self, worker: _Worker) -> None:
        worker.call = worker.receipt = worker.result = None
        self._idle.append(worker)

    def _replace(self, worker: _Worker, what: str, cause: str, blame: bool = True) -> None:
        ray.kill(worker.actor)
        self._awaited.pop(worker.receipt, None)
        del self._workers[worker.number]
        self._placed_at = monotonic()
        limit, false_starts, doing = self.crew.config.max_attempts, 0, "while starting"
        if worker.call:
            batch, position = worker.call
            item = "a merge" if batch.merging else batch.work.items[position]
            doing = f"on {item} of {batch.work.label}"
            if position not in batch.results:
                batch.failures[position] = batch.failures.get(position, 0) + blame
                if batch.failures[position] >= limit and batch.work.on_failure:
                    batch.results[position] = ray.put(batch.work.on_failure(cause))
                    batch.unread.append(position)
                elif batch.failures[position] >= limit:
                    what = f"Playing {item} of {batch.work.label} failed {limit} times, last with"
                    raise RunError(self.crew.failure(what, cause))
                elif not any(other.call == worker.call for other in self._awaited.values()):
                    self._queue.appendleft(worker.call)
        else:
            false_starts = worker.false_starts + blame
        if false_starts < limit:
            logger.warning(f"{worker.name} {what} {doing}. Replacing it.", extra=FAULT)
            self._hire(worker.number, false_starts)
        elif self._workers:
            logger.warning(f"{worker.name} {what} {doing}. Going on without it.", extra=FAULT)
        else:
            raise RunError(self.crew.failure(f"No worker could start in {limit} tries", cause))

    def _watch(self) -> None:
        """Enforce the time limits, and set idle workers on shards that straggle."""
        self._checked_at = now = monotonic()
        config = self.crew.config
        for worker in list(self._awaited.values()):
            limit = config.shard_timeout_s
            if worker.phase is _Phase.BUILDING:
                limit = max(limit, MIN_START_TIMEOUT_S)
            overdue = worker.phase is not _Phase.PLACING and now - worker.since > limit
            # The driver itself may have been busy, or suspended, while the answer waited.
            if overdue and not ray.wait([worker.receipt], timeout=0)[0]:
                cause = f"{worker.name} gave no answer in {limit:g} s. If the environment is "
                cause += "slow and not stuck, raise runtime.shard_timeout_s."
                self._replace(worker, f"timed out after {limit:g} s", cause)
        self._dispatch()
        if any(worker.phase is not _Phase.PLACING for worker in self._workers.values()):
            self._placed_at = now
        elif now - self._placed_at > config.placement_timeout_s and not self._being_set_up(now):
            raise RunError(
                f"No rollout worker could be placed in {config.placement_timeout_s:g} s. "
                f"{placement.describe_shortage(self.crew)}. Add nodes or ask for less, or raise "
                "runtime.placement_timeout_s to wait for an autoscaler."
            )
        if self._idle:
            self._copy_stragglers(now)

    def _being_set_up(self, now: float) -> bool:
        """Whether workers have room, and are only slow to appear, as while pip installs."""
        config = self.crew.config
        patient = now - self._placed_at < max(config.shard_timeout_s, MIN_START_TIMEOUT_S)
        return patient and (not self.crew.on_cluster or (bool(config.pip) and self._announced > 0))

    def _copy_stragglers(self, now: float) -> None:
        running = sorted((w for w in self._awaited.values() if w.call), key=lambda w: w.since)
        calls = [worker.call for worker in running]
        for worker in running:
            assert worker.call
            batch, position = worker.call
            if not self._idle or now - worker.since < _STRAGGLING_S:
                return
            if batch.work.writes or position in batch.results or not batch.durations:
                continue
            slow = now - worker.since > _STRAGGLING * statistics.median(batch.durations)
            if slow and calls.count(worker.call) == 1:
                self._assign(self._idle.popleft(), batch, position)


def fetch(reference: Any) -> Any:
    """Get a result as a copy, since a view of the object store would end with Ray."""
    return copy.deepcopy(ray.get(reference))

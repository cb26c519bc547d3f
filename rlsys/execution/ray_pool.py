"""The pool on Ray. Values stay in the object store until the driver itself asks for them."""

from collections import deque
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from time import monotonic
from typing import Any

import ray
from ray.exceptions import ObjectLostError

from rlsys.core.errors import RunError
from rlsys.core.reduction import combine
from rlsys.execution import placement
from rlsys.execution.actor_group import MIN_START_TIMEOUT_S
from rlsys.execution.calls import Call, CallSet, Kind, Reduced
from rlsys.execution.config import PoolConfig
from rlsys.execution.dispatcher import Dispatcher
from rlsys.execution.host import Packed
from rlsys.execution.memory import reporting_shortage
from rlsys.execution.pool import Pool, Work

#: The most values that any one merge receives. It must be a power of two, for only then is each
#: group a subtree of the fixed order.
FAN_IN = 16
#: How many items of a stream each worker may be ahead of the reader.
_WINDOW = 2


class RayPool(Pool):
    remote = True

    def __init__(self, crew: PoolConfig, dispatcher: Dispatcher | None = None) -> None:
        self._crew = crew
        self._dispatcher = dispatcher or Dispatcher(crew)
        self._schedule, self._staff = self._dispatcher.schedule, self._dispatcher.staff

    @property
    def size(self) -> int:
        return self._dispatcher.ready

    @property
    def peak_bytes(self) -> int:
        return self._dispatcher.peak_bytes

    @property
    def cpu_s(self) -> dict[str, float]:
        return dict(self._dispatcher.cpu_s)

    def wait_for_workers(self, count: int) -> None:
        ready, since = 0, monotonic()
        patience = max(self._crew.config.placement_timeout_s, MIN_START_TIMEOUT_S)
        while self.size < min(count, self._dispatcher.hired):
            self._dispatcher.pump()
            if self.size > ready or not self.size:
                ready, since = self.size, monotonic()
            if monotonic() - since > patience:
                shortage = placement.describe_shortage(self._crew)
                raise RunError(f"Only {ready} workers started. {shortage}. Ask for fewer.")

    def submit(self, work: Work) -> CallSet:
        return self._start(share(work))

    def cancel(self, batch: CallSet | Reduced) -> None:
        level = batch.top if isinstance(batch, Reduced) else batch
        self._schedule.cancel(level)
        for source in level.sources:
            self.cancel(source)

    def reduce(self, batch: CallSet | Reduced) -> Reduced:
        if isinstance(batch, Reduced):
            return batch
        top = batch
        while len(positions := range(len(top.work.items))) > FAN_IN:
            groups = [positions[first : first + FAN_IN] for first in positions[::FAN_IN]]
            top = CallSet(Work("merge", None, groups, batch.work.label), None, Kind.MERGE, (top,))
        return Reduced(batch, self._start(top))

    def notes(self, batch: CallSet | Reduced) -> list[Any]:
        played = batch.played if isinstance(batch, Reduced) else batch
        self._wait(played)
        return [deepcopy(played.results[p].note) for p in range(len(played.results))]

    def gather(self, batch: CallSet | Reduced) -> list[Any]:
        if isinstance(batch, Reduced):
            return [combine(self.gather(batch.top))]
        while True:
            self._wait(batch)
            if (values := self._fetch(batch, list(batch.calls()))) is not None:
                return values

    def completed(self, batch: CallSet | Reduced) -> Iterator[tuple[int, Any]]:
        if isinstance(batch, Reduced):
            yield from enumerate(self.gather(batch))
            return
        arrived, unread = deque(batch.results), set(range(len(batch.work.items)))
        batch.readers.append(arrived)
        try:
            while unread:
                if not arrived:
                    self._advance(batch)
                    continue
                call = batch.call(arrived.popleft())
                if call.position in unread and (values := self._fetch(batch, [call])):
                    unread.remove(call.position)
                    yield call.position, values[0]
        finally:
            batch.readers = [reader for reader in batch.readers if reader is not arrived]

    def learn(
        self, method: str, shared: Any, batches: Sequence[Any], label: str, stateful: bool = False
    ) -> Any:
        sources = tuple(each.top if isinstance(each, Reduced) else each for each in batches)
        shapes = [
            (len(source.work.items), source is not each)
            for source, each in zip(sources, batches, strict=True)
        ]
        batch = CallSet(
            Work(method, shared, [shapes], label, stateful=stateful), shared, Kind.LEARN, sources
        )
        return self.gather(batch)[0]

    def stream(self, work: Work) -> Iterator[Any]:
        batch, count, asked = share(replace(work, sticky=False)), len(work.items), 0
        try:
            for position in range(count):
                call, values = batch.call(position), None
                while not values:
                    until = min(count, position + _WINDOW * max(1, self.size))
                    self._schedule.want(map(batch.call, range(asked, until)))
                    asked = max(asked, until)
                    if position in batch.errors:
                        raise batch.errors[position]
                    if call.result:
                        self._dispatcher.pump(0)  # The reader may keep us away for a while.
                        values = self._fetch(batch, [call])
                    else:
                        self._dispatcher.pump()
                del batch.results[position]
                yield values.pop()
        finally:
            self._schedule.cancel(batch)

    def close(self) -> None:
        self._dispatcher.close()

    def _start(self, batch: CallSet) -> CallSet:
        self._schedule.want(batch.calls())
        self._dispatcher.dispatch()
        return batch

    def _wait(self, batch: CallSet) -> None:
        while len(batch.results) < len(batch.work.items):
            self._advance(batch)

    def _advance(self, batch: CallSet) -> None:
        """Wait a moment for a batch that is not complete."""
        batch.raise_any_error()
        if len(batch.results) + len(batch.pending) < len(batch.work.items):
            self._schedule.want(batch.calls())
        if batch.kind is Kind.LEARN and (self.size or not batch.sources):
            self._staff.need_learner()
        self._dispatcher.pump()

    def _fetch(self, batch: CallSet, calls: Sequence[Call]) -> list[Any] | None:
        """Return copies, since a view of the object store would end with Ray. None if lost."""
        references = [call.result.reference for call in calls if call.result]
        if len(references) < len(calls):
            return None
        try:
            with reporting_shortage(f"Reading the results of {batch.work.label}"):
                return [deepcopy(value) for value in ray.get(references)]
        except ObjectLostError as error:
            self._dispatcher.play_again(calls, error)
            return None


def share(work: Work) -> CallSet:
    """Put the shared argument into the object store, unless it is ready to send."""
    if work.shared is None or isinstance(work.shared, ray.ObjectRef | Packed):
        return CallSet(work, work.shared)
    with reporting_shortage(f"Sending {work.label}"):
        return CallSet(work, ray.put(work.shared))

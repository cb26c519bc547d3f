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
from rlsys.execution.calls import Call, CallSet, Kind, Reduced
from rlsys.execution.config import PoolConfig
from rlsys.execution.dispatcher import Dispatcher
from rlsys.execution.fetching import far_from, fetch
from rlsys.execution.host import Intake, KeptInStore, LearnerItem, Packed
from rlsys.execution.memory import reporting_shortage
from rlsys.execution.piece_count import Costs, PieceCounts
from rlsys.execution.pieces import in_pieces
from rlsys.execution.pool import Kept, Pool, Shares, Work
from rlsys.execution.supervisor import MIN_START_TIMEOUT_S

#: The most values that any one merge receives. It must be a power of two, for only then is each
#: group a subtree of the fixed order.
FAN_IN = 16
#: How many items of a stream each worker may be ahead of the reader.
_WINDOW = 2


class RayPool(Pool):
    remote = True

    def __init__(self, config: PoolConfig, dispatcher: Dispatcher | None = None) -> None:
        self._config, self._node = config, placement.here()
        self._dispatcher = dispatcher or Dispatcher(config)
        self._scheduler = self._dispatcher.scheduler
        self.learner_processes = config.runtime.learner_processes
        self._counts = PieceCounts(config.workers, placement.cores(config))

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
        patience = max(self._config.runtime.placement_timeout_s, MIN_START_TIMEOUT_S)
        while self.size < min(count, self._dispatcher.started):
            self._dispatcher.pump()
            if self.size > ready or not self.size:
                ready, since = self.size, monotonic()
            if monotonic() - since > patience:
                shortage = placement.describe_shortage(self._config)
                raise RunError(f"Only {ready} workers started. {shortage}. Ask for fewer.")

    def keep(self, value: Any) -> Kept:
        with reporting_shortage("Storing a value for the workers"):
            return KeptInStore(ray.put(value))

    def submit(self, work: Work) -> CallSet:
        return self._start(self._calls(work, *self._counts.choose(work)))

    def cancel(self, handle: CallSet | Reduced) -> None:
        level = handle.top if isinstance(handle, Reduced) else handle
        self._scheduler.cancel(level)
        for source in level.sources:
            self.cancel(source)

    def reduce(self, handle: CallSet | Reduced) -> Reduced:
        if isinstance(handle, Reduced):
            return handle
        top = handle
        while len(positions := range(len(top.work.items))) > FAN_IN:
            groups = [positions[first : first + FAN_IN] for first in positions[::FAN_IN]]
            top = merges(top, groups)
        return Reduced(handle, self._start(top))

    def notes(self, handle: CallSet | Reduced) -> list[Any]:
        played = handle.played if isinstance(handle, Reduced) else handle
        self._wait(played)
        return [deepcopy(played.results[p].note) for p in range(len(played.results))]

    def gather(self, handle: CallSet | Reduced) -> list[Any]:
        if isinstance(handle, Reduced):
            return [combine(self.gather(handle.top))]
        while True:
            self._wait(handle)
            if (values := self._fetch(handle, list(handle.calls()))) is not None:
                return values

    def completed(self, handle: CallSet | Reduced) -> Iterator[tuple[int, Any]]:
        if isinstance(handle, Reduced):
            yield from enumerate(self.gather(handle))
            return
        arrived, unread = deque(handle.results), set(range(len(handle.work.items)))
        handle.readers.append(arrived)
        try:
            while unread:
                if not arrived:
                    self._advance(handle)
                    continue
                call = handle.call(arrived.popleft())
                if call.position in unread and (values := self._fetch(handle, [call])):
                    unread.remove(call.position)
                    yield call.position, values[0]
        finally:
            handle.readers = [reader for reader in handle.readers if reader is not arrived]

    def learn(
        self, method: str, shared: Any, handles: Sequence[Any], label: str, stateful: bool = False
    ) -> Any:
        work = Work(method, shared, range(1), label, stateful=stateful)
        return self._learn(work, handles, [None] * len(handles))

    def learn_together(
        self, method: str, shared: Any, handles: Sequence[Any], label: str, shares: Shares
    ) -> Any:
        work = Work(method, shared, range(self.learner_processes), label, stateful=True)
        return self._learn(work, handles, shares)

    def stream(self, work: Work) -> Iterator[Any]:
        work, count, asked = replace(work, sticky=False), len(work.items), 0
        handle = self._calls(work, *self._counts.choose(work))
        try:
            for position in range(count):
                call, values = handle.call(position), None
                while not values:
                    until = min(count, position + _WINDOW * max(1, self.size))
                    self._scheduler.want(map(handle.call, range(asked, until)))
                    asked = max(asked, until)
                    call.raise_any_error()
                    if call.result:
                        self._dispatcher.pump(0)  # The reader may keep us away for a while.
                        values = self._fetch(handle, [call])
                    else:
                        self._dispatcher.pump()
                for done in (call, *call.inputs()):
                    done.handle.results.pop(done.position, None)
                yield values.pop()
        finally:
            self.cancel(handle)

    def close(self) -> None:
        self._dispatcher.close()

    def _calls(self, work: Work, pieces: int, costs: Costs) -> CallSet:
        shared = stored(work.shared, work.label)
        if pieces == 1:
            return CallSet(work, shared, costs=costs)
        played = CallSet(in_pieces(work, pieces), shared, costs=costs)

        def takes(position: int) -> list[range]:
            return [range(position * pieces, (position + 1) * pieces)]

        return CallSet(replace(work, sticky=False), shared, Kind.JOIN, (played,), takes, costs)

    def _holding(self, handle: CallSet, positions: range) -> range:
        """Return the calls of a handle whose values hold those of these positions."""
        return positions

    def _learn(self, work: Work, handles: Sequence[Any], shares: Shares) -> Any:
        """Args: the `work`'s items are the ranks that take part."""
        sources = tuple(each.top if isinstance(each, Reduced) else each for each in handles)
        spans: list[list[range]] = [[] for _ in work.items]
        intakes: list[list[Intake]] = [[] for _ in work.items]
        for source, each, share in zip(sources, handles, shares, strict=True):
            for rank in work.items:
                own = share[rank] if share else None
                span = range(len(source.work.items)) if own is None else self._holding(source, own)
                spans[rank].append(span)
                intakes[rank].append(Intake(len(span), source is not each, own))
        items, actors, size = [*map(LearnerItem, intakes)], self._dispatcher.actors, len(intakes)
        if size > 1:
            while not actors.need_learners(size):  # None may run out of time while another starts.
                self._dispatcher.pump()
            name = f"{actors.generation}-{size}"
            items = [LearnerItem(each, (name, rank, size)) for rank, each in enumerate(intakes)]
            work = replace(work, shared=stored(work.shared, work.label))
        work = replace(work, items=items)
        return self.gather(CallSet(work, work.shared, Kind.LEARN, sources, spans.__getitem__))[0]

    def _start(self, handle: CallSet) -> CallSet:
        self._scheduler.want(handle.calls())
        self._dispatcher.dispatch()
        return handle

    def _wait(self, handle: CallSet) -> None:
        while len(handle.results) < len(handle.work.items):
            self._advance(handle)

    def _advance(self, handle: CallSet) -> None:
        """Wait a moment for a handle that is not complete."""
        handle.raise_any_error()
        if len(handle.results) + len(handle.pending) < len(handle.work.items):
            self._scheduler.want(handle.calls())
        if handle.kind is Kind.LEARN and (self.size or not handle.sources):
            self._dispatcher.actors.need_learners(len(handle.work.items))
        self._dispatcher.pump()

    def _fetch(self, handle: CallSet, calls: Sequence[Call]) -> list[Any] | None:
        """Return copies, since a view of the object store would end with Ray. None if lost."""
        results = [call.result for call in calls if call.result]
        if len(results) < len(calls):
            return None
        references = [result.reference for result in results]
        try:
            with reporting_shortage(f"Reading the results of {handle.work.label}"):
                get = fetch if far_from(self._node, results) else ray.get
                while (values := get(references)) is None:
                    self._dispatcher.pump(0)
                    if self._dispatcher.play_unreachable(calls):
                        return None
                return [deepcopy(value) for value in values]
        except ObjectLostError as error:
            self._dispatcher.play_again(calls, error)
            return None


def merges(source: CallSet, groups: Sequence[range]) -> CallSet:
    work = Work("merge", None, groups, source.work.label)
    return CallSet(work, None, Kind.MERGE, (source,), lambda position: [groups[position]])


def stored(shared: Any, label: str) -> Any:
    """Put a shared argument into the object store, unless it is ready to send."""
    if shared is None or isinstance(shared, ray.ObjectRef | Packed):
        return shared
    with reporting_shortage(f"Sending {label}"):
        return ray.put(shared)

"""Which call each worker gets next. Workers are only numbers here."""

from collections.abc import Iterable
from heapq import heapify, heappop, heappush, heapreplace
from math import ceil

from rlsys.execution.calls import Call, CallSet, Kind, Result

#: The number of the learner's rank 0. Rank r has the number -r, and workers count from 1.
LEARNER = 0


class Scheduler:
    def __init__(self, learners: int = 1) -> None:
        self._learners = learners
        #: The calls that any worker may take.
        self.common: list[Call] = []
        #: The workers that have new calls of their own, which may not have been sent yet.
        self.woken: set[int] = set()
        self._own: dict[int, list[Call]] = {-rank: [] for rank in range(learners)}
        #: The worker of each sticky position, and the calls that have none.
        self._owners: dict[int, int] = {}
        self._ownerless: list[Call] = []
        self._positions = 0

    @property
    def workers(self) -> int:
        return len(self._own) - self._learners

    def join(self, worker: int) -> None:
        self._own[worker] = []
        self._balance()

    def leave(self, worker: int) -> None:
        self._ownerless += self._own.pop(worker)
        self._owners = {p: owner for p, owner in self._owners.items() if owner != worker}
        self._balance()

    def want(self, calls: Iterable[Call]) -> None:
        """See that the calls are made, unless they have been or are about to be."""
        for call in calls:
            if not (call.wanted or call.result or call.position in call.handle.errors):
                call.handle.pending.add(call.position)
                self.offer(call)

    def offer(self, call: Call) -> None:
        """Queue a wanted call, as soon as its inputs are there."""
        handle = call.handle
        if self._must_wait(call):
            return
        if handle.kind is Kind.LEARN:
            self._give(-call.position, call)
        elif not handle.work.sticky:
            heappush(self.common, call)
        elif self.workers and len(handle.work.items) == self._positions:
            self._give(self._owners[call.position], call)
        else:
            self._positions = len(handle.work.items)
            self._ownerless.append(call)
            self._balance()

    def take(self, worker: int, *, ahead: bool = False) -> Call | None:
        """Return a worker's next call. `ahead` is for one that is still busy.

        That gets only what nobody else could take sooner, and no call that has failed before.
        """
        own = self._own[worker]
        while True:
            own_first = worker <= LEARNER or not self.common or (own and own[0] < self.common[0])
            queue = own if own_first else self.common
            if not queue or (
                ahead and (not own_first or own[0].position in own[0].handle.failures)
            ):
                return None
            call = heappop(queue)
            if call.wanted and not self._must_wait(call):
                return call

    def settle(self, call: Call, outcome: Result | Exception) -> None:
        handle, position = call.handle, call.position
        if not call.wanted:
            return
        handle.pending.remove(position)
        if isinstance(outcome, Exception):
            handle.errors[position] = outcome
            return
        handle.results[position] = outcome
        if handle.kind is Kind.JOIN and not handle.pending:
            handle.sources[0].results.clear()
        for reader in handle.readers:
            reader.append(position)
        for waiter in handle.waiters.pop(position, ()):
            if waiter.wanted:
                self.offer(waiter)

    def cancel(self, handle: CallSet) -> None:
        handle.pending.clear()
        for queue in (self.common, self._ownerless, *self._own.values()):
            queue[:] = [call for call in queue if call.handle is not handle]
            heapify(queue)
        waiters, handle.waiters = handle.waiters, {}
        for dependent in {call.handle for calls in waiters.values() for call in calls}:
            self.cancel(dependent)

    def _must_wait(self, call: Call) -> bool:
        if not call.handle.sources:
            return False
        if missing := [source for source in call.inputs() if not source.result]:
            self.want(missing)
            last = missing[-1]
            last.handle.waiters.setdefault(last.position, []).append(call)
        return bool(missing)

    def _give(self, worker: int, call: Call) -> None:
        heappush(self._own[worker], call)
        self.woken.add(worker)

    def _balance(self) -> None:
        """Give every sticky position an owner, moving as few as an even load allows."""
        if not self.workers or not self._positions:
            return
        loads = {worker: 0 for worker in self._own if worker > LEARNER}
        calls, self._ownerless = self._ownerless, []
        for worker in loads:
            calls += self._own[worker]
            self._own[worker].clear()
        most, moving = ceil(self._positions / self.workers), []
        for position in range(self._positions):
            owner = self._owners.get(position)
            if owner is not None and loads[owner] < most:
                loads[owner] += 1
            else:
                moving.append(position)
        # An earlier, longer work may still have calls queued.
        beyond = {call.position for call in calls if call.position >= self._positions}
        lightest = sorted((load, worker) for worker, load in loads.items())
        for position in (*moving, *sorted(beyond - self._owners.keys())):
            load, worker = lightest[0]
            heapreplace(lightest, (load + 1, worker))
            self._owners[position] = worker
        for call in calls:
            self._give(self._owners[call.position], call)

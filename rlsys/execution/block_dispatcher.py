"""The driver's loop in a large run: it gives blocks of shards to the actors of worker groups."""

import logging
from dataclasses import dataclass, field, replace
from itertools import count
from time import monotonic
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RuntimeEnvSetupError

from rlsys.core.errors import RunError
from rlsys.envs.counting import count_steps
from rlsys.execution import memory, placement
from rlsys.execution.block_actor import Arrival, BlockActor, BlockReport, GroupStatus
from rlsys.execution.calls import Call, Kind, Result
from rlsys.execution.config import PoolConfig
from rlsys.execution.dispatcher import Dispatcher, fault_of, lost_input
from rlsys.execution.host import start_actor
from rlsys.execution.piece_count import CALLS
from rlsys.execution.pool import Work
from rlsys.execution.supervisor import (
    FAULT,
    FROZEN,
    MIN_START_TIMEOUT_S,
    SILENT,
    Fault,
    Supervised,
    Supervisor,
)
from rlsys.execution.watchdog import Process, Silence

logger = logging.getLogger("rlsys")

#: The scheduler sees all the blocks' actors as one worker, which takes every call.
_ALL = 1


class Block(NamedTuple):
    """Neighbouring items of some work, and the workers that they are meant for."""

    work: Work
    positions: range
    workers: range

    def __str__(self) -> str:
        return f"shards {self.positions[0]} to {self.positions[-1]}"


@dataclass(eq=False)
class _Group(Supervised):
    """A block's actor, whose key is the range of its workers' numbers."""

    #: None until the actor has started.
    status: GroupStatus | None = None
    #: How many of the actor's events the driver has received.
    received: int = 0
    #: What it was last told of silent nodes and frozen processes.
    silence: Silence = field(default_factory=Silence)
    steps: int = 0
    cpu_s: dict[str, float] = field(default_factory=dict)

    @property
    def ready(self) -> int:
        return self.status.ready if self.status else 0

    @property
    def processes(self) -> frozenset[Process]:
        """Its own and its workers'."""
        return self.status.workers | {(self.node, self.pid)} if self.status else frozenset()


class _BlockRequest(NamedTuple):
    """An unanswered request to an actor. A request for its status has no call."""

    group: _Group
    received: int
    call: Call | None = None
    ticket: int = 0
    value: Any = None


class _Groups(Supervisor[_Group]):
    CLOSE_S = 10.0  # A block's actor first closes its own workers.

    def __init__(self, config: PoolConfig) -> None:
        super().__init__(config)
        self.requests: dict[Any, _BlockRequest] = {}
        #: The calls that no actor with a ready worker has.
        self.unserved: list[Call] = []

    def stop(self, member: _Group, *, gracefully: bool) -> None:
        requests = map(self.requests.pop, self.owed_by(member))
        self.unserved += [request.call for request in requests if request.call]
        super().stop(member, gracefully=gracefully and bool(member.status))

    def owed_by(self, group: _Group) -> list[Any]:
        return [receipt for receipt, request in self.requests.items() if request.group is group]

    def ask_for_status(self, group: _Group) -> None:
        receipt = group.actor.watch.remote(group.received, group.status)
        self.requests[receipt] = _BlockRequest(group, group.received)

    def _launch(self, key: range) -> _Group:
        name, taken = f"The actor of workers {key[0]} to {key[-1]}", self.members.values()
        avoided = self._avoided | self.silent
        node, options = placement.spread(self._config, avoided, [each.node for each in taken])
        actor = start_actor(BlockActor, name, self._config, key, **options)
        self.ask_for_status(group := _Group(key, "block's actor", name, actor, node))
        return group


class BlockDispatcher(Dispatcher):
    """Its own actor group is only the learner. `groups` has the numbers of each actor's workers."""

    def __init__(self, config: PoolConfig, groups: list[range]) -> None:
        super().__init__(config, range(0))
        self.scheduler.join(_ALL)
        # The check of new workers stays here. The actors only need to know whether there is one.
        checked: Any = config.on_worker and Arrival
        theirs = replace(config, factory=self.actors.factory, on_worker=checked)
        self._blocks = _Groups(replace(theirs, learner=False, learner_gpus=0))
        self._groups, self._requests = self._blocks.members, self._blocks.requests
        self._tickets = count(1)
        for workers in groups:
            self._blocks.start(workers)

    @property
    def ready(self) -> int:
        return sum(group.ready for group in self._groups.values())

    @property
    def started(self) -> int:
        return sum(g.status.started if g.status else len(g.key) for g in self._groups.values())

    def capacities(self) -> dict[range, int]:
        """Return how many workers each actor has ready or, while none has any, is to have."""
        groups = sorted(self._groups.values(), key=lambda group: group.key.start)
        ready = {group.key: group.ready for group in groups if group.ready}
        return ready or {group.key: len(group.key) for group in groups}

    def dispatch(self) -> None:
        super().dispatch()
        while call := self.scheduler.take(_ALL):
            if not self._serve(call):
                self._blocks.unserved.append(call)

    def withdraw(self) -> None:
        """Take back the blocks that are not wanted any more."""
        for receipt, request in list(self._requests.items()):
            if request.call and not request.call.wanted:
                del self._requests[receipt]
                request.group.actor.cancel.remote(request.ticket)

    def close(self) -> None:
        try:
            self._blocks.close()
        finally:
            super().close()

    def _serve(self, call: Call, holders: frozenset[_Group] = frozenset()) -> bool:
        """Send a call to the actor that it is meant for, or else to the least loaded one."""
        merging = call.handle.kind is Kind.MERGE
        (played,) = call.inputs() if merging else (call,)
        block: Block = played.handle.work.items[played.position]
        group = meant = self._groups.get(block.workers)
        if not group or not group.ready or group in holders:
            busy = [request.group for request in self._requests.values()]
            able = [each for each in self._groups.values() if each.ready and each not in holders]
            group = max(able, key=lambda each: each.ready / busy.count(each), default=None)
        if not group:
            return False
        work, span, ticket = block.work, block.positions, next(self._tickets)
        actor, received = group.actor, group.received
        inputs = [source.result.reference for source in call.inputs() if source.result]
        if len(inputs) < len(call.inputs()):
            self.scheduler.offer(call)  # It waits until they have been played again.
            return True
        with memory.reporting_shortage(f"Sending {work.label}"):
            if merging:
                sent = actor.add.remote(received, *inputs)
            else:
                items, total = work.items[span.start : span.stop], len(work.items)
                sticky = work.sticky and group is meant and not inputs
                part = replace(work, shared=call.handle.shared, items=items, sticky=sticky, rows=0)
                sent = actor.play.remote(received, ticket, part, span.start, total, *inputs)
        self._requests[sent[0]] = _BlockRequest(group, received, call, ticket, sent[1])
        return True

    def _serve_the_unserved(self) -> None:
        """An actor keeps a block that another takes, so its shards' failures go on counting."""
        stuck = [r.call for r in self._requests.values() if r.call and not r.group.ready]
        calls, self._blocks.unserved = sorted({*self._blocks.unserved, *stuck}), []
        for call in calls:
            holders = frozenset(r.group for r in self._requests.values() if r.call == call)
            served = not call.wanted or any(group.ready for group in holders)
            if not (served or self._serve(call, holders) or holders):
                self._blocks.unserved.append(call)

    def _receipts(self) -> list[Any]:
        return [*self._requests, *super()._receipts()]

    def _receive(self, receipt: Any) -> None:
        if not (request := self._requests.get(receipt)):
            super()._receive(receipt)
            return
        group, call = request.group, request.call
        try:
            report: BlockReport = ray.get(receipt)
        except RayError as error:
            self._on_block_error(receipt, error)
            return
        group.since = monotonic()
        self._record(group, report, request.received)
        del self._requests[receipt]
        if report.failure:
            self._blocks.unserved += [call] if call else []
            self._blocks.stop(group, gracefully=True)
            cause = str(report.failure).splitlines()[0].rstrip(":.")
            self._blocks.go_on_without(group, f"has given up ({cause})", report.failure)
            self._serve_the_unserved()
        elif not call:
            self._update(group, report.answer)
        else:
            call.handle.costs += report.costs[: CALLS - len(call.handle.costs)]
            failed = isinstance(report.answer, Exception)
            outcome = report.answer if failed else Result(request.value, report.answer, group.node)
            self.scheduler.settle(call, outcome)
            self.withdraw()

    def _record(self, group: _Group, report: BlockReport, received: int) -> None:
        self.peak_bytes = max(self.peak_bytes, report.peak_bytes)
        for who, seconds in report.cpu_s.items():
            self.cpu_s[who] += seconds - group.cpu_s.get(who, 0)
        count_steps(max(0, report.steps - group.steps))
        group.cpu_s, group.steps = report.cpu_s, max(group.steps, report.steps)
        for event in report.events[group.received - received :]:
            group.received += 1
            if not isinstance(event, Arrival):
                logger.log(event.level, event.text, extra={"fault": event.fault})
            elif self._config.on_worker:
                self._config.on_worker(*event)

    def _update(self, group: _Group, status: GroupStatus) -> None:
        changed, group.status, group.pid = status != group.status, status, status.pid
        self._blocks.ask_for_status(group)
        if status.ready:
            self._blocks.failed_starts[group.key].clear()
        if changed:
            self.actors.announce(f"Workers from {group.key[0]} to {group.key[-1]}", self.ready)
            self._serve_the_unserved()
        if all(each.status and each.status.unplaced for each in self._groups.values()):
            raise RunError(status.unplaced)

    def _on_block_error(self, receipt: Any, error: RayError) -> None:
        group, _, call, *_ = self._requests[receipt]
        if call and (lost := lost_input(call, error)):
            del self._requests[receipt]
            self._restore_inputs(call, lost)
        elif isinstance(error, RuntimeEnvSetupError):
            self._blocks.start_elsewhere(group, str(error))
        else:
            self._replace_group(group, fault_of(error, group.node))

    def _replace_group(self, group: _Group, fault: Fault) -> None:
        """Replace an actor, whose workers have ended with it."""
        for receipt in self._blocks.owed_by(group):
            if (call := self._requests[receipt].call) and call.wanted:
                self._count_failure(call, group.node, fault)
        self._blocks.stop(group, gracefully=fault.reported)
        if fault in (SILENT, FROZEN):  # Ray would let its workers keep their places.
            self._blocks.kill(group.processes)
        if (was_ready := group.ready) and not fault.silent:
            logger.warning(f"{group.name} {fault.what}. Replacing it and them.", extra=FAULT)
        if was_ready or self._blocks.may_start_again(group, fault):
            self._blocks.start(group.key)
        self._serve_the_unserved()

    def _processes(self) -> frozenset[Process]:
        return super()._processes().union(*(group.processes for group in self._groups.values()))

    def _watch(self) -> None:
        super()._watch()
        self._blocks.reap()
        limit, now = max(self._config.runtime.shard_timeout_s, MIN_START_TIMEOUT_S), monotonic()
        silence = self.watchdog.silence
        self._blocks.silent = silence.nodes
        for group in list(self._groups.values()):
            if group.node in silence.nodes:
                self._replace_group(group, SILENT)
            elif (group.node, group.pid) in silence.frozen:
                self._replace_group(group, FROZEN)
            elif group.silence != silence:
                group.silence = silence
                group.actor.notice.remote(next(self._tickets), silence)
            # The driver itself may have been busy, or suspended, while an answer waited.
            elif now - group.since > limit and not _any_ready(self._blocks.owed_by(group)):
                cause = f"{group.name} gave no answer in {limit:g} s."
                self._replace_group(group, Fault(f"timed out after {limit:g} s", cause))
        if silence.nodes:
            self._recall_the_waiting()

    def _recall_the_waiting(self) -> None:
        """Take back the requests whose inputs may never arrive from a silent node."""
        for receipt, (group, _, call, ticket, _) in list(self._requests.items()):
            inputs = call.inputs() if call else []
            self.play_unreachable(inputs)
            if call and not all(source.result for source in inputs):
                del self._requests[receipt]
                group.actor.cancel.remote(ticket)
                self._offer_again([call])


def _any_ready(receipts: list[Any]) -> bool:
    return bool(ray.wait(receipts, timeout=0)[0])

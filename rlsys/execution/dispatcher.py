"""The driver's loop: it sends the scheduler's calls to actors, and recovers from their faults."""

import logging
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from time import monotonic
from typing import Any

import ray
from ray.exceptions import ObjectLostError, RayError, RayTaskError, RuntimeEnvSetupError

from rlsys.core.errors import LearnerLostError, RunError
from rlsys.envs.counting import count_steps
from rlsys.execution import memory, placement
from rlsys.execution.actor_group import ActorGroup, GroupMember, Phase
from rlsys.execution.calls import Call, Kind, Result
from rlsys.execution.config import PoolConfig
from rlsys.execution.fetching import Far, far_from
from rlsys.execution.host import Receipt
from rlsys.execution.piece_count import CALLS
from rlsys.execution.pieces import Join, Pieces
from rlsys.execution.schedule import Scheduler
from rlsys.execution.supervisor import FAULT, FROZEN, SILENT, Fault
from rlsys.execution.watchdog import Process, Watchdog

logger = logging.getLogger("rlsys")

TICK_S = 0.1
# A shard straggles once it has taken this many times the median, and at least this long.
_STRAGGLING, _STRAGGLING_S = 3.0, 1.0


class Dispatcher:
    """Args: `numbers` are those of its workers, if it has only some of the pool's."""

    def __init__(self, config: PoolConfig, numbers: range | None = None) -> None:
        self._config = config
        self.scheduler = Scheduler(config.runtime.learner_processes)
        self.actors = ActorGroup(config, numbers)
        self.peak_bytes = 0
        self.cpu_s: dict[str, float] = defaultdict(float)
        self._idle: dict[int, GroupMember] = {}
        self._checked_at = monotonic()
        self.watchdog = Watchdog()
        if not numbers:  # The driver watches the workers of blocks too, and tells their actors.
            self.watchdog.start()

    @property
    def ready(self) -> int:
        return self.scheduler.workers

    @property
    def started(self) -> int:
        return self.actors.workers

    def pump(self, timeout_s: float = TICK_S) -> None:
        """Wait a moment for answers, and act on them."""
        self.dispatch()
        for receipt in self._wait(self._receipts(), timeout_s):
            self._receive(receipt)
            self.dispatch()
        if monotonic() - self._checked_at >= TICK_S:
            self._watch()

    def dispatch(self) -> None:
        scheduler = self.scheduler
        while scheduler.woken or (scheduler.common and self._idle):
            number = scheduler.woken.pop() if scheduler.woken else next(iter(self._idle))
            member = self.actors.members.get(number)
            if member and member.phase is Phase.READY:
                self._feed(member)

    def play_again(self, calls: Sequence[Call], error: ObjectLostError) -> None:
        """Find which of the calls' results the error is about, and make those calls again."""
        held = [call for call in calls if call.result]
        lost = [call for call in held if _is_lost(call, error)]
        if not lost and len(held) == len(calls):
            lost = held
        self._play_again(lost)

    def play_unreachable(self, calls: Sequence[Call]) -> bool:
        """Make the calls again whose results lie on a silent node. Return whether there are any."""
        silent = self.watchdog.silence.nodes
        there = {call: call.result for call in calls if call.result and call.result.node in silent}
        stored = far_from("", there.values())
        lost = [call for call, result in there.items() if result.reference in stored]
        self._play_again(lost)
        return bool(lost)

    def close(self) -> None:
        try:
            self.watchdog.close()
        finally:
            self.actors.close()

    def _play_again(self, lost: Sequence[Call]) -> None:
        if lost:
            which = f"The result of {lost[0]} was"
            if len(lost) > 1:
                which = f"The results of {lost[0]} and {len(lost) - 1} more were"
            logger.warning(f"{which} lost. Playing that again.", extra=FAULT)
        for call in lost:
            handle, position = call.handle, call.position
            handle.results.pop(position, None)
            handle.losses[position] += 1
            if handle.losses[position] > self._config.runtime.max_attempts:
                handle.errors[position] = RunError(
                    f"The result of {call} was lost {handle.losses[position]} times before it "
                    "could be read. Nodes are failing, or cannot reach each other's object stores. "
                    "Check the cluster, or raise runtime.max_attempts."
                )
        self.scheduler.want(lost)

    def _receipts(self) -> list[Any]:
        return list(self.actors.awaited)

    def _wait(self, receipts: list[Any], timeout_s: float) -> list[Any]:
        ready, rest = ray.wait(receipts, timeout=timeout_s)
        if ready and len(rest) > 3:
            ready += ray.wait(rest, num_returns=len(rest), timeout=0)[0]
        return ready

    def _receive(self, receipt: Any) -> None:
        if member := self.actors.awaited.get(receipt):
            self._on_answer(member)

    def _feed(self, member: GroupMember) -> None:
        if not member.requests:
            if call := self.scheduler.take(member.key):
                self._send(member, call)
            elif not member.is_learner:
                self._idle[member.key] = member
        # One more sticky call waits at the actor, so that it never waits for the driver.
        running = member.call
        if running and len(member.requests) == 1 and running.handle.work.sticky:
            troubled = running.position in running.handle.failures or member.growth.is_leak
            if not (troubled or member.proceeding) and (
                call := self.scheduler.take(member.key, ahead=True)
            ):
                self._send(member, call)

    def _send(self, member: GroupMember, call: Call) -> None:
        handle, work = call.handle, call.handle.work
        self._idle.pop(member.key, None)
        arguments = [] if handle.kind is Kind.MERGE else [work.items[call.position]]
        if handle.kind is Kind.JOIN:
            arguments = [Join(*arguments)]
        if handle.sources:
            arguments += _references(call, member.node)
        method = member.actor.learn if handle.kind is Kind.LEARN else member.actor.call
        with memory.reporting_shortage(f"Sending {work.label}"):
            self.actors.expect(member, call, method.remote(work.method, handle.shared, *arguments))

    def _on_answer(self, member: GroupMember) -> None:
        call = member.call
        try:
            receipt: Receipt = ray.get(member.requests[0].receipt)
        except RayError as error:
            self._on_error(member, error)
            return
        count_steps(receipt.steps)
        if receipt.shortage:
            self._fail(member, Fault("ran out of memory", receipt.shortage, reported=True))
        elif receipt.trace or (receipt.fatal and not call):
            cause = receipt.trace or str(receipt.fatal)
            raised = receipt.raised or cause.splitlines()[-1]
            self._fail(member, Fault(f"raised {raised}", cause, reported=True))
        elif not call:
            self.actors.answered(member)
            self.actors.advance(member, receipt.note, self.scheduler.workers)
            if member.phase is Phase.READY and not member.is_learner:
                self.scheduler.join(member.key)
        elif not receipt.fetched:
            self.actors.answered(member)
            self.play_unreachable(call.inputs())
            self._offer_again([call])
        elif not receipt.done:
            self._offer_again(self.actors.withdraw(member)[1:])
            member.proceeding = True
            self.actors.expect(member, call, member.actor.proceed.remote())
        else:
            self._finish(member, call, receipt)
        self.scheduler.woken.add(member.key)

    def _finish(self, member: GroupMember, call: Call, receipt: Receipt) -> None:
        work = call.handle.work
        call.handle.durations.append(monotonic() - member.since)
        member.proceeding = False
        value = self.actors.answered(member).value
        self.scheduler.settle(call, receipt.fatal or Result(value, receipt.note, member.node))
        if receipt.fatal:
            self._release_ranks(call)
            return
        # A piece may have no rows, which does not show that the shard cannot be divided.
        if len(call.handle.costs) < CALLS and (receipt.cost or not isinstance(work.items, Pieces)):
            call.handle.costs.append(receipt.cost and (receipt.cost, receipt.steps))
        who = "learner" if member.is_learner else "workers"
        self.cpu_s[who] += receipt.cpu_s - member.cpu_s
        member.cpu_s = receipt.cpu_s
        if not member.is_learner:
            self.peak_bytes = max(self.peak_bytes, receipt.peak_bytes)
        kind = work.method, call.position if work.sticky else None
        member.growth.record(receipt.held_bytes, kind, work.stateful)
        if member.growth.is_leak and not member.requests:
            first, last = (member.growth.levels[end] / 2**20 for end in (0, -1))
            news = f"{member.name} keeps growing in memory, from {first:,.0f} to {last:,.0f} MiB."
            logger.warning(f"{news} Replacing it.", extra=FAULT)
            self._replace(member, gracefully=True)

    def _on_error(self, member: GroupMember, error: RayError) -> None:
        call = member.call
        if isinstance(_cause(error), RuntimeEnvSetupError) and not call:
            self.actors.start_elsewhere(member, str(error))
        elif call and (lost := lost_input(call, error)):
            self.actors.answered(member)
            self.scheduler.woken.add(member.key)
            self._restore_inputs(call, lost)
        else:
            self._fail(member, fault_of(error, member.node))

    def _restore_inputs(self, call: Call, error: ObjectLostError) -> None:
        if call.wanted:
            self.play_again(call.inputs(), error)
            self._offer_again([call])

    def _fail(self, member: GroupMember, fault: Fault) -> None:
        call, answers = member.call, fault not in (SILENT, FROZEN)
        if not call and member.phase is Phase.READY:
            if not fault.silent:
                logger.warning(f"{member.name} {fault.what}. Replacing it.", extra=FAULT)
            self._replace(member, gracefully=False)
            return
        if not call:
            self.actors.stop(member, gracefully=answers)
            # The learner waits until it is needed, so that workers report a fault that all share.
            if self.actors.may_start_again(member, fault) and not member.is_learner:
                self.actors.start(member.key)
            return
        again = not call.wanted or self._count_failure(call, member.node, fault)
        if member.is_learner:
            news = f"The {member.role} failed on {call}: it {fault.what}. Restarting it."
        else:
            news = f"{member.name} {fault.what} on {call}. Replacing it."
        if (again or call.result) and not fault.silent:
            logger.warning(news, extra=FAULT)
        # A worker that may still be writing must be gone before another starts on its files.
        gracefully = fault.reported or (answers and not call.handle.work.writes)
        self._replace(member, gracefully=gracefully)
        self._release_ranks(call)

    def _release_ranks(self, failed: Call) -> None:
        """The learner's other processes may wait for the failed one for ever, so replace them."""
        if failed.handle.kind is Kind.LEARN and failed.handle.errors:
            self.scheduler.cancel(failed.handle)
            for member in self.actors.learners:
                if member.call and member.call.handle is failed.handle:
                    self._replace(member, gracefully=False)

    def _count_failure(self, call: Call, node: str, fault: Fault) -> bool:
        """Count a failure against a call. Return whether it gets another try."""
        handle, limit = call.handle, self._config.runtime.max_attempts
        if handle.work.stateful:  # Only the caller can restore the state, and it counts the tries.
            self.scheduler.settle(call, LearnerLostError(fault.cause))
            return True
        if fault.silent:
            return True
        # Silence may be the loss of its node, or of one that it was fetching from.
        suspects = set()
        if not fault.reported:
            sources = {source.result.node for source in call.inputs() if source.result}
            suspects = {node, *(sources and sources & placement.live_nodes().keys())}
        failures = handle.failures.setdefault(call.position, [])
        failures.append(suspects)
        if not placement.exhausted(failures, limit):
            return True
        if handle.work.on_failure:
            self.scheduler.settle(call, Result(ray.put(handle.work.on_failure(fault.cause))))
            return False
        what = f"Playing {call} failed {limit} times"
        if handle.kind is Kind.LEARN:
            what = f"The learner failed {limit} times on {call}"
        self.scheduler.settle(
            call, RunError(self._config.failure(f"{what}, last with", fault.cause))
        )
        return False

    def _replace(self, member: GroupMember, *, gracefully: bool) -> None:
        calls = self.actors.withdraw(member)
        self.actors.restart(member, gracefully=gracefully)
        if not member.is_learner:
            self._idle.pop(member.key, None)
            self.scheduler.leave(member.key)
        self._offer_again(calls)

    def _offer_again(self, calls: Sequence[Call]) -> None:
        for call in calls:
            if call.wanted and not any(m.call == call for m in self.actors.awaited.values()):
                self.scheduler.offer(call)

    def _watch(self) -> None:
        """Enforce the time limits, and set idle workers on shards that straggle."""
        self._checked_at = now = monotonic()
        self._replace_the_silent()
        for member in list(self.actors.awaited.values()):
            if member.requests and (limit := self.actors.overdue(member, now)):
                cause = f"{member.name} gave no answer in {limit:g} s. If it is slow and not "
                cause += "stuck, raise runtime.shard_timeout_s."
                self._fail(member, Fault(f"timed out after {limit:g} s", cause))
        self.dispatch()
        self.actors.reap()
        self.actors.require_placement(now)
        if self._idle:
            self._copy_stragglers(now)

    def _processes(self) -> frozenset[Process]:
        return self.actors.processes

    def _replace_the_silent(self) -> None:
        self.watchdog.processes = self._processes()
        nodes, frozen = self.watchdog.silence
        self.actors.keep_off(nodes)
        for member in list(self.actors.members.values()):
            member.cut_off |= member.node in nodes
            if not (member.cut_off or frozen) or self.actors.members.get(member.key) is not member:
                continue
            # A worker that writes files keeps its call until it can be killed, or Ray gives it up.
            if member.node in nodes and member.call and member.call.handle.work.writes:
                continue
            if member.cut_off or (member.node, member.pid) in frozen:
                self.actors.kill([] if member.cut_off else [(member.node, member.pid)])
                self._fail(member, SILENT if member.cut_off else FROZEN)

    def _copy_stragglers(self, now: float) -> None:
        running = [(m.since, m.call) for m in self.actors.awaited.values() if m.call]
        copies = Counter(call for _, call in running)
        for since, call in sorted(running):
            handle, work = call.handle, call.handle.work
            if not self._idle or now - since < _STRAGGLING_S:
                return
            if work.writes or work.sticky or not handle.durations or handle.kind is Kind.LEARN:
                continue
            if isinstance(work.items, Pieces):  # A long episode would take a copy as long.
                continue
            slow = now - since > _STRAGGLING * statistics.median(handle.durations)
            if slow and call.wanted and copies[call] == 1 and all(s.result for s in call.inputs()):
                self._send(next(iter(self._idle.values())), call)


def fault_of(error: RayError, node: str) -> Fault:
    """Say what Ray's error means for an actor on that node."""
    if cause := memory.shortage(error):
        return Fault("ran out of memory", cause, isinstance(error, RayTaskError))
    if isinstance(error, RayTaskError):
        return Fault(f"raised {error.cause!r}", str(error), reported=True)
    if node and node not in placement.live_nodes():
        return Fault("lost its node", str(error))
    guess = "Unless it crashed, the system may have killed it for lack of memory."
    return Fault("died", f"{error}\n{guess} {memory.REMEDY}")


def lost_input(call: Call, error: RayError) -> ObjectLostError | None:
    cause = _cause(error)
    return cause if isinstance(cause, ObjectLostError) and call.handle.sources else None


def _references(call: Call, node: str) -> list[Any]:
    """Return a call's inputs as they are sent to an actor on that node."""
    results = [source.result for source in call.inputs() if source.result]
    far = far_from(node, results)
    return [Far(each.reference) if each.reference in far else each.reference for each in results]


def _cause(error: RayError) -> BaseException:
    return error.cause if isinstance(error, RayTaskError) else error


def _is_lost(call: Call, error: ObjectLostError) -> bool:
    """The error names only the first. The driver owns the others, and knows without fetching."""
    assert call.result
    reference = call.result.reference
    try:
        ray.get(ray.wait([reference], timeout=0)[0])
    except ObjectLostError:
        return True
    return reference.hex() in str(error)

"""The driver's loop in a large run: it gives blocks to their actors, and replaces those."""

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
from rlsys.execution.actor_group import FAULT, MIN_START_TIMEOUT_S, Fault, setup_failure
from rlsys.execution.block_actor import HEARTBEAT_S, Arrival, BlockActor, Report, Standing
from rlsys.execution.calls import Call, Kind, Result
from rlsys.execution.config import PoolConfig
from rlsys.execution.dispatcher import Dispatcher, fault_of, lost_input
from rlsys.execution.host import start_actor
from rlsys.execution.pool import Work

logger = logging.getLogger("rlsys")

#: The schedule sees all the blocks' actors as one worker, who takes every call.
_ALL = 1
#: An actor that has been silent for so long gets no more blocks, and others take its own.
_SILENT_S = 3 * HEARTBEAT_S
_CLOSE_S = 10.0


class Block(NamedTuple):
    """Neighbouring items of some work, and the workers that they are meant for."""

    work: Work
    positions: range
    workers: range

    def __str__(self) -> str:
        return f"shards {self.positions[0]} to {self.positions[-1]}"


class _Request(NamedTuple):
    """An unanswered request to an actor. That for its standing has no call."""

    team: "_Team"
    heard: int
    call: Call | None = None
    ticket: int = 0
    value: Any = None


@dataclass(eq=False)
class _Team:
    """A block's actor with its workers."""

    workers: range
    actor: Any
    name: str
    node: str
    false_starts: list[set[str]]
    #: None until it has started.
    standing: Standing | None = None
    heard: int = 0
    since: float = field(default_factory=monotonic)
    silent: bool = False
    steps: int = 0
    cpu_s: dict[str, float] = field(default_factory=dict)

    @property
    def ready(self) -> int:
        return self.standing.ready if self.standing and not self.silent else 0


class BlockDispatcher(Dispatcher):
    """Its own staff is only the learner. `teams` has the numbers of each actor's workers."""

    def __init__(self, crew: PoolConfig, teams: list[range]) -> None:
        super().__init__(crew, range(0))
        self.schedule.join(_ALL)
        self._teams: dict[range, _Team] = {}
        self._requests: dict[Any, _Request] = {}
        #: The calls that no actor with a ready worker has.
        self._unserved: list[Call] = []
        self._leavers: dict[Any, Any] = {}
        self._tickets = count(1)
        self._shunned: set[str] = set()
        for workers in teams:
            self._hire(workers, [])

    @property
    def ready(self) -> int:
        return sum(team.ready for team in self._teams.values())

    @property
    def hired(self) -> int:
        return sum(t.standing.hired if t.standing else len(t.workers) for t in self._teams.values())

    def capacities(self) -> dict[range, int]:
        """Return how many workers each actor has ready or, while none has any, is to have."""
        teams = sorted(self._teams.values(), key=lambda team: team.workers.start)
        ready = {team.workers: team.ready for team in teams if team.ready}
        return ready or {team.workers: len(team.workers) for team in teams}

    def dispatch(self) -> None:
        super().dispatch()
        while call := self.schedule.take(_ALL):
            if not self._serve(call):
                self._unserved.append(call)

    def withdraw(self) -> None:
        """Take back the blocks that are not wanted any more."""
        for receipt, request in list(self._requests.items()):
            if request.call and not request.call.wanted:
                del self._requests[receipt]
                request.team.actor.cancel.remote(request.ticket)

    def close(self) -> None:
        for team in list(self._teams.values()):
            self._dismiss(team, gently=team.standing is not None and not team.silent)
        try:
            super().close()
            ray.wait(list(self._leavers), num_returns=len(self._leavers), timeout=_CLOSE_S)
        finally:
            for actor in self._leavers.values():
                ray.kill(actor)

    def _hire(self, workers: range, false_starts: list[set[str]]) -> None:
        crew, name = self._crew, f"The actor of workers {workers[0]} to {workers[-1]}"
        taken = [team.node for team in self._teams.values()]
        node, options = placement.for_block(crew, self._shunned, taken)
        # The check stays here, and the actor only needs to know whether there is one.
        theirs = replace(crew, factory=self.staff.factory, learner=False, learner_gpus=0)
        theirs = replace(theirs, on_worker=crew.on_worker and Arrival)  # type: ignore[arg-type]
        actor = start_actor(BlockActor, name, theirs, workers, **options)
        self._teams[workers] = team = _Team(workers, actor, name, node, false_starts)
        self._ask_for_news(team)

    def _ask_for_news(self, team: _Team) -> None:
        receipt = team.actor.watch.remote(team.heard, team.standing)
        self._requests[receipt] = _Request(team, team.heard)

    def _serve(self, call: Call, holders: frozenset[_Team] = frozenset()) -> bool:
        """Send a call to the actor that it is meant for, or else to the one with most to spare."""
        merging = call.batch.kind is Kind.MERGE
        (played,) = call.inputs() if merging else (call,)
        block: Block = played.batch.work.items[played.position]
        team = meant = self._teams.get(block.workers)
        if not team or not team.ready or team in holders:
            busy = [request.team for request in self._requests.values()]
            able = [team for team in self._teams.values() if team.ready and team not in holders]
            team = max(able, key=lambda team: team.ready / busy.count(team), default=None)
        if not team:
            return False
        work, span, ticket = block.work, block.positions, next(self._tickets)
        with memory.reporting_shortage(f"Sending {work.label}"):
            if not merging:
                items, sticky = work.items[span.start : span.stop], work.sticky and team is meant
                part = replace(work, shared=call.batch.shared, items=items, sticky=sticky)
                sent = team.actor.play.remote(team.heard, ticket, part, span.start, len(work.items))
            elif played.result:
                sent = team.actor.add.remote(team.heard, played.result.reference)
            else:
                self.schedule.offer(call)  # It waits until its block has been played again.
                return True
        self._requests[sent[0]] = _Request(team, team.heard, call, ticket, sent[1])
        return True

    def _serve_the_unserved(self) -> None:
        """An actor keeps a block that another takes, so its shards' failures go on counting."""
        stuck = [r.call for r in self._requests.values() if r.call and not r.team.ready]
        calls, self._unserved = sorted({*self._unserved, *stuck}), []
        for call in calls:
            holders = frozenset(r.team for r in self._requests.values() if r.call == call)
            served = not call.wanted or any(team.ready for team in holders)
            if not (served or self._serve(call, holders) or holders):
                self._unserved.append(call)

    def _receipts(self) -> list[Any]:
        return [*self._requests, *super()._receipts()]

    def _heed(self, receipt: Any) -> None:
        if not (request := self._requests.get(receipt)):
            super()._heed(receipt)
            return
        team, call = request.team, request.call
        try:
            report: Report = ray.get(receipt)
        except RayError as error:
            self._hear_of_trouble(receipt, error)
            return
        team.since = monotonic()
        self._take_in(team, report, request.heard)
        if report.failure:
            self._give_up(team, report.failure)
            return
        del self._requests[receipt]
        if not call:
            self._update(team, report.answer)
            return
        failed = isinstance(report.answer, Exception)
        outcome = report.answer if failed else Result(request.value, report.answer, team.node)
        self.schedule.settle(call, outcome)
        self.withdraw()

    def _take_in(self, team: _Team, report: Report, heard: int) -> None:
        self.peak_bytes = max(self.peak_bytes, report.peak_bytes)
        for who, seconds in report.cpu_s.items():
            self.cpu_s[who] += seconds - team.cpu_s.get(who, 0)
        count_steps(max(0, report.steps - team.steps))
        team.cpu_s, team.steps = report.cpu_s, max(team.steps, report.steps)
        for event in report.events[team.heard - heard :]:
            team.heard += 1
            if not isinstance(event, Arrival):
                logger.log(event.level, event.text, extra={"fault": event.fault})
            elif self._crew.on_worker:
                self._crew.on_worker(*event)

    def _update(self, team: _Team, standing: Standing) -> None:
        changed = team.silent or standing != team.standing
        team.standing, team.silent = standing, False
        self._ask_for_news(team)
        if standing.ready:
            team.false_starts.clear()
        if changed:
            self.staff.announce(f"Workers from {team.workers[0]} to {team.workers[-1]}", self.ready)
            self._serve_the_unserved()
        if all(each.standing and each.standing.stranded for each in self._teams.values()):
            raise RunError(standing.stranded)

    def _hear_of_trouble(self, receipt: Any, error: RayError) -> None:
        team, _, call, *_ = self._requests[receipt]
        if call and (lost := lost_input(call, error)):
            del self._requests[receipt]
            self._restore_inputs(call, lost)
        elif isinstance(error, RuntimeEnvSetupError):
            self._shunned.add(team.node)
            if placement.live_nodes().keys() <= self._shunned:
                raise RunError(setup_failure(str(error)))
            self._dismiss(team, gently=False)
            self._hire(team.workers, team.false_starts)
        else:
            self._lose(team, fault_of(error, team.node))

    def _lose(self, team: _Team, fault: Fault) -> None:
        """Replace an actor, whose workers have ended with it."""
        for call in self._dismiss(team, gently=fault.reported):
            self._blame(call, team.node, fault)
        if not (team.standing and team.standing.ready):
            team.false_starts.append(set() if fault.reported else {team.node})
        limit = self._crew.config.max_attempts
        if placement.exhausted(team.false_starts, limit):
            what = f"No block's actor could start in {limit} tries"
            self._go_on_without(team, RunError(self._crew.failure(what, fault.cause)))
        else:
            logger.warning(f"{team.name} {fault.what}. Replacing it and them.", extra=FAULT)
            self._hire(team.workers, team.false_starts)
        self._serve_the_unserved()

    def _give_up(self, team: _Team, failure: Exception) -> None:
        self._dismiss(team, gently=True)
        self._go_on_without(team, failure)
        self._serve_the_unserved()

    def _go_on_without(self, team: _Team, failure: Exception) -> None:
        if not self._teams:
            raise failure
        cause = str(failure).splitlines()[0].rstrip(":.")
        logger.warning(f"{team.name} has given up ({cause}). Going on without it.", extra=FAULT)

    def _dismiss(self, team: _Team, *, gently: bool) -> list[Call]:
        """End an actor, and return the calls that it had, which are now for the others."""
        del self._teams[team.workers]
        calls = [call for each in self._owed_by(team) if (call := self._requests.pop(each).call)]
        self._unserved += calls
        if gently:
            self._leavers[team.actor.close.remote()] = team.actor
        else:
            ray.kill(team.actor)
        return [call for call in calls if call.wanted]

    def _owed_by(self, team: _Team) -> list[Any]:
        return [receipt for receipt, request in self._requests.items() if request.team is team]

    def _watch(self) -> None:
        super()._watch()
        limit, now = max(self._crew.config.shard_timeout_s, MIN_START_TIMEOUT_S), monotonic()
        for team in [team for team in self._teams.values() if now - team.since > _SILENT_S]:
            # The driver itself may have been busy, or suspended, while an answer waited.
            if ray.wait(self._owed_by(team), timeout=0)[0]:
                continue
            if now - team.since > limit:
                cause = f"{team.name} gave no answer in {limit:g} s."
                self._lose(team, Fault(f"timed out after {limit:g} s", cause))
            elif not team.silent:
                team.silent = True
                self._serve_the_unserved()

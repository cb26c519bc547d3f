"""The actors of a pool: starting them, hearing from them, and ending them."""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from time import monotonic
from typing import Any, NamedTuple

import ray

from rlsys.core.errors import RunError
from rlsys.execution import placement
from rlsys.execution.calls import Call
from rlsys.execution.config import PoolConfig
from rlsys.execution.host import LearnerActor, RolloutActor, start_actor
from rlsys.execution.memory import Growth
from rlsys.execution.schedule import LEARNER
from rlsys.execution.shutdown import Shutdowns

logger = logging.getLogger("rlsys")

FAULT = {"fault": True}
#: Importing libraries on a cold machine can take longer than a short limit for shards allows.
MIN_START_TIMEOUT_S = 120.0


class Phase(Enum):
    PLACING = auto()
    BUILDING = auto()
    PROBING = auto()
    READY = auto()


class Flight(NamedTuple):
    """A request to an actor that has not been answered. The steps of starting have no call."""

    call: Call | None
    receipt: Any
    value: Any


class Fault(NamedTuple):
    #: For the log, such as "died".
    what: str
    #: For the error, should it come to that.
    cause: str
    #: Whether the actor told us itself, so that it and its node are alive.
    reported: bool = False


@dataclass(eq=False)
class Member:
    number: int
    actor: Any
    name: str
    #: The failures in a row of its predecessors while starting, as `placement.exhausted` has them.
    false_starts: list[set[str]]
    #: The nodes that it was kept off.
    shunned: frozenset[str]
    phase: Phase = Phase.PLACING
    node: str = ""
    pid: int = 0
    platform: dict[str, str] = field(default_factory=dict)
    #: The first is running, since `since`.
    flights: deque[Flight] = field(default_factory=deque)
    since: float = 0.0
    #: Whether what is running is a generator that has yielded.
    proceeding: bool = False
    cpu_s: float = 0.0
    growth: Growth = field(default_factory=Growth)
    #: The methods and sticky positions that it has had, each of which may fill a cache.
    known: set[tuple[str, int | None]] = field(default_factory=set)

    @property
    def call(self) -> Call | None:
        return self.flights[0].call if self.flights else None


def setup_failure(cause: str) -> str:
    return f"Cannot set up the job on a node. Check runtime.pip.\n{cause}"


class ActorGroup:
    """Args: `numbers` are those of a block's workers, and empty for the driver of such blocks."""

    def __init__(self, crew: PoolConfig, numbers: range | None = None) -> None:
        self._crew, self._whole = crew, numbers is None
        self.members: dict[int, Member] = {}
        #: Who owes each receipt that is next to come.
        self.awaited: dict[Any, Member] = {}
        stored = isinstance(crew.factory, ray.ObjectRef)
        self.factory: Any = crew.factory if stored else ray.put(crew.factory)
        #: Why no worker has had a place for too long. It ends the run once no block has any.
        self.stranded: str | None = None
        self._farewells = Shutdowns()
        self._learner_false_starts: list[set[str]] = []
        self._shunned: frozenset[str] = frozenset()
        self._setup_failure = ""
        self._announced = crew.workers
        self._placed_at = monotonic()
        placement.require_learner_gpus(crew)
        if (
            crew.on_cluster
            and not numbers
            and (fit := placement.workers_that_fit(crew)) < crew.workers
        ):
            self._announced = fit
            logger.warning(
                f"{placement.describe_shortage(crew)}. Starting with the {fit} that fit, and "
                "taking on more as the cluster grows."
            )
        # Actors that find no room stay pending, which is what tells an autoscaler to add nodes.
        for number in range(1, crew.workers + 1) if numbers is None else numbers:
            self.hire(number, [])
        if crew.learner:
            self.need_learner()

    @property
    def workers(self) -> int:
        """How many there are, ready or not."""
        return len(self.members) - (LEARNER in self.members)

    def need_learner(self) -> None:
        if LEARNER not in self.members:
            self.hire(LEARNER, self._learner_false_starts)

    def hire(self, number: int, false_starts: list[set[str]]) -> None:
        if number == LEARNER:
            name = "The learner"
            actor = start_actor(LearnerActor, **placement.for_learner(self._crew, self._shunned))
        else:
            name = f"Worker {number}"
            actor = start_actor(RolloutActor, **placement.for_worker(self._crew, self._shunned))
        self.members[number] = member = Member(number, actor, name, false_starts, self._shunned)
        self.expect(member, None, actor.locate.remote())

    def expect(self, member: Member, call: Call | None, references: Sequence[Any]) -> None:
        member.flights.append(Flight(call, *references))
        if len(member.flights) == 1:
            self._await(member)

    def land(self, member: Member) -> Flight:
        """Take off the request that has been answered."""
        flight = member.flights.popleft()
        del self.awaited[flight.receipt]
        if member.flights:
            self._await(member)
        return flight

    def recall(self, member: Member) -> list[Call]:
        """Stop waiting for anything from it, and return the calls that it had."""
        if member.flights:
            del self.awaited[member.flights[0].receipt]
        calls = [flight.call for flight in member.flights if flight.call]
        member.flights.clear()
        return calls

    def promote(self, member: Member, answer: Any, ready_workers: int) -> None:
        """Take a new actor one step further towards being ready."""
        crew, learner = self._crew, member.number == LEARNER
        if member.phase is Phase.PLACING:
            member.node, address, member.pid = answer
            member.name += f" (process {member.pid} on {address})"
            member.phase = Phase.BUILDING
            self.expect(member, None, member.actor.build.remote(self.factory))
            return
        if member.phase is Phase.BUILDING:
            member.platform, answer = answer, None
            # An environment that fails its probe again is better reported by a real shard.
            hopeful = len(member.false_starts) < min(2, crew.config.max_attempts - 1)
            if crew.on_worker and hopeful and not learner:
                member.phase = Phase.PROBING
                self.expect(member, None, member.actor.probe.remote())
                return
        member.phase = Phase.READY
        member.false_starts.clear()
        if crew.on_worker:
            crew.on_worker(member.name, member.platform, answer)
        if self._whole and not learner:
            self.announce(member.name, ready_workers + 1)

    def announce(self, who: str, ready: int) -> None:
        if ready > self._announced:
            self._announced = ready
            logger.info(f"{who} joined: {ready} of {self._crew.workers} are running.")

    def dismiss(self, member: Member, *, gently: bool = True) -> None:
        self.recall(member)
        del self.members[member.number]
        self._placed_at = monotonic()
        if gently and member.phase is not Phase.PLACING:
            self._farewells.begin(member.actor, member.node, member.pid)
        else:
            ray.kill(member.actor)

    def start_again(self, member: Member, fault: Fault) -> None:
        """Replace one that failed while starting, unless too many have in a row."""
        self.dismiss(member)
        limit, learner = self._crew.config.max_attempts, member.number == LEARNER
        member.false_starts.append({member.node} if member.node and not fault.reported else set())
        news = f"{member.name} {fault.what} while starting."
        if not placement.exhausted(member.false_starts, limit):
            logger.warning(f"{news} Replacing it.", extra=FAULT)
            # The learner waits until it is needed, so a fault that all share is told by workers.
            if not learner:
                self.hire(member.number, member.false_starts)
        elif self.workers and not learner:
            logger.warning(f"{news} Going on without it.", extra=FAULT)
        else:
            what = "The learner could not start" if learner else "No worker could start"
            raise RunError(self._crew.failure(f"{what} in {limit} tries", fault.cause))

    def start_elsewhere(self, member: Member, cause: str) -> None:
        """Replace one whose node could not set up the job, and keep off that node."""
        self._setup_failure = setup_failure(cause)
        if member.shunned == self._shunned:
            unfit, others = placement.nodes_without_setup(self._shunned)
            if unfit and not others:
                raise RunError(self._setup_failure)
            for address in unfit.values():
                news = f"The node {address} cannot set up the job. Going on without it."
                logger.warning(news, extra=FAULT)
            self._shunned = self._shunned.union(unfit)
        if member.shunned == self._shunned:
            self.start_again(member, Fault("could not be set up", self._setup_failure))
        else:
            self.dismiss(member)
            self.hire(member.number, member.false_starts)

    def watch(self, now: float) -> None:
        """End those who have closed, and give up if nobody finds a place."""
        self._farewells.advance()
        crew, config = self._crew, self._crew.config
        patience = max(config.shard_timeout_s, MIN_START_TIMEOUT_S)
        workers = (member for member in self.members.values() if member.number != LEARNER)
        if self._farewells or any(worker.phase is not Phase.PLACING for worker in workers):
            self._placed_at, self.stranded = now, None
        elif self.workers and now - self._placed_at > config.placement_timeout_s:
            # Workers may have room, and only be slow to appear, as while pip installs.
            coming = not crew.on_cluster or (bool(config.pip) and self._announced > 0)
            if not self.stranded and (not coming or now - self._placed_at > patience):
                error = self._unplaced("No rollout worker", placement.describe_shortage(crew))
                if self._whole:
                    raise error
                self.stranded = str(error)
        learner = self.members.get(LEARNER)
        if learner and learner.phase is Phase.PLACING:
            waited, gpus = now - learner.since, crew.learner_gpus
            if waited > config.placement_timeout_s and (
                waited > patience or not placement.has_gpus(gpus)
            ):
                raise self._unplaced("No learner", f"It asks for {gpus:g} GPU")

    def close(self) -> None:
        for member in list(self.members.values()):
            self.dismiss(member)
        self._farewells.finish()

    def _await(self, member: Member) -> None:
        member.since = monotonic()
        self.awaited[member.flights[0].receipt] = member

    def _unplaced(self, who: str, shortage: str) -> RunError:
        if self._shunned:
            return RunError(self._setup_failure)
        return RunError(
            f"{who} could be placed in {self._crew.config.placement_timeout_s:g} s. {shortage}. "
            "Add nodes or ask for less, or raise runtime.placement_timeout_s to wait for an "
            "autoscaler."
        )

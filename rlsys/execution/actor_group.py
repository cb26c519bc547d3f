"""The workers and the learner of a pool: the stages of their start, and their open requests."""

import logging
import secrets
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from time import monotonic
from typing import Any, NamedTuple

import ray

from rlsys.core.errors import RunError
from rlsys.execution import key_values, placement
from rlsys.execution.calls import Call
from rlsys.execution.config import PoolConfig
from rlsys.execution.host import LearnerActor, RolloutActor, progress_key, start_actor
from rlsys.execution.memory import Growth
from rlsys.execution.schedule import LEARNER
from rlsys.execution.supervisor import MIN_START_TIMEOUT_S, Supervised, Supervisor

logger = logging.getLogger("rlsys")

#: How often within its time limit a long call is checked for reports of progress.
_LOOKS = 4


class Phase(Enum):
    PLACING = auto()
    BUILDING = auto()
    PROBING = auto()
    READY = auto()


class OpenRequest(NamedTuple):
    """A request that an actor has not answered yet. The stages of its start have no call."""

    call: Call | None
    receipt: Any
    value: Any


@dataclass(eq=False)
class GroupMember(Supervised):
    """A worker, whose key is its number, or one of the learner's processes."""

    phase: Phase = Phase.PLACING
    platform: dict[str, str] = field(default_factory=dict)
    #: The first one is running.
    requests: deque[OpenRequest] = field(default_factory=deque)
    #: Whether the running call is a generator that has yielded.
    proceeding: bool = False
    cpu_s: float = 0.0
    growth: Growth = field(default_factory=Growth)
    #: When the driver last looked whether its running call had reported progress.
    looked_at: float = 0.0
    #: Whether its node has been silent. It is then replaced as soon as that is safe.
    cut_off: bool = False

    @property
    def is_learner(self) -> bool:
        return self.key <= LEARNER

    @property
    def call(self) -> Call | None:
        return self.requests[0].call if self.requests else None


class ActorGroup(Supervisor[GroupMember]):
    """Args: `numbers` are those of a block's workers, and empty for the driver of such blocks."""

    def __init__(self, config: PoolConfig, numbers: range | None = None) -> None:
        super().__init__(config)
        self._whole = numbers is None
        #: The members with a running request, by its receipt.
        self.awaited: dict[Any, GroupMember] = {}
        stored = isinstance(config.factory, ray.ObjectRef)
        self.factory: Any = config.factory if stored else ray.put(config.factory)
        #: The error, if no worker could be placed in time. It ends the run if every block has it.
        self.unplaced: str | None = None
        self._announced, self._placed_at = config.workers, monotonic()
        placement.require_learner_gpus(config)
        if config.on_cluster and not numbers:
            self._announced = min(config.workers, placement.workers_that_fit(config))
        if self._announced < config.workers:
            logger.warning(
                f"{placement.describe_shortage(config)}. Starting with the {self._announced} that "
                "fit, and taking on more as the cluster grows."
            )
        #: Names the learner's present processes, which connect anew when one has been replaced.
        self.generation = ""
        # Actors that find no room stay pending, which is what tells an autoscaler to add nodes.
        for number in range(1, config.workers + 1) if numbers is None else numbers:
            self.start(number)
        if config.learner:
            self.need_learners(config.runtime.learner_processes)

    @property
    def workers(self) -> int:
        """How many workers there are, ready or not."""
        return len(self.members) - len(self.learners)

    @property
    def learners(self) -> list[GroupMember]:
        keys = range(LEARNER, -self._config.runtime.learner_processes, -1)
        return [self.members[key] for key in keys if key in self.members]

    @property
    def processes(self) -> frozenset[tuple[str, int]]:
        return frozenset((each.node, each.pid) for each in self.members.values() if each.pid)

    def need_learners(self, count: int) -> bool:
        """Start the first ranks of the learner, unless they are there. Return if all are ready."""
        for rank in range(count):
            if -rank not in self.members:
                self.start(-rank)
        return all(self.members[-rank].phase is Phase.READY for rank in range(count))

    def keep_off(self, nodes: frozenset[str]) -> None:
        """An actor with no place yet may be bound for a silent node, or kept off a healed one."""
        if nodes != self.silent:
            self.silent = nodes
            for member in [m for m in self.members.values() if m.phase is Phase.PLACING]:
                self.restart(member, gracefully=False)

    def overdue(self, member: GroupMember, now: float) -> float | None:
        """Return the time limit that a member's running request has overrun, if any."""
        limit = self._config.runtime.shard_timeout_s
        if member.phase is Phase.BUILDING:
            limit = max(limit, MIN_START_TIMEOUT_S)
        if member.phase is Phase.PLACING or now - member.since <= limit / _LOOKS:
            return None
        if now - member.looked_at > limit / _LOOKS or now - member.since > limit:
            member.looked_at = now
            if key_values.remove(progress_key(member.node, member.pid)):
                member.since = now
        # The driver itself may have been busy, or suspended, while the answer waited.
        late = now - member.since > limit
        return limit if late and not ray.wait([member.requests[0].receipt], timeout=0)[0] else None

    def stop(self, member: GroupMember, *, gracefully: bool) -> None:
        self.withdraw(member)
        self._placed_at = monotonic()
        super().stop(member, gracefully=gracefully and member.phase is not Phase.PLACING)

    def expect(self, member: GroupMember, call: Call | None, references: Sequence[Any]) -> None:
        member.requests.append(OpenRequest(call, *references))
        if len(member.requests) == 1:
            self._await(member)

    def answered(self, member: GroupMember) -> OpenRequest:
        """Remove the running request, and wait for the next."""
        request = member.requests.popleft()
        del self.awaited[request.receipt]
        if member.requests:
            self._await(member)
        return request

    def withdraw(self, member: GroupMember) -> list[Call]:
        """Stop waiting for a member's answers, and return the calls that it had."""
        if member.requests:
            del self.awaited[member.requests[0].receipt]
        calls = [request.call for request in member.requests if request.call]
        member.requests.clear()
        return calls

    def advance(self, member: GroupMember, answer: Any, ready_workers: int) -> None:
        """Take a new actor to the next stage of its start."""
        config, learner = self._config, member.is_learner
        if member.phase is Phase.PLACING:
            member.node, address, member.pid = answer
            member.name += f" (process {member.pid} on {address})"
            member.phase = Phase.BUILDING
            in_group = learner and config.runtime.learner_processes > 1
            self.expect(member, None, member.actor.build.remote(self.factory, in_group))
            return
        if member.phase is Phase.BUILDING:
            member.platform, answer = answer, None
            # An environment that fails its probe again is better reported by a real shard.
            hopeful = len(self.failed_starts[member.key]) < min(2, config.runtime.max_attempts - 1)
            if config.on_worker and hopeful and not learner:
                member.phase = Phase.PROBING
                self.expect(member, None, member.actor.probe.remote())
                return
        member.phase = Phase.READY
        self.failed_starts[member.key].clear()
        if config.on_worker:
            config.on_worker(member.name, member.platform, answer)
        if self._whole and not learner:
            self.announce(member.name, ready_workers + 1)

    def announce(self, who: str, ready: int) -> None:
        if ready > self._announced:
            self._announced = ready
            logger.info(f"{who} joined: {ready} of {self._config.workers} are running.")

    def require_placement(self, now: float) -> None:
        """Give up if no worker, or no learner, finds a place in time."""
        config, timeout_s = self._config, self._config.runtime.placement_timeout_s
        patience = max(config.runtime.shard_timeout_s, MIN_START_TIMEOUT_S)
        workers = (member for member in self.members.values() if not member.is_learner)
        if self._closing or any(worker.phase is not Phase.PLACING for worker in workers):
            self._placed_at, self.unplaced = now, None
        elif self.workers and now - self._placed_at > timeout_s:
            # Workers may have room, and only be slow to appear, as while pip installs.
            coming = not config.on_cluster or (bool(config.runtime.pip) and self._announced > 0)
            if not self.unplaced and (
                not (coming or self.silent) or now - self._placed_at > patience
            ):
                self.unplaced = self._no_place(
                    "rollout worker", placement.describe_shortage(config)
                )
                if self._whole:
                    raise RunError(self.unplaced)
        for learner in (each for each in self.learners if each.phase is Phase.PLACING):
            waited, gpus = now - learner.since, config.learner_gpus
            if waited > timeout_s and (waited > patience or not placement.has_gpus(gpus)):
                raise RunError(self._no_place("learner", f"It asks for {gpus:g} GPU"))

    def _launch(self, key: int) -> GroupMember:
        config, avoided = self._config, self._avoided | self.silent
        if key <= LEARNER:
            taken, self.generation = [each.node for each in self.learners], secrets.token_hex(8)
            node, options = placement.for_learner(config, -key, avoided, taken)
            actor = start_actor(LearnerActor, **options)
            role = f"learner of rank {-key}" if key else "learner"
            member = GroupMember(key, role, f"The {role}", actor, node)
        else:
            actor = start_actor(RolloutActor, **placement.for_worker(config, avoided))
            member = GroupMember(key, "worker", f"Worker {key}", actor)
        self.expect(member, None, actor.locate.remote())
        return member

    def _await(self, member: GroupMember) -> None:
        member.since = monotonic()
        self.awaited[member.requests[0].receipt] = member

    def _no_place(self, who: str, shortage: str) -> str:
        if self._avoided:
            return self._setup_failure
        return (
            f"No {who} could be placed in {self._config.runtime.placement_timeout_s:g} s. "
            f"{shortage}. Add nodes or ask for less, or raise runtime.placement_timeout_s to wait "
            "for an autoscaler."
        )

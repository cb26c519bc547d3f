"""The workers and the learner of a pool: the stages of their start, and their open requests."""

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
from rlsys.execution.supervisor import MIN_START_TIMEOUT_S, Supervised, Supervisor

logger = logging.getLogger("rlsys")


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
    """A worker, whose key is its number, or the learner."""

    phase: Phase = Phase.PLACING
    platform: dict[str, str] = field(default_factory=dict)
    #: The first one is running.
    requests: deque[OpenRequest] = field(default_factory=deque)
    #: Whether the running call is a generator that has yielded.
    proceeding: bool = False
    cpu_s: float = 0.0
    growth: Growth = field(default_factory=Growth)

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
        # Actors that find no room stay pending, which is what tells an autoscaler to add nodes.
        for number in range(1, config.workers + 1) if numbers is None else numbers:
            self.start(number)
        if config.learner:
            self.start(LEARNER)

    @property
    def workers(self) -> int:
        """How many workers there are, ready or not."""
        return len(self.members) - (LEARNER in self.members)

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
        config, learner = self._config, member.key == LEARNER
        if member.phase is Phase.PLACING:
            member.node, address, member.pid = answer
            member.name += f" (process {member.pid} on {address})"
            member.phase = Phase.BUILDING
            self.expect(member, None, member.actor.build.remote(self.factory))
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
        workers = (member for member in self.members.values() if member.key != LEARNER)
        if self._closing or any(worker.phase is not Phase.PLACING for worker in workers):
            self._placed_at, self.unplaced = now, None
        elif self.workers and now - self._placed_at > timeout_s:
            # Workers may have room, and only be slow to appear, as while pip installs.
            coming = not config.on_cluster or (bool(config.runtime.pip) and self._announced > 0)
            if not self.unplaced and (not coming or now - self._placed_at > patience):
                self.unplaced = self._no_place(
                    "rollout worker", placement.describe_shortage(config)
                )
                if self._whole:
                    raise RunError(self.unplaced)
        learner = self.members.get(LEARNER)
        if learner and learner.phase is Phase.PLACING:
            waited, gpus = now - learner.since, config.learner_gpus
            if waited > timeout_s and (waited > patience or not placement.has_gpus(gpus)):
                raise RunError(self._no_place("learner", f"It asks for {gpus:g} GPU"))

    def _launch(self, key: int) -> GroupMember:
        if key == LEARNER:
            actor = start_actor(LearnerActor, **placement.for_learner(self._config, self._avoided))
            member = GroupMember(key, "learner", "The learner", actor)
        else:
            actor = start_actor(RolloutActor, **placement.for_worker(self._config, self._avoided))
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

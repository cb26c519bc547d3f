"""Starting actors, replacing those that fail to start, and stopping them gracefully.

Ray restarts no actor of ours, since only its owner knows what it was doing. Nor would Ray close
what an actor holds.
"""

import logging
import signal
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Generic, NamedTuple, TypeVar

import ray

from rlsys.core.errors import RunError
from rlsys.execution import placement
from rlsys.execution.config import PoolConfig
from rlsys.execution.host import interrupt

logger = logging.getLogger("rlsys")

#: Marks a log record as the report of a fault.
FAULT = {"fault": True}
#: Importing libraries on a cold machine can take longer than a short limit for shards allows.
MIN_START_TIMEOUT_S = 120.0
# A closing actor's running call is interrupted after this time.
_GRACE_S = 1.0


class Fault(NamedTuple):
    #: For the log, such as "died".
    what: str
    #: For the error, if the run ends.
    cause: str
    #: Whether the actor reported the fault itself, so that it and its node are alive.
    reported: bool = False
    #: Whether its whole node is silent, which the user has been told and no call is to blame for.
    silent: bool = False


SILENT = Fault("is on a silent node", "Its node stopped answering.", silent=True)
FROZEN = Fault("is frozen", "Its process was stopped, as by SIGSTOP.")


@dataclass(eq=False)
class Supervised:
    #: Names the actor's place in its group, which a replacement takes over.
    key: Any
    #: What it is, such as "worker". The run needs at least one actor of each role.
    role: str
    name: str
    actor: Any
    node: str = ""
    pid: int = 0
    #: When the wait for its next answer began.
    since: float = field(default_factory=monotonic)
    #: The nodes that it was kept off.
    avoided: frozenset[str] = frozenset()
    #: Whether its running call has been interrupted, as it is once at most.
    interrupted: bool = False


A = TypeVar("A", bound=Supervised)


class Supervisor(ABC, Generic[A]):
    #: A closing actor is killed after this time.
    CLOSE_S = 6.0

    def __init__(self, config: PoolConfig) -> None:
        self._config = config
        self.members: dict[Any, A] = {}
        #: By key, the failures to start in a row, as `placement.exhausted` takes them.
        self.failed_starts: dict[Any, list[set[str]]] = defaultdict(list)
        #: The nodes that cannot set up the job, and the error that says why.
        self._avoided, self._setup_failure = frozenset[str](), ""
        #: The nodes that get no actor for now.
        self.silent = frozenset[str]()
        #: The actors that are closing, by the answer to `close`.
        self._closing: dict[Any, A] = {}

    @abstractmethod
    def _launch(self, key: Any) -> A:
        """Create an actor on a node that is not avoided or silent, and send its first request."""

    def start(self, key: Any) -> None:
        self.members[key] = self._launch(key)
        self.members[key].avoided = self._avoided

    def stop(self, member: A, *, gracefully: bool) -> None:
        del self.members[member.key]
        if gracefully:
            member.since = monotonic()
            self._closing[member.actor.close.remote()] = member
        else:
            ray.kill(member.actor)

    def restart(self, member: A, *, gracefully: bool) -> None:
        self.stop(member, gracefully=gracefully)
        self.start(member.key)

    def may_start_again(self, member: A, fault: Fault) -> bool:
        """Count a stopped actor's failure to start. After too many in a row, give its place up."""
        if fault.silent:
            return True
        failures, limit = self.failed_starts[member.key], self._config.runtime.max_attempts
        failures.append({member.node} if member.node and not fault.reported else set())
        if placement.exhausted(failures, limit):
            what = f"No {member.role} could start in {limit} tries"
            self.go_on_without(
                member, fault.what, RunError(self._config.failure(what, fault.cause))
            )
            return False
        logger.warning(f"{member.name} {fault.what} while starting. Replacing it.", extra=FAULT)
        return True

    def go_on_without(self, member: A, what: str, error: Exception) -> None:
        """Raise the error if the stopped actor was the last of its role."""
        if not any(other.role == member.role for other in self.members.values()):
            raise error
        logger.warning(f"{member.name} {what}. Going on without it.", extra=FAULT)

    def start_elsewhere(self, member: A, cause: str) -> None:
        """Replace an actor whose node could not set up the job, and keep off that node."""
        self._setup_failure = f"Cannot set up the job on a node. Check runtime.pip.\n{cause}"
        if member.avoided == self._avoided:
            unfit, others = placement.nodes_without_setup(self._avoided)
            if unfit and not others:
                raise RunError(self._setup_failure)
            for address in unfit.values():
                news = f"The node {address} cannot set up the job. Going on without it."
                logger.warning(news, extra=FAULT)
            self._avoided = self._avoided.union(unfit)
        self.stop(member, gracefully=False)
        fault = Fault("could not be set up", self._setup_failure)
        if member.avoided != self._avoided or self.may_start_again(member, fault):
            self.start(member.key)

    def kill(self, processes: Iterable[tuple[str, int]]) -> None:
        """End processes at once, given their nodes and ids. Ray would wait for them to answer."""
        pids = defaultdict(list)
        for node, pid in processes:
            pids[node].append(pid)
        for node in pids.keys() - self.silent:
            placement.do_on(node, interrupt, pids[node], signal.SIGKILL)

    def reap(self, timeout_s: float = 0) -> None:
        """Kill the actors that have closed or are overdue, and interrupt those that are busy."""
        if not (closing := self._closing):
            return
        closed = set(ray.wait(list(closing), num_returns=len(closing), timeout=timeout_s)[0])
        now, busy = monotonic(), defaultdict(list)
        for answer, member in list(closing.items()):
            if answer in closed or now - member.since > self.CLOSE_S:
                ray.kill(closing.pop(answer).actor)
            elif now - member.since > _GRACE_S and member.pid and not member.interrupted:
                busy[member.node].append(member.pid)
                member.interrupted = True
        for node, pids in busy.items():
            placement.do_on(node, interrupt, pids)

    def close(self) -> None:
        for member in list(self.members.values()):
            self.stop(member, gracefully=True)
        try:
            while self._closing:
                self.reap(0.1)
        finally:
            for member in self._closing.values():
                ray.kill(member.actor)

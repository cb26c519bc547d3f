"""Noticing within seconds that a node is silent or a process frozen, whatever Ray believes.

Ray takes up to a minute to declare a node dead. After a shorter partition it declares nothing, and
a call whose answer was lost may wait for many minutes.
"""

import logging
import threading
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray
from ray.exceptions import ActorUnavailableError, RayError

from rlsys.execution import placement
from rlsys.execution.sentinel import Sentinel
from rlsys.execution.supervisor import FAULT

logger = logging.getLogger("rlsys")

#: Time is counted in polls, so none passes while the driver itself is suspended or starved.
POLL_S = 1.0
#: After so many polls a node is silent, or a process frozen. A sentinel gets longer to start.
_SILENT, _FROZEN, _STARTING = 5, 4, 30

#: A node's id and a process id.
Process = tuple[str, int]


class Silence(NamedTuple):
    nodes: frozenset[str] = frozenset()
    frozen: frozenset[Process] = frozenset()


@dataclass
class _Node:
    address: str
    sentinel: Any = None
    question: Any = None
    polls_left: int = _STARTING
    #: The processes that have been known there.
    pids: set[int] = field(default_factory=set)
    #: The trial transfers of a silent node that has begun to answer, and their age in polls.
    transfers: list[Any] = field(default_factory=list)
    trial_polls: int = 0


class Watchdog:
    """Its thread reads `processes`, and writes `silence`."""

    def __init__(self) -> None:
        self.processes: frozenset[Process] = frozenset()
        self.silence = Silence()
        self._nodes: dict[str, _Node] = {}
        self._dead: set[str] = set()
        #: For how many polls each process has been stopped at one CPU time.
        self._stopped: Counter[tuple[Process, float]] = Counter()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="rlsys-watchdog", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join(POLL_S)
        for node in list(self._nodes.values()):
            if node.sentinel:
                ray.kill(node.sentinel)

    def _run(self) -> None:
        while not self._closed.wait(POLL_S) and ray.is_initialized():
            with suppress(RayError):  # The head is out of reach, which the driver finds out too.
                self._poll()

    def _poll(self) -> None:
        pids, here = defaultdict(list), placement.here()
        for key, pid in self.processes:
            pids[key].append(pid)
        if new := pids.keys() - self._nodes.keys() - self._dead - {here}:
            live = placement.live_nodes()
            self._nodes |= {key: _Node(live[key]) for key in new & live.keys()}
            self._dead |= new - live.keys()
        answers = {key: self._ask(key, pids[key]) for key in list(self._nodes)}
        answers[here] = Sentinel().stopped(pids[here])
        seen = [((key, pid), at) for key, found in answers.items() for pid, at in found.items()]
        self._stopped = Counter({each: self._stopped[each] + 1 for each in seen})
        frozen = (process for (process, _), polls in self._stopped.items() if polls >= _FROZEN)
        silent = frozenset(key for key, node in self._nodes.items() if node.polls_left <= 0)
        for key in silent - self.silence.nodes:
            news = f"The node {self._nodes[key].address} is silent. Giving its work to the others."
            logger.warning(news, extra=FAULT)
        for key in self.silence.nodes - silent - self._dead:
            logger.info(f"The node {self._nodes[key].address} answers again.")
        self.silence = Silence(silent, frozenset(frozen))

    def _ask(self, key: str, pids: list[int]) -> dict[int, float]:
        """Return the answer to the last question, if there is one, and ask again."""
        node, stopped = self._nodes[key], dict[int, float]()
        node.polls_left -= 1
        if node.polls_left > _SILENT and not node.pids.issuperset(pids):
            node.polls_left = _STARTING  # The sentinel waits its turn to start, behind those.
            node.pids.update(pids)
        if node.question and not ray.wait([node.question], timeout=0)[0]:
            return stopped
        try:
            if node.question:
                stopped = ray.get(node.question)
                if key not in self.silence.nodes or self._transfers_work(node):
                    node.polls_left, node.transfers = _SILENT, []
        except ActorUnavailableError:
            pass
        except RayError:
            if key not in placement.live_nodes():
                self._dead.add(key)
                del self._nodes[key]
                return stopped
            node.sentinel, node.polls_left = None, _STARTING * (node.polls_left > 0)
        node.sentinel = node.sentinel or _SENTINEL.options(**placement.on(key)).remote()
        node.question = node.sentinel.stopped.remote(pids)
        return stopped

    def _transfers_work(self, node: _Node) -> bool:
        """Try objects to and from every other node, since each connection heals in its own time."""
        node.trial_polls += 1
        if not node.transfers or node.trial_polls > _STARTING:
            others = [n.sentinel for n in self._nodes.values() if n.sentinel and n.polls_left > 0]
            sent = [ray.put(Sentinel().relay()), *(each.relay.remote() for each in others)]
            there = node.sentinel.relay.remote(*sent)
            node.transfers = [there, *(each.relay.remote(there) for each in others)]
            node.trial_polls = 0
        return not ray.wait(node.transfers, num_returns=len(node.transfers), timeout=0)[1]


# With a second thread, a call that waits for its arguments holds up no question.
_SENTINEL = ray.remote(num_cpus=0, max_concurrency=2, enable_task_events=False)(Sentinel)

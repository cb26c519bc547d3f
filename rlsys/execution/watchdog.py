"""Noticing within seconds that a node is silent or a process frozen, whatever Ray believes.

Ray takes up to a minute to declare a node dead. After a shorter partition it declares nothing, and
a call whose answer was lost may wait for many minutes.
"""

import logging
import socket
import threading
from collections import Counter, defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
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
#: Once a sentinel has missed so many polls, its raylet gets so many more to show a sign of life.
_MISSED, _GREETING = 2, 2.9
#: After so many polls a stopped process is frozen, and a trial of transfers is begun again.
_FROZEN, _TRIAL = 4, 15

#: A node's id and a process id.
Process = tuple[str, int]


class Silence(NamedTuple):
    nodes: frozenset[str] = frozenset()
    frozen: frozenset[Process] = frozenset()


@dataclass
class _Node:
    address: str
    #: That of its raylet.
    port: int
    sentinel: Any = None
    question: Any = None
    missed: int = 0
    greeting: Future[bool] | None = None
    silent: bool = False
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
        self._greeters = ThreadPoolExecutor(64)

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
        with self._greeters:
            while not self._closed.wait(POLL_S) and ray.is_initialized():
                with suppress(RayError):  # The head is out of reach, which the driver finds too.
                    self._poll()

    def _poll(self) -> None:
        pids, here = defaultdict(list), placement.here()
        for key, pid in self.processes:
            pids[key].append(pid)
        if new := pids.keys() - self._nodes.keys() - self._dead - {here}:
            live = placement.raylets()
            self._nodes |= {key: _Node(*live[key]) for key in new & live.keys()}
            self._dead |= new - live.keys()
        answers = {key: self._ask(key, pids[key]) for key in list(self._nodes)}
        answers[here] = Sentinel().stopped(pids[here])
        for node in self._nodes.values():
            self._judge(node)
        seen = [((key, pid), at) for key, found in answers.items() for pid, at in found.items()]
        self._stopped = Counter({each: self._stopped[each] + 1 for each in seen})
        frozen = (process for (process, _), polls in self._stopped.items() if polls >= _FROZEN)
        silent = (key for key, node in self._nodes.items() if node.silent)
        self.silence = Silence(frozenset(silent), frozenset(frozen))

    def _ask(self, key: str, pids: list[int]) -> dict[int, float]:
        """Return the answer to the last question, if there is one, and ask again."""
        node, stopped = self._nodes[key], dict[int, float]()
        node.missed += 1
        if node.question and not ray.wait([node.question], timeout=0)[0]:
            return stopped
        try:
            if node.question:
                stopped, node.missed, node.greeting = ray.get(node.question), 0, None
        except ActorUnavailableError:
            pass
        except RayError:
            if key not in placement.live_nodes():
                self._dead.add(key)
                del self._nodes[key]
                return stopped
            node.sentinel = None
        node.sentinel = node.sentinel or _SENTINEL.options(**placement.on(key)).remote()
        node.question = node.sentinel.stopped.remote(pids)
        return stopped

    def _judge(self, node: _Node) -> None:
        """A sentinel may be starting, or starved by load. Its raylet then still answers."""
        if node.silent:
            if not node.missed and self._transfers_work(node):
                node.silent, node.transfers = False, []
                logger.info(f"The node {node.address} answers again.")
        elif node.greeting and node.greeting.done() and not node.greeting.result():
            node.silent, node.greeting = True, None
            news = f"The node {node.address} is silent. Giving its work to the others."
            logger.warning(news, extra=FAULT)
        elif node.missed >= _MISSED and (not node.greeting or node.greeting.done()):
            node.greeting = self._greeters.submit(_answers, node.address, node.port)

    def _transfers_work(self, node: _Node) -> bool:
        """Try objects to and from every other node, since each connection heals in its own time."""
        node.trial_polls += 1
        if not node.transfers or node.trial_polls > _TRIAL:
            others = [n.sentinel for n in self._nodes.values() if not (n.silent or n.missed)]
            sent = [ray.put(Sentinel().relay()), *(each.relay.remote() for each in others)]
            there = node.sentinel.relay.remote(*sent)
            node.transfers = [there, *(each.relay.remote(there) for each in others)]
            node.trial_polls = 0
        return not ray.wait(node.transfers, num_returns=len(node.transfers), timeout=0)[1]


def _answers(address: str, port: int) -> bool:
    """Whether a raylet itself, and not only its machine, responds to a new HTTP/2 connection."""
    try:
        with socket.create_connection((address, port), _GREETING * POLL_S) as connection:
            connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            connection.recv(1)
    except ConnectionResetError:  # As by one that expects TLS.
        return True
    except OSError:
        return False
    return True


# With a second thread, a call that waits for its arguments holds up no question.
_SENTINEL = ray.remote(num_cpus=0, max_concurrency=2, enable_task_events=False)(Sentinel)

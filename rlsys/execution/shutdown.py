"""Ending actors so that what they hold is closed, which Ray alone would not do."""

from collections import defaultdict
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import ray

from rlsys.execution import placement
from rlsys.execution.host import interrupt

# An actor's call is interrupted after the first of these times, and it is killed after the second.
_GRACE_S, _CLOSE_S = 1.0, 6.0


@dataclass
class _Leaver:
    actor: Any
    node: str
    pid: int
    since: float = field(default_factory=monotonic)
    interruption: Any = None


class Shutdowns:
    def __init__(self) -> None:
        self._leavers: dict[Any, _Leaver] = {}

    def __len__(self) -> int:
        return len(self._leavers)

    def begin(self, actor: Any, node: str, pid: int) -> None:
        self._leavers[actor.close.remote()] = _Leaver(actor, node, pid)

    def advance(self, timeout_s: float = 0) -> None:
        leavers = self._leavers
        if not leavers:
            return
        for answer in ray.wait(list(leavers), num_returns=len(leavers), timeout=timeout_s)[0]:
            ray.kill(leavers.pop(answer).actor)
        now, slow = monotonic(), defaultdict(list)
        for answer, leaver in list(leavers.items()):
            if now - leaver.since > _CLOSE_S:
                ray.kill(leavers.pop(answer).actor)
            elif now - leaver.since > _GRACE_S and not leaver.interruption:
                slow[leaver.node].append(leaver)
        for node, group in slow.items():
            interruption = placement.ask(node, interrupt, [leaver.pid for leaver in group])
            for leaver in group:
                leaver.interruption = interruption

    def finish(self) -> None:
        try:
            while self._leavers:
                self.advance(0.1)
        finally:
            for leaver in self._leavers.values():
                ray.kill(leaver.actor)

"""The planner as an actor: one request at a time, in order, behind a queue of bounded length."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rlsys.cluster.private import restore_home
from rlsys.planning.request import Answer, Models, Request


class QueueFull(Exception):
    """The request was not queued. Send it again later."""


class PlannerActor:
    """Its methods are coroutines, so it answers `status` and refuses work while it plans."""

    def __init__(self, models: Models, cpus: int, gpus: float, queue: int) -> None:
        restore_home()
        self._models, self._cpus, self._gpus, self._queue = models, cpus, gpus, queue
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._planner: Any = None
        self._pending = 0
        self._answered = 0

    async def load(self) -> None:
        """Load the models now. After a restart, the first request does."""
        await self._in_turn(lambda: self._ready().load())

    async def plan(self, request: Request) -> Answer:
        if self._pending >= self._queue:
            raise QueueFull
        self._pending += 1
        try:
            answer = await self._in_turn(lambda: self._ready().plan(request))
        finally:
            self._pending -= 1
        self._answered += 1
        return answer

    async def status(self) -> dict[str, Any]:
        return {
            "model": self._models.language_model,
            "encoder": self._models.encoder,
            "cpus": self._cpus,
            "gpus": self._gpus,
            "queue": self._queue,
            "pending": self._pending,
            "answered": self._answered,
            "pid": os.getpid(),
        }

    async def _in_turn(self, work: Callable[[], Any]) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _ready(self) -> Any:
        if self._planner is None:
            import torch

            from rlsys.planning.planner import Planner

            torch.set_num_threads(max(self._cpus, 1))
            # Ray leaves every GPU visible to an actor that asked for none.
            self._planner = Planner(self._models, device=None if self._gpus else "cpu")
        return self._planner

"""The planner as a service on a cluster. Import this only once Ray is connected."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from rlsys.execution.service import Service
from rlsys.planning.request import Answer, Models, Request


class PlannerService(Service):
    KIND = "planner"

    def plan(self, request: Request) -> Answer:
        return self.ask("plan", request, f"the task {request.task!r}")


def start_planner(
    name: str, models: Models, *, cpus: int = 1, gpus: float = 0, queue: int = 32
) -> PlannerService:
    about = {"model": models.language_model, "encoder": models.encoder}
    return PlannerService.start(name, partial(_planner, models), about, cpus, gpus, queue)


def temporary_planner(models: Models) -> AbstractContextManager[PlannerService]:
    return PlannerService.temporary(partial(_planner, models))


def _planner(models: Models, cpus: int, gpus: float) -> Any:
    import torch

    from rlsys.planning.planner import Planner

    torch.set_num_threads(max(cpus, 1))
    # Ray leaves every GPU visible to an actor that asked for none.
    return Planner(models, device=None if gpus else "cpu")

"""Plan tasks, and keep a planner running on a cluster."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError, require_within
from rlsys.execution.connect import connect
from rlsys.planning.domain import Domain
from rlsys.planning.domains import DOMAINS, EXPLORED, load_domain
from rlsys.planning.request import OWN_GOAL, Answer, Models, Request
from rlsys.store.folder import is_uri

File = str | PathLike[str] | None


def plan(
    tasks: str | Sequence[str] = (),
    *,
    domain: str | PathLike[str] = "household",
    problem: File = None,
    actions: File = None,
    examples: File = None,
    method: str = "combined",
    done: str | Sequence[str] = (),
    failed: str | Sequence[str] = (),
    seed: int = 0,
    model: str | None = None,
    encoder: str | None = None,
    address: str | None = None,
    name: str = "planner",
) -> dict[str, Any]:
    """Turn tasks in English into steps. A task that is declined has a `reason` and no steps.

    With no task, plan for the goal of the PDDL problem.
    """
    if address is not None and (model or encoder):
        raise InputError(
            "A served planner keeps the models that it was started with. Give --model and "
            "--encoder to `rlsys serve start`, or leave out --address."
        )
    files = [None if file is None else Path(file) for file in (actions, examples, problem)]
    loaded, history = _domain(str(domain), files), (_several(done), _several(failed))
    requests = [
        Request(task, loaded, method.lower(), seed, *history)
        for task in _several(tasks) or [OWN_GOAL]
    ]
    if address is None:
        from rlsys.planning.planner import Planner

        answers = list(map(Planner(Models.choose(model, encoder)).plan, requests))
    else:
        with connect(address, 0):
            from rlsys.planning.service import PlannerService

            answers = list(map(PlannerService.require(name).plan, requests))
    return {"plans": [_as_data(answer, problem is not None) for answer in answers]}


def start_planner(
    address: str,
    *,
    name: str = "planner",
    model: str | None = None,
    encoder: str | None = None,
    cpus: int = 1,
    gpus: float = 0,
    queue: int = 32,
) -> dict[str, Any]:
    """Start a planner on a cluster and load its models. It stays until it is stopped."""
    require_within("--cpus", cpus, 1)
    require_within("--gpus", gpus, 0, 1)
    require_within("--queue", queue, 1, 512)
    models = Models.choose(model, encoder)
    with connect(address, 0):
        from rlsys.planning import service

        planner = service.start_planner(name, models, cpus=cpus, gpus=gpus, queue=queue)
        return {"name": name, **(planner.status() or {})}


def list_planners(address: str) -> dict[str, Any]:
    """Describe a cluster's planners."""
    with connect(address, 0):
        from rlsys.planning import service

        return {"planners": service.PlannerService.statuses()}


def stop_planner(address: str, *, name: str = "planner") -> dict[str, Any]:
    """Stop a planner, and free what it reserved."""
    with connect(address, 0):
        from rlsys.planning import service

        service.PlannerService.require(name).stop()
    return {"stopped": name}


def _domain(name: str, files: list[Path | None]) -> Domain:
    """A name that is neither built in nor a file of PDDL may be that of an archive."""
    key = name.strip().lower()
    stored = key not in DOMAINS and (is_uri(name) or Path(name).expanduser().is_dir())
    if not (key in EXPLORED or stored):
        return load_domain(name, *files)
    if any(files):
        raise InputError(
            f"The steps of {name} are those of its routes. Drop --actions, --examples and "
            "--problem, or use --domain none."
        )
    from rlsys.exploring.exploration import Exploration, shipped_exploration

    return (
        (shipped_exploration(EXPLORED[key]) if key in EXPLORED else Exploration.open(name))
        .world()
        .domain()
    )


def _as_data(answer: Answer, has_pddl: bool) -> dict[str, Any]:
    data: dict[str, Any] = {"task": answer.task, "goal": [*answer.goal], "steps": [*answer.steps]}
    if has_pddl:
        data |= {"facts": [*answer.facts], "pddl": [*answer.pddl], "optimal": answer.optimal}
    return data | ({"reason": answer.reason} if answer.reason else {})


def _several(texts: str | Sequence[str]) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)

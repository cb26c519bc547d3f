"""Turn a job's `language.goal` into the steps of its instruction."""

from typing import Any

from rlsys.core.errors import InputError
from rlsys.core.threads import single_threaded
from rlsys.planning.domains import domain_of_env
from rlsys.planning.request import Answer, Models, Request


def check_goal(goal: str, env_id: str, options: dict[str, Any]) -> None:
    """Raise InputError if the goal could not be planned for. Loads no model."""
    Request(goal, domain_of_env(env_id, options))


def plan_goal(
    goal: str, env_id: str, options: dict[str, Any], seed: int, *, use_ray: bool
) -> list[str]:
    """Return the steps to a goal.

    Args:
        use_ray: Ask the connected cluster's planner, or else a temporary actor. Otherwise plan in
            this process.
    """
    request = Request(goal, domain_of_env(env_id, options), seed=seed)
    models = Models()
    answer = _ask_actor(request, models) if use_ray else _plan_here(request, models)
    if not answer.steps:
        raise InputError(
            f"There is no plan for the goal {goal!r}. {answer.reason} Reword `language.goal`, or "
            "write `language.instruction` instead."
        )
    return list(answer.steps)


def _ask_actor(request: Request, models: Models) -> Answer:
    from rlsys.execution.planner_service import find_planner, temporary_planner

    if served := find_planner():
        return served.plan(request)
    with temporary_planner(models) as planner:
        return planner.plan(request)


def _plan_here(request: Request, models: Models) -> Answer:
    from rlsys.planning.planner import Planner

    # As in the temporary actor, so that the number of workers cannot change the plan.
    with single_threaded():
        return Planner(models, device="cpu").plan(request)

"""Ask the planner what a job's `language.goal` means."""

import json
import logging
from collections.abc import Sequence
from typing import NamedTuple

from rlsys.core.errors import InputError
from rlsys.core.threads import single_threaded
from rlsys.job.schema import Job
from rlsys.planning.domain import Plan
from rlsys.planning.domains import ENV_DOMAINS, load_domain
from rlsys.planning.request import Answer, Models, Request

logger = logging.getLogger("rlsys")

_MOST_SHOWN = 40


def follows_route(job: Job) -> bool:
    """A goal does, unless the environment comes with a planner's domain of its own."""
    if job.language and job.language.goal:
        return job.shaped and job.env.id not in ENV_DOMAINS
    return job.routed


def request_of(goal: str, job: Job) -> Request:
    """Check a goal in an environment that has a planner's domain. This loads no model."""
    return Request(goal, load_domain(ENV_DOMAINS[job.env.id]), seed=job.seed)


class GoalPlan(NamedTuple):
    """The part of an answer that a job uses."""

    task: str
    steps: Plan
    reason: str | None
    goal: Plan


def answer_to(request: Request, *, use_ray: bool) -> GoalPlan:
    """Args: `use_ray` asks the connected cluster's planner, or else a temporary actor."""
    return GoalPlan(*_ask(request, use_ray)[:4])


def _ask(request: Request, use_ray: bool) -> Answer:
    if not use_ray:
        from rlsys.planning.planner import Planner

        # As in the temporary actor, so that the number of workers cannot change the plan.
        with single_threaded():
            return Planner(Models(), device="cpu").plan(request)
    from rlsys.planning.service import PlannerService, temporary_planner

    if served := PlannerService.find("planner"):
        return served.plan(request)
    with temporary_planner(Models()) as planner:
        return planner.plan(request)


def no_plan(goal: str, reason: str | None) -> InputError:
    return InputError(
        f"There is no plan for the goal {goal!r}. {reason} Reword `language.goal`, or write "
        "`language.instruction` instead."
    )


def plan_file(goal: str, steps: Sequence[str]) -> dict[str, bytes]:
    """Tell the user the plan, and return it as the run stores it."""
    shown = [
        *steps[:_MOST_SHOWN],
        *[f"{len(steps) - _MOST_SHOWN} more"] * (len(steps) > _MOST_SHOWN),
    ]
    logger.info(f"The plan for {goal!r}: {', then '.join(shown)}.")
    plan = {"version": 1, "goal": goal, "steps": list(steps)}
    return {"plan/plan.json": json.dumps(plan, indent=1).encode()}

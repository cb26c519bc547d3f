"""A job's language reward, which the driver resolves once and stores with the results."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from rlsys.core.errors import InputError
from rlsys.envs.batch import BatchEnv
from rlsys.job.schema import Job
from rlsys.store.run import Stored

if TYPE_CHECKING:
    from rlsys.language.reward import LanguageReward

logger = logging.getLogger("rlsys")


class Instruction:
    """Constructing one checks it. A goal waits for `resolve`, by which time Ray may be running."""

    def __init__(self, job: Job, env: BatchEnv) -> None:
        self._job, self._env = job, env
        self._reward: LanguageReward | None = None
        if job.language and job.shaped and job.language.goal:
            from rlsys.planning.job_goal import request_of

            request_of(job.language.goal, job)
        elif job.language and job.shaped:
            from rlsys.language.preparing import prepare

            self._reward = prepare(job.language, env)

    def resolve(self, *, use_ray: bool) -> tuple["LanguageReward | None", dict[str, bytes]]:
        """Also return the files that let a resumed run do without models or planner."""
        job, language, files = self._job, self._job.language, {}
        if language and job.shaped and language.goal:
            from rlsys.language.preparing import prepare
            from rlsys.planning.job_goal import answer_to, no_plan, plan_file, request_of

            _, steps, reason, _ = answer_to(request_of(language.goal, job), use_ray=use_ray)
            if not steps:
                raise no_plan(language.goal, reason)
            files = plan_file(language.goal, steps)
            self._reward = prepare(language, self._env, list(steps))
        if self._reward:
            files |= {f"language/{name}": data for name, data in self._reward.to_files().items()}
        return self._reward, files


def stored_reward(stored: Stored, job: Job) -> "LanguageReward | None":
    """Return the reward that results began with, unless the job now names another model."""
    reward, model = stored.language(), job.language.model if job.language else None
    if reward and model and Path(model).exists():
        from rlsys.language.model import load_model

        if load_model(model).digest() != reward.model_sha256:
            raise InputError(
                f"Cannot resume {stored.folder}: its results would change with language.model, "
                f"as {model} is not the model that it began with. Use that one, or a new --out."
            )
    return reward

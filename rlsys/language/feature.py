"""A job's language reward, which the driver resolves once and stores with the results."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rlsys.core.errors import InputError
from rlsys.core.trees import under
from rlsys.envs.batch import BatchEnv
from rlsys.job.schema import Job
from rlsys.language.alternating import AlternatingLearners
from rlsys.planning.job_goal import answer_to, follows_route, no_plan, plan_file, request_of
from rlsys.store.run import Stored
from rlsys.training.features import Feature
from rlsys.training.setup import Setup

if TYPE_CHECKING:
    from rlsys.language.reward import LanguageReward

logger = logging.getLogger("rlsys")


class Instruction:
    """Constructing one checks it. A goal waits for `resolve`, by which time Ray may be running."""

    def __init__(self, job: Job, env: BatchEnv) -> None:
        self._job, self._env = job, env
        self._reward: LanguageReward | None = None
        if job.language and job.shaped and job.language.goal:
            request_of(job.language.goal, job)
        elif job.language and job.shaped:
            from rlsys.language.preparing import prepare

            self._reward = prepare(job.language, env)

    def resolve(self, *, use_ray: bool) -> tuple["LanguageReward | None", dict[str, bytes]]:
        """Also return the files that let a resumed run do without models or planner."""
        job, language, files = self._job, self._job.language, {}
        if language and job.shaped and language.goal:
            from rlsys.language.preparing import prepare

            _, steps, reason, _ = answer_to(request_of(language.goal, job), use_ray=use_ray)
            if not steps:
                raise no_plan(language.goal, reason)
            files = plan_file(language.goal, steps)
            self._reward = prepare(language, self._env, list(steps))
        if self._reward:
            files |= {f"language/{name}": data for name, data in self._reward.to_files().items()}
        return self._reward, files


def reward_of(files: Mapping[str, bytes]) -> "LanguageReward | None":
    """Return the reward among the inputs of a run or a dataset, if there is one."""
    if not (own := under("language/", files)):
        return None
    from rlsys.language.reward import LanguageReward

    return LanguageReward.from_files(own)


def stored_reward(stored: Stored) -> "LanguageReward | None":
    return reward_of({f"language/{name}": data for name, data in stored.inputs("language").items()})


class LanguageFeature(Feature):
    _instruction: Instruction | None = None

    def check(self) -> None:
        if not follows_route(self.prepared.job):
            self._instruction = Instruction(self.prepared.job, self.prepared.env)

    def resolve(self, workers: int, on_cluster: bool) -> dict[str, bytes]:
        return self._instruction.resolve(use_ray=workers > 0)[1] if self._instruction else {}

    def attach(self, setup: Setup, files: Mapping[str, bytes]) -> Setup:
        config = self.prepared.job.language
        if not (config and (reward := reward_of(files))):
            return setup
        from rlsys.language.model import load_model
        from rlsys.language.shaper import LanguageShaper

        named = config.model and Path(config.model).exists()
        if named and load_model(str(config.model)).digest() != reward.model_sha256:
            raise InputError(
                f"Cannot resume the run: its results would change with language.model, as "
                f"{config.model} is not the model that it began with. Use that one, or a new --out."
            )
        setup = setup.with_task(guide=LanguageShaper(reward, config))
        return replace(setup, wrappers=(*setup.wrappers, AlternatingLearners))

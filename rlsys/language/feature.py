"""A job's language reward, which the driver resolves once and stores with the results."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from rlsys.core.errors import InputError
from rlsys.core.trees import under
from rlsys.envs.batch import BatchEnv
from rlsys.job.schema import Job
from rlsys.language.alternating import AlternatingLearners
from rlsys.language.model import load_model
from rlsys.language.preparing import prepare
from rlsys.language.reward import LanguageReward
from rlsys.language.shaper import LanguageShaper
from rlsys.store.run import Stored
from rlsys.training.features import Feature, Stages
from rlsys.training.setup import Setup

_MOST_SHOWN = 20

logger = logging.getLogger("rlsys")


class Instruction:
    """The constructor reads an instruction. A goal waits for `resolve`, when Ray may be running."""

    def __init__(self, job: Job, env: BatchEnv) -> None:
        self._config, self._env = job.language if job.shaped else None, env
        self._reward = self._request = None
        if self._config and self._config.goal:
            from rlsys.planning.job_goal import follows_route, request_of

            self._request = None if follows_route(job) else request_of(self._config.goal, job)
        elif self._config and not job.route:
            self._reward = prepare(self._config, env)

    def resolve(self, *, use_ray: bool) -> tuple[LanguageReward | None, dict[str, bytes]]:
        """Also return the files that let a resumed run do without models or planner."""
        files = {}
        if self._config and self._request:
            from rlsys.planning.job_goal import answer_to, no_plan, plan_file

            goal, steps, reason, _ = answer_to(self._request, use_ray=use_ray)
            if not steps:
                raise no_plan(goal, reason)
            files = plan_file(goal, steps)
            self._reward = prepare(self._config, self._env, list(steps))
        if self._reward:
            files |= {f"language/{name}": data for name, data in self._reward.to_files().items()}
        return self._reward, files


def reward_of(files: Mapping[str, bytes]) -> LanguageReward | None:
    """Return the reward among the inputs of a run or a dataset, if there is one."""
    return LanguageReward.from_files(own) if (own := under("language/", files)) else None


def stored_reward(stored: Stored) -> LanguageReward | None:
    return LanguageReward.from_files(own) if (own := stored.inputs("language")) else None


class LanguageFeature(Feature):
    def check(self) -> None:
        self._instruction = Instruction(self.prepared.job, self.prepared.env)

    def resolve(self, workers: int, stages: Stages) -> dict[str, bytes]:
        return self._instruction.resolve(use_ray=workers > 0)[1]

    def attach(self, setup: Setup, files: Mapping[str, bytes]) -> Setup:
        config = self.prepared.job.language
        if not (config and (reward := reward_of(files))):
            return setup
        named = config.model and Path(config.model).exists()
        if named and load_model(str(config.model)).digest() != reward.model_sha256:
            raise InputError(
                f"Cannot resume the run: its results would change with language.model, as "
                f"{config.model} is not the model that it began with. Use that one, or a new --out."
            )
        if steps := list(
            dict.fromkeys(f"{step.text!r}: {step.meaning}" for step in reward.readings)
        ):
            shown = [*steps[:_MOST_SHOWN], *["..."] * (len(steps) > _MOST_SHOWN)]
            logger.info("\n  ".join(["The instruction was read as:", *shown]))
        setup = setup.with_guide(LanguageShaper(reward, config))
        return replace(setup, wrappers=(*setup.wrappers, AlternatingLearners))

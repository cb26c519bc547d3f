"""What the driver resolves once for a job: environment, first weights, plan and language reward."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from rlsys.core.errors import InputError
from rlsys.core.scenarios import Stream, stream
from rlsys.core.threads import single_threaded
from rlsys.envs.recipe import EnvRecipe
from rlsys.job.schema import Job
from rlsys.learning.search import candidates_per_shard, population_size
from rlsys.learning.setup import Setup
from rlsys.policies.policy import Policy
from rlsys.policies.spec import PolicySpec
from rlsys.store.folder import without_secrets
from rlsys.store.run import Run, Stored, split_checkpoint

if TYPE_CHECKING:
    from rlsys.language.reward import LanguageReward

logger = logging.getLogger("rlsys")


class Preparation:
    """Constructing one checks all of the job that can be checked without Ray."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._recipe = EnvRecipe.of(job)
        self._env = self._recipe.build()
        self.policy = Policy(PolicySpec.of(job, self._env))
        with single_threaded():
            self.parameters = self.policy.initial(stream(job.seed, Stream.WEIGHTS))
        self.origin: dict[str, str] | None = None
        self._language: LanguageReward | None = None

    def shards_per_iteration(self) -> int:
        job = self._job
        if job.algorithm.name == "pegasus":
            candidates = 1 + population_size(job.algorithm, self.policy.body_size)
            return -(-candidates // candidates_per_shard(job))
        return -(-job.rollout.episodes // job.rollout.shard_size)

    def start_from(self, other: str | Path | None = None) -> None:
        """Do the checks that only a new run needs, and take another run's weights if named."""
        if other:
            self._take_weights(str(other))
        language = self._job.language
        if language and self._job.shaped and language.goal:
            from rlsys.runtime.goal import check_goal

            check_goal(language.goal, self._job.env.id, self._job.env.options)
        elif language and self._job.shaped:
            from rlsys.language.reward import prepare

            self._language = prepare(language, self._env)

    def resolve(self, *, use_ray: bool) -> tuple[Setup, dict[str, bytes]]:
        """Return the setup, and the files that let a resumed run do without models or planner."""
        job, language, files = self._job, self._job.language, {}
        if language and job.shaped and language.goal:
            from rlsys.language.reward import prepare
            from rlsys.runtime.goal import plan_goal

            steps = plan_goal(language.goal, job.env.id, job.env.options, job.seed, use_ray=use_ray)
            instruction = ", then ".join(steps)
            logger.info(f"The plan for {language.goal!r}: {instruction}.")
            plan = {"version": 1, "goal": language.goal, "steps": steps}
            files["plan/plan.json"] = json.dumps(plan, indent=1).encode()
            planned = language.model_copy(update={"goal": None, "instruction": instruction})
            self._language = prepare(planned, self._env)
        if self._language:
            files |= {f"language/{name}": data for name, data in self._language.to_files().items()}
        return self._setup(), files

    def restore(self, stored: Stored) -> Setup:
        self._language = stored.language()
        model = self._job.language.model if self._job.language else None
        if self._language and model and Path(model).exists():
            from rlsys.language.model import load_model

            if load_model(model).digest() != self._language.model_sha256:
                raise InputError(
                    f"Cannot resume {stored.folder}: its results would change with language.model, "
                    f"as {model} is not the model that it began with. Use that one, or a new --out."
                )
        return self._setup()

    def close(self) -> None:
        self._env.close()

    def _setup(self) -> Setup:
        return Setup(self._job, self._recipe, self.policy.spec, self._language)

    def _take_weights(self, name: str) -> None:
        location, which = split_checkpoint(name)
        spec, parameters = Run.open(location).policy(which)
        spec.require_fit(name, self._env, self._job.env.id)
        theirs, ours = spec.config.model_dump(), self.policy.spec.config.model_dump()
        keys = ["body", "normalize", "input_scale", "belief"]
        keys += ["hidden"] if ours["body"] in ("mlp", "cnn", "recurrent") else []
        changed = [f"policy.{key} = {theirs[key]!r}" for key in keys if theirs[key] != ours[key]]
        sizes = [(a.shape, b.shape) for a, b in zip(parameters, self.parameters, strict=True)]
        if changed or any(a != b for a, b in sizes):
            raise InputError(
                f"Cannot start from {name}: its policy has "
                f"{', '.join(changed) or 'another number of weights or statistics'}. Give this "
                "job the same [policy] settings."
            )
        weights = parameters.weights.copy()
        if not ours["learn_noise"] or spec.deterministic:
            # Noise that was not learned is a setting of the job, not a weight.
            weights[self.policy.body_size :] = self.parameters.weights[self.policy.body_size :]
        self.parameters = parameters._replace(weights=weights)
        self.origin = {"run": without_secrets(name), "digest": parameters.digest()}

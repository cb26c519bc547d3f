"""What the driver resolves once for training: environment, algorithm, first weights and reward."""

import logging
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rlsys.algorithms.interface import Task
from rlsys.algorithms.on_lanes import OnLanes
from rlsys.cloning.algorithm import Cloning, CloningConfig
from rlsys.cloning.demonstrations import is_dataset
from rlsys.cloning.trust_region import TrustRegion
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Stream, stream
from rlsys.core.threads import single_threaded
from rlsys.envs.batch import LAST_RESORT
from rlsys.envs.factory import EnvFactory
from rlsys.envs.spaces import has_pictures, needs_convolutions
from rlsys.explore.algorithm import Explore
from rlsys.explore.curriculum import RouteCurriculum
from rlsys.explore.feature import Quest, follows_route
from rlsys.explore.route import Route
from rlsys.job.code import code_hashes
from rlsys.job.load import with_defaults
from rlsys.job.route import RouteConfig
from rlsys.job.schema import Job, RolloutConfig
from rlsys.language.feature import Instruction, stored_reward
from rlsys.policies.policy import Policy
from rlsys.policies.spec import PolicySpec
from rlsys.repro.env_check import check_env, checked
from rlsys.store.folder import without_secrets
from rlsys.store.run import Run, Stored, split_checkpoint
from rlsys.training.action_range import require_action_range
from rlsys.training.catalog import BUILT_IN, config_of, find_algorithm, name_of, settled
from rlsys.training.worker import Setup

if TYPE_CHECKING:
    from rlsys.language.reward import LanguageReward

logger = logging.getLogger("rlsys")

_LANE_KEYS = ["lanes", "segment"]


def own_code(job: Job, *references: str) -> dict[str, str]:
    """Hash the user's modules that decide a job's results."""
    spec = EnvFactory.of(job.env, job.folder).find_spec()
    entry = spec.entry_point or spec.vector_entry_point
    return code_hashes([*job.references, *references], job.folder, [entry])


def as_begun(stored: Stored, folder: Path) -> Job:
    """Return a stored job, with the step limit that 0.1.0 gave an environment that has none."""
    if stored.made_by == "0.1.0":
        with suppress(InputError):  # Whatever needs the environment will say what is wrong.
            env_factory = EnvFactory.of(stored.job.env, folder)
            if not env_factory.find_spec().max_episode_steps and not env_factory.built_in:
                with closing(env_factory.build()) as env:
                    if env.horizon == LAST_RESORT:
                        limit = {"max_episode_steps": 1000}
                        return with_defaults(stored.job, {"env": {"options": limit}})
    return stored.job


class Preparation:
    """Constructing one checks all of the job that can be checked without Ray."""

    def __init__(self, job: Job) -> None:
        kind = find_algorithm(name_of(job), job.folder)
        env_factory = checked(EnvFactory.of(job.env, job.folder))
        self.findings = check_env(env_factory)
        self._env = env = env_factory.build()
        try:
            #: With nothing left to defaults.
            self.job = job = settled(
                job, needs_convolutions(env.observation_space), env_factory.preprocess
            )
            self.policy = Policy(PolicySpec.of(job.policy, env, job.folder, not kind.samples))
            task = Task(job.seed, env_factory, self.policy.spec, job.rollout)
            self.setup = Setup(kind, config_of(kind, job.algorithm.settings), task)
            self.algorithm = self.setup.build()
            with single_threaded():
                self.parameters = self.policy.initial(stream(job.seed, Stream.WEIGHTS))
        except BaseException:
            env.close()
            raise
        self.origin: dict[str, str] | None = None
        #: What looks wrong in the input, for the result's warnings.
        self.doubts: list[str] = []
        self._leash = b""
        self.language: LanguageReward | None = None
        self._route: Route | None = None

    def start_from(self, other: str | Path | None = None) -> None:
        """Do the checks that only a new run needs, and take a run's weights or a clone's."""
        if self.setup.kind.learns:
            weights = other and not is_dataset(str(other))
            origin = Run.open(split_checkpoint(str(other))[0]) if weights else None
            require_action_range(self.setup.task.env_factory, self._env.action_space, origin)
        self._guide: Quest | Instruction
        if follows_route(self.job):
            self._guide = Quest(self.job, self.setup.task.env_factory, self._env)
        else:
            self._guide = Instruction(self.job, self._env)
        self._warn_of_idle_keys()
        if other:
            (self._clone if is_dataset(str(other)) else self._take_weights)(str(other))

    def resolve(self, workers: int, on_cluster: bool = False) -> tuple[Setup, dict[str, bytes]]:
        """After `start_from`, return the setup, and the files to store for `restore`."""
        if isinstance(self._guide, Quest):
            self.close()  # A simulator may hold something that those who explore need.
            self._route, files = self._guide.resolve(workers, on_cluster)
        else:
            self.language, files = self._guide.resolve(use_ray=workers > 0)
        files |= {"cloning/leash.npy": self._leash} if self._leash else {}
        return self._shaped(self.setup.task), files

    def restore(self, run: Run) -> Setup:
        """Return the setup that a run began with."""
        self.language, task = stored_reward(run, self.job), self.setup.task
        self._route = run.route()
        self.policy = Policy(replace(run.spec(), folder=self.job.folder))
        self.policy.spec.require_fit(str(run.folder), self._env, self.job.env.id)
        self._leash = run.inputs("cloning").get("leash.npy", b"")
        exclusive = run.content.get("exclusive", task.env_factory.exclusive)
        env_factory = replace(task.env_factory, exclusive=exclusive)
        return self._shaped(replace(task, env_factory=env_factory, policy=self.policy.spec))

    def close(self) -> None:
        self._env.close()

    def never_through(self) -> str | None:
        """Say so if each lane's share of the steps is less than one episode."""
        steps, lanes = self.job.steps, self.job.rollout.lanes
        horizon = self.job.rollout.horizon or self._env.horizon
        known = horizon < LAST_RESORT and not self.findings.ended and not follows_route(self.job)
        if not (isinstance(self.algorithm, OnLanes) and known and steps < lanes * horizon):
            return None
        # The first episode of each lane is cut short, so it takes two to be sure of a whole one.
        fewer = steps // (2 * horizon)
        remedy = f"--set rollout.lanes={fewer} or " if fewer else ""
        return (
            f"Each of the {lanes:,} lanes will take only {steps // lanes:,} steps, and an episode "
            f"has up to {horizon:,}, so training will never see the rest of one. Start again with "
            f"{remedy}--set steps={2 * horizon * lanes}."
        )

    def _warn_of_idle_keys(self) -> None:
        """They are not refused, since a job that is given another algorithm keeps all its keys."""
        name, whole = self.job.algorithm.name, ["episodes"]
        in_lanes = isinstance(self.algorithm, OnLanes | Explore)
        idle, heeded = (whole, _LANE_KEYS) if in_lanes else (_LANE_KEYS, whole)
        for key in idle if name in BUILT_IN else ():
            if getattr(self.job.rollout, key) != RolloutConfig.model_fields[key].default:
                others = " and ".join(f"rollout.{each}" for each in heeded)
                logger.warning(f"{name} takes no notice of rollout.{key}. Set {others}.")

    def _shaped(self, task: Task) -> Setup:
        if self.language and self.job.language:
            from rlsys.language.shaper import LanguageShaper

            task = replace(task, shaper=LanguageShaper(self.language, self.job.language))
        if self._route:
            config = self.job.route or RouteConfig()
            task = replace(task, shaper=RouteCurriculum(self._route, config, self.job.seed))
        if self._leash and self.algorithm.samples and not isinstance(self.algorithm, Cloning):
            task = replace(task, leash=TrustRegion.from_bytes(self._leash))
        return replace(self.setup, task=task)

    def _clone(self, name: str) -> None:
        logger.info(f"Cloning the behaviour in {without_secrets(name)}.")
        cloning = Cloning(CloningConfig(dataset=name), self.setup.task)
        with single_threaded():
            state, fit = cloning.clone(self.parameters)
        self.doubts += cloning.doubts
        told = ", ".join(f"{key.replace('_', ' ')} {value:.3g}" for key, value in fit.items())
        logger.info(f"Cloned in {state['passes']:,} passes: {told}.")
        self.parameters, self._leash = state["policy"], state["leash"]
        self.origin = {"run": without_secrets(name), "digest": self.parameters.digest()}

    def _take_weights(self, name: str) -> None:
        location, which = split_checkpoint(name)
        spec, parameters = (run := Run.open(location)).policy(which)
        cloned = run.state().learned.get("leash") if run.job.algorithm.name == "cloning" else None
        self._leash = cloned or run.inputs("cloning").get("leash.npy", b"")
        spec.require_fit(name, self._env, self.job.env.id)
        if not spec.robust:  # Its weights are made for inputs that are scaled as they were.
            self.policy = Policy(replace(self.policy.spec, robust=False))
            self.setup = replace(self.setup, task=replace(self.setup.task, policy=self.policy.spec))
            self.parameters = self.policy.initial(stream(self.job.seed, Stream.WEIGHTS))
        theirs, ours = spec.config.model_dump(), self.policy.spec.config.model_dump()
        keys = ["body", "normalize", "input_scale", "belief"]
        keys += ["hidden"] if ours["body"] in ("mlp", "cnn", "recurrent") else []
        changed = [f"policy.{key} = {theirs[key]!r}" for key in keys if theirs[key] != ours[key]]
        sizes = [(a.shape, b.shape) for a, b in zip(parameters, self.parameters, strict=True)]
        if changed or any(a != b for a, b in sizes):
            for key in ("encoders", "centre_images"):
                if has_pictures(spec.observation_space) and theirs[key] != ours[key]:
                    changed.append(f"policy.{key} = {str(theirs[key]).lower()}")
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

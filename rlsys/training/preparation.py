"""What the driver resolves once for training: environment, algorithm, weights and features."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from rlsys.core.data import Parameters
from rlsys.core.division import most_workers
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Stream, stream
from rlsys.core.threads import single_threaded
from rlsys.envs.batch import LAST_RESORT
from rlsys.envs.factory import EnvFactory
from rlsys.envs.spaces import has_pictures, needs_convolutions
from rlsys.job.code import code_hashes
from rlsys.job.schema import Job, RolloutConfig
from rlsys.policies.policy import Policy, joined
from rlsys.policies.spec import PolicySpec
from rlsys.repro.env_check import check_env, checked
from rlsys.sampling.players import Learned
from rlsys.sampling.task import Task
from rlsys.store.folder import without_secrets
from rlsys.store.run import Run, split_checkpoint
from rlsys.training.action_range import require_action_range
from rlsys.training.buffer_needs import BufferNeeds, buffer_needs
from rlsys.training.catalog import (
    BUILT_IN,
    config_of,
    find_algorithm,
    name_of,
    settled,
    with_presets,
)
from rlsys.training.features import Stages, features, features_of
from rlsys.training.setup import Setup

logger = logging.getLogger("rlsys")

_LANE_KEYS = ["lanes", "segment"]


def own_code(job: Job, *references: str) -> dict[str, str]:
    """Hash the user's modules that decide a job's results."""
    spec = EnvFactory.of(job.env, job.folder).find_spec()
    entries = spec.entry_point, spec.vector_entry_point
    entry = next(filter(None, entries[::-1] if job.env.native_vector else entries))
    return code_hashes([*job.references, *references], job.folder, [entry])


class Preparation:
    """Constructing one checks all of the job that can be checked without Ray."""

    def __init__(self, job: Job) -> None:
        kind = find_algorithm(name_of(job), job.folder)
        env_factory = checked(EnvFactory.of(with_presets(job, kind).env, job.folder))
        self.findings = check_env(env_factory)
        self.env = env = env_factory.build()
        try:
            for feature in (plugged := features_of(job)):
                job = feature.completed(job, env, kind)
            #: With nothing left to defaults.
            self.job = job = settled(
                job, needs_convolutions(env.observation_space), env_factory.preprocess
            )
            composer = next((each for each in plugged if each.views(job, env, kind)), None)
            #: What has each policy's spaces, by its id.
            self._views = (composer and composer.views(job, env, kind)) or {"": env}
            for view in self._views.values():
                kind.require_actions(view.action_space)
            options = job.folder, not kind.samples
            specs = [PolicySpec.of(job.policy, view, *options) for view in self._views.values()]
            task = Task(job.seed, env_factory, specs[0], job.rollout)
            self.setup = Setup(kind, config_of(kind, job.algorithm.settings), task)
            self._use(specs)
            self.setup = composer.composed(job, env, self.setup) if composer else self.setup
            self.algorithm = self.setup.build()
            self.most_workers = most_workers(self.algorithm.shards(0), env.divisible)
            if job.runtime.learner_processes > self.algorithm.parts:
                raise InputError(
                    f"runtime.learner_processes = {job.runtime.learner_processes} is more than the "
                    f"{self.algorithm.parts} part(s) of this job's batch. Lower it, or with PPO "
                    "raise algorithm.learners, which can be as many as the lanes."
                )
            with single_threaded():
                self.parameters = joined(_first_parameters(self.policies.values(), job.seed))
        except BaseException:
            env.close()
            raise
        #: What `start_from` was given.
        self.source: str | Path | None = None
        self.origin: dict[str, str] | None = None
        #: What looks wrong in the input, for the result's warnings.
        self.doubts: list[str] = []
        self._features = features(self)

    def start_from(self, other: str | Path | None = "") -> None:
        """Do the checks that only a new run needs, and take its first weights from `other`.

        Args:
            other: Empty if there is none, and None if that is not known here.
        """
        source, self.source = str(other or ""), other
        reader = next((each for each in self._features if source and each.reads(source)), None)
        origin = Run.open(split_checkpoint(source)[0]) if source and not reader else None
        if self.setup.kind.learns:
            require_action_range(self.setup.task.env_factory, self.env.action_space, origin)
        for feature in self._features:
            feature.check()
        self._warn_of_idle_keys()
        if reader and (len(self.policies) > 1 or self.setup.task.env_factory.with_state):
            raise InputError(
                "A dataset can start only one policy, without a central critic. Drop --init-from, "
                "or clone it in a job without those, and start from that run."
            )
        if reader:
            self.parameters = reader.first_parameters(source)
            self.origin = {"run": without_secrets(source), "digest": self.parameters.digest()}
        elif origin:
            digest = self.take_over(origin, source)
            self.origin = {"run": without_secrets(source), "digest": digest}

    def fits(self, name: str, run: Run) -> bool:
        """Whether this job's policies can start from the weights of a run's checkpoint."""
        try:
            self._taken(name, run)
        except InputError:
            return False
        return True

    def take_over(self, run: Run, name: str = "") -> str:
        """Start from the weights of a run's checkpoint, and return their digest."""
        specs, self.parameters, digest = self._taken(name or run.folder.name, run)
        self._use(specs)
        for feature in self._features:
            feature.inherit(run)
        return digest

    @cached_property
    def buffer(self) -> BufferNeeds | None:
        """What the replay buffer of an off-policy algorithm will take."""
        if not self.algorithm.off_policy:
            return None
        with single_threaded():
            return buffer_needs(self.algorithm, self.env, self.parameters, self.job.steps)

    def require_room(self, on_cluster: bool, new_folder: Path | None = None) -> None:
        """Refuse a replay buffer that cannot fit. A cluster's learner is on an unknown machine."""
        if not on_cluster:
            for each in filter(None, (self.buffer, *self._features)):
                each.require_memory()
        if self.buffer and new_folder:
            self.buffer.require_disk(new_folder)

    def resolve(self, workers: int, stages: Stages) -> tuple[Setup, dict[str, bytes]]:
        """After `start_from`, return the setup, and the files to store for `restore`."""
        files: dict[str, bytes] = {}
        for feature in self._features:
            files |= feature.resolve(workers, stages)
        return self._attached(self.setup, files), files

    def restore(self, run: Run) -> Setup:
        """Return the setup that a run began with."""
        specs = [replace(spec, folder=self.job.folder) for spec in run.specs()]
        for spec, view in zip(specs, self._views.values(), strict=True):
            spec.require_fit(str(run.folder), view, self.job.env.id)
        self._use(specs)
        env_factory = self.setup.task.env_factory
        env_factory = replace(
            env_factory, exclusive=run.content.get("exclusive", env_factory.exclusive)
        )
        return self._attached(self.setup.with_task(env_factory=env_factory), run.inputs())

    def close(self) -> None:
        self.env.close()

    def never_through(self) -> str | None:
        """Say so if each lane's share of the steps is less than one episode."""
        steps, lanes = self.job.steps, self.job.rollout.lanes
        horizon = self.job.rollout.horizon or self.env.horizon
        known = horizon < LAST_RESORT and not self.findings.ended
        if not (
            self.algorithm.uses_lanes
            and self.algorithm.learns
            and known
            and steps < lanes * horizon
        ):
            return None
        # The first episode of each lane is cut short, so it takes two to be sure of a whole one.
        fewer = steps // (2 * horizon)
        remedy = f"--set rollout.lanes={fewer} or " if fewer else ""
        return (
            f"Each of the {lanes:,} lanes will take only {steps // lanes:,} steps, and an episode "
            f"has up to {horizon:,}, so training will never see the rest of one. Use "
            f"{remedy}--set steps={2 * horizon * lanes}."
        )

    def _warn_of_idle_keys(self) -> None:
        """Those that were written for an algorithm that is now overridden pass in silence."""
        name, whole = self.job.algorithm.name, ["episodes"]
        idle, used = (whole, _LANE_KEYS) if self.algorithm.uses_lanes else (_LANE_KEYS, whole)
        for key in idle if name in BUILT_IN else ():
            changed = getattr(self.job.rollout, key) != RolloutConfig.model_fields[key].default
            if changed and not self.job.inherits(f"rollout.{key}"):
                others = " and ".join(f"rollout.{each}" for each in used)
                logger.warning(f"{name} takes no notice of rollout.{key}. Set {others}.")

    def _use(self, specs: Sequence[PolicySpec]) -> None:
        self.policies = dict(zip(self._views, map(Policy, specs), strict=True))
        #: Of several, the first.
        self.policy = next(iter(self.policies.values()))
        named = {name: policy.spec for name, policy in self.policies.items() if name}
        self.setup = self.setup.with_task(policy=specs[0], policies=named)

    def _attached(self, setup: Setup, files: dict[str, bytes]) -> Setup:
        for feature in self._features:
            setup = feature.attach(setup, files)
        return setup

    def _taken(self, name: str, run: Run) -> tuple[list[PolicySpec], Parameters, str]:
        stored, specs, sources = Learned.of(name, run.policies(split_checkpoint(name)[1])), [], []
        for view, policy in zip(self._views.values(), self.policies.values(), strict=True):
            sources.append(stored.playing(next(iter(view.agent_names), None), or_any=True))
            sources[-1].spec.require_fit(name, view, self.job.env.id)
            # Its weights are made for inputs that are scaled as they were.
            specs.append(replace(policy.spec, robust=sources[-1].spec.robust))
        policies = list(map(Policy, specs))
        given = sources, policies, _first_parameters(policies, self.job.seed)
        return specs, joined(list(map(_taken_over, *given))), stored.parameters.digest()


def _first_parameters(policies: Iterable[Policy], seed: int) -> list[Parameters]:
    generator = stream(seed, Stream.WEIGHTS)
    return [policy.initial(generator) for policy in policies]


def _taken_over(source: Learned, policy: Policy, first: Parameters) -> Parameters:
    """Return a stored policy's parameters for a new one, which would have begun with `first`."""
    spec, parameters = source.spec, source.parameters
    theirs, ours = spec.config.model_dump(), policy.spec.config.model_dump()
    keys = ["body", "distribution", "normalize", "input_scale", "belief", "scale_actions"]
    keys += ["convolutions"] if ours["body"] == "cnn" else []
    keys += ["hidden", "layer_norm"] if ours["body"] in ("mlp", "cnn", "recurrent") else []
    changed = [f"policy.{key} = {theirs[key]!r}" for key in keys if theirs[key] != ours[key]]
    if changed or any(a.shape != b.shape for a, b in zip(parameters, first, strict=True)):
        for key in ("encoders", "centre_images"):
            if has_pictures(spec.observation_space) and theirs[key] != ours[key]:
                changed.append(f"policy.{key} = {str(theirs[key]).lower()}")
        raise InputError(
            f"Cannot start from {source.name}: its policy has "
            f"{', '.join(changed) or 'another number of weights or statistics'}. Give this "
            "job the same [policy] settings."
        )
    weights = parameters.weights.copy()
    if not ours["learn_noise"] or spec.deterministic:
        # Noise that was not learned is a setting of the job, not a weight.
        weights[policy.body_size :] = first.weights[policy.body_size :]
    return parameters._replace(weights=weights)

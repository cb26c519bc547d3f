"""The keys of a job file. The job reference in the docs is generated from these descriptions."""

from collections.abc import Mapping
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, PrivateAttr

from rlsys.job.env import EnvConfig
from rlsys.job.language import LanguageConfig
from rlsys.job.policy import PolicyConfig
from rlsys.job.route import RouteConfig
from rlsys.job.section import Section

MAX_HORIZON = 10_000_000
MAX_EPISODES = 10_000_000
MAX_SHARD_SIZE = 65_536


class RolloutConfig(Section):
    """How training episodes are collected."""

    episodes: int = Field(
        default=32,
        ge=1,
        le=MAX_EPISODES,
        description="Episodes per iteration, for an algorithm that plays whole ones.",
    )
    lanes: int = Field(
        default=64,
        ge=1,
        le=MAX_EPISODES,
        description="Environments that run side by side, for an algorithm that plays segments.",
    )
    segment: int = Field(
        default=64,
        ge=1,
        le=MAX_HORIZON,
        description="Steps of each lane in an iteration. PPO grows to this from 32.",
    )
    shard_size: int = Field(
        default=8,
        ge=1,
        le=MAX_SHARD_SIZE,
        description="Episodes or lanes that one worker steps as a batch.",
    )
    horizon: int | None = Field(
        default=None,
        ge=1,
        le=MAX_HORIZON,
        description="Step limit of a training episode. By default the environment's, or 100,000 "
        "if it has none.",
    )
    stagger: bool = Field(
        default=True,
        description="Cut the lanes' first episodes at evenly spread lengths, and don't count them, "
        "so that lanes do not all show the same phase of a task at once.",
    )
    lag: int = Field(
        default=0,
        ge=0,
        le=1,
        description="With 1, an iteration is played with the weights of one update earlier, so "
        "workers need not wait for the learner.",
    )
    non_finite: Literal["stop", "drop"] = Field(
        default="stop",
        description="Whether a non-finite value or a diverged simulator stops the run, or its "
        "episode is dropped and counted.",
    )


class AlgorithmSection(Section):
    """How the policy is improved. The other keys are the algorithm's own, which checks them."""

    model_config = ConfigDict(extra="allow")

    name: str | None = Field(
        default=None,
        min_length=1,
        description="One of those below, by default the first, or `module:Class` for your own.",
    )

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class EvaluationConfig(Section):
    """How a policy is measured, on scenarios that training never sees."""

    scenarios: int = Field(
        default=100, ge=2, le=MAX_EPISODES, description="Episodes per evaluation."
    )
    horizon: int | None = Field(
        default=None, ge=1, le=MAX_HORIZON, description="Step limit. By default the environment's."
    )
    actions: Literal["auto", "greedy", "sampled"] = Field(
        default="auto",
        description="Take the most likely action, or sample as in training. `auto` samples only "
        "if that is clearly better on up to 32 other scenarios.",
    )
    every: int = Field(
        default=0,
        ge=0,
        description="Evaluate after every so many iterations of training. 0 is never.",
    )


class RuntimeConfig(Section):
    """How the job is run. Nothing here changes a result, and all of it may differ on resume."""

    shard_timeout_s: float = Field(
        default=600.0, gt=0, description="A worker that takes longer over one shard is replaced."
    )
    max_attempts: int = Field(
        default=5, ge=1, description="Failures of one shard after which the run stops."
    )
    placement_timeout_s: float = Field(
        default=60.0, gt=0, description="How long to wait while no worker at all can be placed."
    )
    checkpoint_every_s: float = Field(default=30.0, ge=0, description="Time between checkpoints.")
    keep_checkpoints: int = Field(
        default=3, ge=2, description="Recent checkpoints to keep, beside the best."
    )
    accept_changed_code: bool = Field(
        default=False,
        description="Resume although your own modules, or data files that the job names, have "
        "changed. The result is then not reproducible.",
    )
    trackers: list[Literal["mlflow", "wandb"]] = Field(
        default=[], description="Who gets the job, the metrics and the digest: `mlflow`, `wandb`."
    )
    cpus_per_worker: float = Field(default=1.0, gt=0, description="CPUs that each worker reserves.")
    resources: dict[str, Annotated[float, Field(gt=0)]] = Field(
        default={},
        description="What else each worker reserves on a cluster: `memory` in bytes, `GPU`, or "
        "custom Ray resources.",
    )
    pip: list[str] = Field(
        default=[], description="Packages to install on the cluster for this job."
    )
    files: list[str] = Field(
        default=[], description="More files and folders to upload, relative to the job file."
    )


class Job(Section):
    """Everything that decides a run's results, and how to run it."""

    seed: int = Field(default=0, ge=0, lt=2**63, description="Names all the randomness of the run.")
    steps: int = Field(
        default=200_000,
        ge=1,
        description="Training stops with the iteration that reaches this many environment steps.",
    )
    portable: bool = Field(
        default=False,
        description="Use only kernels that give the same bits on any x86-64 CPU with AVX2.",
    )
    stop_at_return: float | None = Field(
        default=None,
        description="Training also ends with the first iteration whose recent episodes average "
        "this: those of the latest iterations that hold 32, or `rollout.lanes` if that is more.",
    )
    env: EnvConfig
    policy: PolicyConfig = PolicyConfig()
    rollout: RolloutConfig = RolloutConfig()
    algorithm: AlgorithmSection = AlgorithmSection()
    evaluation: EvaluationConfig = EvaluationConfig()
    language: LanguageConfig | None = None
    route: RouteConfig | None = None
    runtime: RuntimeConfig = RuntimeConfig()

    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    #: Keys of [algorithm] that were written for another algorithm than the one now named.
    _inherited: frozenset[str] = PrivateAttr(default=frozenset())

    @property
    def folder(self) -> Path:
        """Where the job file lies, and so where the user's modules are looked for."""
        return self._folder

    @property
    def references(self) -> list[str]:
        """What may name the user's own code, as `module:name`."""
        wrappers = [str(wrapper["id"]) for wrapper in self.env.wrappers]
        watchers = [event.function for event in self.env.events.values() if event.function]
        policy = self.policy.body, self.policy.distribution or ""
        return [self.env.id, *wrappers, *watchers, *policy, self.algorithm.name or ""]

    def ending_key(self, metrics: Mapping[str, Any]) -> str | None:
        """Return the key of a section's own whose condition an iteration's metrics meet."""
        allowed = self.route.stop_at_failures if self.route else None
        met = allowed is not None and metrics.get("route_failures", inf) <= allowed
        return "route.stop_at_failures" if met else None

    @property
    def shaped(self) -> bool:
        return self.language is not None and self.language.potential != "none"

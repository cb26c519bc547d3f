"""The keys of a job file. The job reference in the docs is generated from these descriptions."""

from collections.abc import Mapping
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, PrivateAttr

from rlsys.core.errors import InputError
from rlsys.job.agents import AgentsConfig
from rlsys.job.distillation import DistillationConfig
from rlsys.job.env import EnvConfig
from rlsys.job.language import LanguageConfig
from rlsys.job.policy import PolicyConfig
from rlsys.job.route import RouteConfig
from rlsys.job.section import Section

MAX_HORIZON = 10_000_000
MAX_EPISODES = 10_000_000
MAX_SHARD_SIZE = 65_536


def no_policy(who: object, remedy: str = "") -> InputError:
    """Refuse what needs a policy of an algorithm, or of its run, that learns none."""
    remedy = remedy or "Train one along a route of its archive, with --set route.archive=FOLDER."
    return InputError(f"{who} has no policy to evaluate or load. {remedy}")


class RolloutConfig(Section):
    """How training episodes are collected."""

    episodes: int = Field(
        default=32,
        ge=1,
        le=MAX_EPISODES,
        description="Batch size in episodes per iteration, for an algorithm that plays whole "
        "episodes, such as REINFORCE.",
    )
    lanes: int = Field(
        default=64,
        ge=1,
        le=MAX_EPISODES,
        description="Number of parallel environments, for an algorithm that plays segments, such "
        "as PPO (`n_envs` in Stable-Baselines3).",
    )
    segment: int = Field(
        default=64,
        ge=1,
        le=MAX_HORIZON,
        description="Rollout length: the steps of each lane in an iteration. PPO's segments grow "
        "to this from `algorithm.first_segment` (`n_steps` in Stable-Baselines3).",
    )
    shard_size: int = Field(
        default=8,
        ge=1,
        le=MAX_SHARD_SIZE,
        description="Inference batch size: the episodes or lanes that a worker steps together.",
    )
    horizon: int | None = Field(
        default=None,
        ge=1,
        le=MAX_HORIZON,
        description="Time limit of a training episode, in steps. By default it is the "
        "environment's own limit, or 100,000 for an environment that has none.",
    )
    stagger: bool = Field(
        default=True,
        description="Staggered resets: the lanes' first episodes are truncated at evenly spread "
        "lengths and not counted, so that the lanes are not all in the same phase of a task.",
    )
    lag: int = Field(
        default=0,
        ge=0,
        le=1,
        description="Policy lag: with 1, each iteration is played with the weights of one update "
        "earlier, so that workers need not wait for the learner.",
    )
    non_finite: Literal["stop", "drop"] = Field(
        default="stop",
        description="What a NaN, an infinity or a diverged simulator does: it stops the run, or "
        "its episode is dropped and counted (`VecCheckNan` in Stable-Baselines3 only stops).",
    )


class AlgorithmSection(Section):
    """How the policy is improved. The other keys are the algorithm's own, which checks them."""

    model_config = ConfigDict(extra="allow")

    name: str | None = Field(
        default=None,
        min_length=1,
        description="The algorithm: one of those below, or `module:Class` for your own. The "
        "default is `ppo`.",
    )

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class EvaluationConfig(Section):
    """How a policy is measured, on scenarios that training never sees."""

    scenarios: int = Field(
        default=100,
        ge=2,
        le=MAX_EPISODES,
        description="Number of evaluation episodes (`n_eval_episodes` in Stable-Baselines3).",
    )
    horizon: int | None = Field(
        default=None,
        ge=1,
        le=MAX_HORIZON,
        description="Time limit of an evaluation episode, in steps. By default the environment's.",
    )
    actions: Literal["auto", "greedy", "sampled"] = Field(
        default="auto",
        description="Whether evaluation takes the most likely action or samples as in training. "
        "`auto` samples only if that is clearly better on up to 32 other scenarios "
        "(`deterministic` in Stable-Baselines3).",
    )
    every: int = Field(
        default=0,
        ge=0,
        description="Evaluation interval during training, in iterations. 0 turns it off "
        "(`eval_freq` in Stable-Baselines3, which counts steps).",
    )


class RuntimeConfig(Section):
    """How the job is run. Nothing here changes a result, and all of it may differ on resume."""

    shard_timeout_s: float = Field(
        default=600.0,
        gt=0,
        description="Timeout of one shard, in seconds. A worker that exceeds it is replaced.",
    )
    max_attempts: int = Field(
        default=5,
        ge=1,
        description="Retry limit: the run stops once one shard has failed this often.",
    )
    placement_timeout_s: float = Field(
        default=60.0,
        gt=0,
        description="Seconds to wait for a cluster on which no worker at all can be placed.",
    )
    checkpoint_every_s: float = Field(
        default=30.0,
        ge=0,
        description="Checkpoint interval, in seconds (`save_freq` in Stable-Baselines3, in steps).",
    )
    keep_checkpoints: int = Field(
        default=3, ge=2, description="Number of recent checkpoints to keep, beside the best."
    )
    accept_changed_code: bool = Field(
        default=False,
        description="Resume although your own modules, or data files that the job names, have "
        "changed. The result is then not reproducible.",
    )
    trackers: list[Literal["mlflow", "wandb"]] = Field(
        default=[],
        description="Experiment trackers that get the job, metrics and digest: `mlflow`, `wandb`.",
    )
    learner_processes: int = Field(
        default=1,
        ge=1,
        le=1024,
        description="Data-parallel learner processes, which share the parts of "
        "`algorithm.learners` and are spread over a cluster's nodes.",
    )
    cpus_per_worker: float = Field(default=1.0, gt=0, description="CPUs that each worker reserves.")
    resources: dict[str, Annotated[float, Field(gt=0)]] = Field(
        default={},
        description="Other resources that each worker reserves on a cluster: `memory` in bytes, "
        "`GPU`, or custom Ray resources.",
    )
    pip: list[str] = Field(
        default=[], description="Packages to install on the cluster for this job."
    )
    files: list[str] = Field(
        default=[], description="More files and folders to upload, relative to the job file."
    )


class Job(Section):
    """Everything that decides a run's results, and how to run it."""

    seed: int = Field(
        default=0,
        ge=0,
        lt=2**63,
        description="Random seed of the whole run (`seed` in Stable-Baselines3).",
    )
    steps: int = Field(
        default=200_000,
        ge=1,
        description="Total environment steps. Training stops with the iteration that reaches this "
        "count (`total_timesteps` in Stable-Baselines3).",
    )
    portable: bool = Field(
        default=False,
        description="Use only kernels that give the same bits on any x86-64 CPU with AVX2.",
    )
    stop_at_return: float | None = Field(
        default=None,
        description="Early stopping: training ends once the mean return of recent episodes reaches "
        "this value. They are those of the latest iterations that hold 32 episodes, or "
        "`rollout.lanes` if that is more (`StopTrainingOnRewardThreshold` in Stable-Baselines3).",
    )
    env: EnvConfig
    policy: PolicyConfig = PolicyConfig()
    rollout: RolloutConfig = RolloutConfig()
    algorithm: AlgorithmSection = AlgorithmSection()
    evaluation: EvaluationConfig = EvaluationConfig()
    language: LanguageConfig | None = None
    route: RouteConfig | None = None
    agents: AgentsConfig | None = None
    distillation: DistillationConfig | None = None
    runtime: RuntimeConfig = RuntimeConfig()

    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    #: Dotted keys that were written for another algorithm than the one now named.
    _inherited: frozenset[str] = PrivateAttr(default=frozenset())

    @property
    def folder(self) -> Path:
        """Where the job file lies, and so where the user's modules are looked for."""
        return self._folder

    def inherits(self, key: str) -> bool:
        """Whether a dotted key was written for another algorithm, and so may go unused."""
        return key in self._inherited

    @property
    def references(self) -> list[str]:
        """What may name the user's own code, as `module:name`."""
        wrappers = [str(wrapper["id"]) for wrapper in self.env.wrappers]
        watchers = [event.function for event in self.env.events.values() if event.function]
        policy = self.policy.body, self.policy.distribution or ""
        others = self.algorithm.name or "", self.env.curriculum or ""
        fixed = [s for s in self.agents.fixed.values() if "/" not in s] if self.agents else []
        return [self.env.id, *wrappers, *watchers, *policy, *others, *fixed]

    def ending_key(self, metrics: Mapping[str, Any]) -> str | None:
        """Return the key of a section's own whose condition an iteration's metrics meet."""
        allowed = self.route.stop_at_failures if self.route else None
        met = allowed is not None and metrics.get("route_failures", inf) <= allowed
        return "route.stop_at_failures" if met else None

    @property
    def shaped(self) -> bool:
        return not self.teacher and self.language is not None and self.language.potential != "none"

    @property
    def teacher(self) -> str | None:
        """The job that trains a teacher first, and that takes over `language` and `route`."""
        return self.distillation.teacher if self.distillation else None

    @property
    def routed(self) -> bool:
        return self.route is not None and not self.teacher

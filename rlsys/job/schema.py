"""The keys of a job file. The job reference in the docs is generated from these descriptions."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, PrivateAttr, field_validator, model_validator

from rlsys.job.language import LanguageConfig
from rlsys.job.section import Section

MAX_HORIZON = 10_000_000
MAX_EPISODES = 10_000_000
MAX_SHARD_SIZE = 65_536
BODIES = ("linear", "mlp", "cnn", "recurrent")


class EnvConfig(Section):
    """The environment."""

    model_config = ConfigDict(allow_inf_nan=True)  # An option may be a range without an end.

    id: str = Field(
        min_length=1,
        description="A Gymnasium id. `module:Id` imports the module first, also from the job "
        "file's folder.",
    )
    options: dict[str, JsonValue] = Field(
        default={}, description="Keyword arguments of the environment."
    )


class PolicyConfig(Section):
    """The policy: categorical for discrete actions, Gaussian for continuous ones."""

    body: str = Field(
        default="auto",
        description="`linear`, `mlp`, `cnn`, `recurrent`, or `module:name` for a torch module "
        "built by `name(observation_shape, outputs)`. `auto` is `cnn` for images, else `mlp`.",
    )
    hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field(
        default=[64], min_length=1, max_length=16, description="Units in each hidden layer."
    )
    noise: float = Field(
        default=0.5,
        gt=0,
        description="Initial standard deviation of continuous actions, as a share of half "
        "their range.",
    )
    learn_noise: bool = Field(default=True, description="Whether that deviation is learned.")
    normalize: bool = Field(
        default=True,
        description="Standardise observations by running statistics. Images, and values bounded "
        "within [0, 1], are never standardised.",
    )
    input_scale: list[float] | None = Field(
        default=None, description="A factor for each input, applied last."
    )
    belief: bool = Field(
        default=False,
        description="Feed the policy a filter's belief in place of the observation. The "
        "environment must supply a model.",
    )

    @field_validator("body")
    @classmethod
    def _known_body(cls, body: str) -> str:
        if body not in ("auto", *BODIES) and ":" not in body:
            raise ValueError(f"use one of {', '.join(BODIES)}, or module:name for your own")
        return body


class RolloutConfig(Section):
    """How training episodes are collected."""

    episodes: int = Field(default=32, ge=1, le=MAX_EPISODES, description="Episodes per iteration.")
    shard_size: int = Field(
        default=8, ge=1, le=MAX_SHARD_SIZE, description="Episodes that one worker steps as a batch."
    )
    horizon: int | None = Field(
        default=None,
        ge=1,
        le=MAX_HORIZON,
        description="Step limit of a training episode. By default the environment's, or 1,000 "
        "if it has none.",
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


class AlgorithmConfig(Section):
    """How the policy is improved."""

    name: Literal["reinforce", "pegasus"] = Field(default="reinforce", description="The algorithm.")
    estimator: Literal["returns-to-go", "textbook"] = Field(
        default="returns-to-go",
        description="REINFORCE: `textbook` is (Σ ∇log π)(Σ R), with no discount, baseline or "
        "standardising.",
    )
    discount: float = Field(default=0.99, ge=0, le=1, description="REINFORCE: discount per step.")
    baseline: Literal["mean", "value", "none"] = Field(
        default="mean",
        description="REINFORCE: the per-step mean of the shard's other episodes, a learned "
        "value that bootstraps at time limits, or nothing.",
    )
    gae_lambda: float = Field(
        default=1.0,
        ge=0,
        le=1,
        description="REINFORCE: under 1, trust the learned value more (GAE).",
    )
    standardize: Literal["batch", "shard", "none"] = Field(
        default="batch",
        description="REINFORCE: over what advantages are standardised. `shard` needs one "
        "backward pass where `batch` needs up to four.",
    )
    entropy: float = Field(
        default=0.01, ge=0, description="REINFORCE: weight of the entropy bonus."
    )
    shaping_entropy: float = Field(
        default=0.06,
        ge=0,
        description="REINFORCE: more entropy bonus for each unit of `language.scale` until the "
        "task pays, so that a dense signal does not end exploration.",
    )
    learning_rate: float = Field(default=0.01, ge=0, description="REINFORCE: Adam's step size.")
    momentum: float = Field(
        default=0.9, ge=0, lt=1, description="REINFORCE: Adam's first decay rate."
    )
    value_learning_rate: float = Field(
        default=0.01, ge=0, description="REINFORCE: Adam's step size for the learned value."
    )
    decay_steps: int | None = Field(
        default=None,
        ge=1,
        description="REINFORCE: the step size is divided by 1 + steps / decay_steps. Constant "
        "by default.",
    )
    scenarios: int = Field(
        default=4, ge=1, le=MAX_SHARD_SIZE, description="Pegasus: the number of fixed scenarios."
    )
    population: int | None = Field(
        default=None,
        ge=4,
        le=100_000,
        description="Pegasus: candidates per iteration. By default CMA-ES chooses.",
    )
    step_size: float = Field(
        default=0.1, gt=0, description="Pegasus: initial spread of the candidates."
    )
    diagonal_above: int = Field(
        default=200,
        ge=0,
        le=5000,
        description="Pegasus: policies with more weights than this get a diagonal covariance.",
    )


class EvaluationConfig(Section):
    """How a policy is measured, on scenarios that training never sees."""

    scenarios: int = Field(
        default=100, ge=2, le=MAX_EPISODES, description="Episodes per evaluation."
    )
    horizon: int | None = Field(
        default=None, ge=1, le=MAX_HORIZON, description="Step limit. By default the environment's."
    )
    actions: Literal["greedy", "sampled"] = Field(
        default="greedy", description="Take the most likely action, or sample as in training."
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
    cpus_per_worker: float = Field(default=1.0, gt=0, description="CPUs that each worker reserves.")
    resources: dict[str, Annotated[float, Field(gt=0)]] = Field(
        default={}, description="Custom Ray resources that each worker reserves on a cluster."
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
    env: EnvConfig
    policy: PolicyConfig = PolicyConfig()
    rollout: RolloutConfig = RolloutConfig()
    algorithm: AlgorithmConfig = AlgorithmConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    language: LanguageConfig | None = None
    runtime: RuntimeConfig = RuntimeConfig()

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def folder(self) -> Path:
        """Where the job file lies, and so where the user's modules are looked for."""
        return self._folder

    @property
    def shaped(self) -> bool:
        return self.language is not None and self.language.potential != "none"

    @model_validator(mode="after")
    def _search_is_plain(self) -> Self:
        if self.algorithm.name == "pegasus" and self.shaped:
            raise ValueError(
                'Pegasus search takes no language reward; set language.potential = "none", or '
                "use REINFORCE"
            )
        if self.algorithm.name == "pegasus" and self.rollout.lag:
            raise ValueError("Pegasus search cannot lag; set rollout.lag = 0")
        return self

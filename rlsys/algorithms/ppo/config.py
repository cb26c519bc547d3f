"""PPO's keys."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from rlsys.algorithms import AlgorithmConfig

_SB3 = "in Stable-Baselines3"
_OURS = "Stable-Baselines3 has no equivalent."


class PPOConfig(AlgorithmConfig):
    """Proximal policy optimisation: epochs of clipped minibatch updates over each batch."""

    preset: Literal["default", "standard"] = Field(
        default="default",
        description="`standard` is Stable-Baselines3's PPO: its defaults, network, minibatches and "
        "meaning of `target_kl`, and none of rlsys's additions. Keys that the job sets still hold.",
    )
    discount: float = Field(
        default=0.99, ge=0, le=1, description=f"Discount factor per step (`gamma` {_SB3})."
    )
    gae_lambda: float = Field(
        default=0.95,
        ge=0,
        le=1,
        description="The λ of generalised advantage estimation. Lower values trust the critic more "
        f"(`gae_lambda` {_SB3}).",
    )
    epochs: int = Field(
        default=8,
        ge=1,
        le=1000,
        description=f"Passes over each iteration's batch (`n_epochs` {_SB3}).",
    )
    minibatch: int = Field(
        default=256,
        ge=1,
        description=f"Minibatch size, in environment steps (`batch_size` {_SB3}).",
    )
    clip: float = Field(
        default=0.2,
        gt=0,
        description="Clip range ε: the objective gains nothing from a probability ratio beyond "
        f"1 ± ε. `boldness` widens it early in a run (`clip_range` {_SB3}).",
    )
    learning_rate: float = Field(
        default=1e-3,
        ge=0,
        description="Adam's learning rate. Unless `target_kl` is 0, the actor's only starts here "
        f"(`learning_rate` {_SB3}).",
    )
    schedule: Literal["constant", "linear", "cosine"] = Field(
        default="constant",
        description="Annealing: the keys in `scheduled` fall along this curve over "
        f"`schedule_steps`, and then stay (a function as `learning_rate` {_SB3}).",
    )
    schedule_steps: int | None = Field(
        default=None,
        ge=1,
        description="Length of the schedule, in environment steps. It does not follow `steps`, so "
        "that a larger `steps` extends a run exactly.",
    )
    schedule_end: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="Final value of the schedule, as a share of each key's own value.",
    )
    scheduled: list[Literal["learning_rate", "clip", "entropy"]] = Field(
        default=["learning_rate"],
        min_length=1,
        description="The keys that the schedule anneals: any of `learning_rate`, `clip`, and "
        "`entropy`, which includes `noise_entropy`.",
    )
    adam_epsilon: float = Field(
        default=1e-8, gt=0, description=f"Adam's ε (`eps` in `optimizer_kwargs` {_SB3})."
    )
    standardize: Literal["batch", "minibatch", "none"] = Field(
        default="batch",
        description="Advantage normalisation: the steps over which advantages get a mean of 0 and "
        f"a standard deviation of 1 (`normalize_advantage` {_SB3}, which is by minibatch).",
    )
    max_gradient_norm: float = Field(
        default=1.0,
        gt=0,
        description="Gradient clipping: a gradient with a larger norm is scaled down to this one "
        f"(`max_grad_norm` {_SB3}).",
    )
    value_weight: float = Field(
        default=0.5,
        ge=0,
        description="Value loss coefficient. The loss is half the critic's squared error, so this "
        f"is twice `vf_coef` {_SB3}.",
    )
    entropy: float = Field(
        default=0.0,
        ge=0,
        description="Entropy coefficient for discrete actions, and for a distribution of your own "
        f"(`ent_coef` {_SB3}).",
    )
    entropy_decay_steps: int | None = Field(
        default=None,
        ge=1,
        description=f"`entropy` is divided by 1 + steps / entropy_decay_steps. {_OURS}",
    )
    noise_entropy: float = Field(
        default=0.003,
        ge=0,
        description=f"Entropy coefficient for continuous actions (`ent_coef` {_SB3}).",
    )
    target_kl: float = Field(
        default=0.018,
        ge=0,
        description="Target KL divergence of one iteration's update. The actor's learning rate "
        "adapts towards it, between 0.01 and 3 times `learning_rate`, and epochs stop at twice the "
        "target. 0 turns both off. With the standard preset, an update only stops at a minibatch "
        f"whose KL is over 1.5 times the target (`target_kl` {_SB3}).",
    )
    boldness: float = Field(
        default=1.0,
        ge=0,
        description="A wider trust region early in a run: `target_kl` is multiplied by "
        "1 + boldness / (1 + steps / 30,000), and `clip` by the square root of that factor. 0 "
        f"turns it off, and so does `drift`. {_OURS}",
    )
    decay_steps: int | None = Field(
        default=None,
        ge=1,
        description="Learning rate decay: `target_kl` and any learning rate that does not adapt "
        "are divided by 1 + steps / decay_steps. Unlike `schedule`, it needs no known end.",
    )
    first_segment: int = Field(
        default=16,
        ge=0,
        description="Steps of each lane in the first iterations, from which segments grow to "
        f"`rollout.segment`. 0 gives them their full length at once. {_OURS}",
    )
    segment_growth: float = Field(
        default=0.0625,
        gt=0,
        description=f"A growing segment's length, as a share of a lane's steps so far. {_OURS}",
    )
    refresh_steps: int = Field(
        default=60_000,
        ge=0,
        description="For this many of a run's first steps, the advantages and the critic's targets "
        f"are computed anew every second epoch. 0 turns it off. {_OURS}",
    )
    critic_boost: float = Field(
        default=4.0,
        ge=0,
        description="A faster critic early in a run: its learning rate is multiplied by "
        "1 + critic_boost / (1 + steps / 30,000), unless it shares the actor's network. 0 turns it "
        f"off. {_OURS}",
    )
    confident_entropy: float = Field(
        default=1.0,
        ge=0,
        description="A narrower trust region for a confident policy of discrete actions: where its "
        "entropy is under this many nats, `target_kl` is multiplied by the square of their ratio, "
        f"but by at least 0.15. 0 turns it off. {_OURS}",
    )
    rare_actions: float = Field(
        default=0.1,
        ge=0,
        lt=1,
        description="Exploration floor for discrete actions: the loss gets a bonus on the "
        "log-probability of any action whose probability is under rare_actions ÷ the number of "
        f"actions. The floor fades, to half at 150,000 steps. 0 turns it off. {_OURS}",
    )
    bound_weight: float = Field(
        default=1.0,
        ge=0,
        description="Coefficient of a quadratic penalty on a continuous action's mean, where that "
        f"lies over a fifth of half its range beyond a bound. 0 turns it off. {_OURS}",
    )
    scale_critic: bool = Field(
        default=True,
        description="Value normalisation: the critic learns standardised targets, so rewards may "
        f"have any scale (like `VecNormalize(norm_reward=True)` {_SB3}).",
    )
    clip_apart: bool = Field(
        default=True,
        description="Clip the norms of the actor's gradient and the critic's separately. With "
        "false they are clipped as one vector, as in Stable-Baselines3.",
    )
    shaping_entropy: float = Field(
        default=0.06,
        ge=0,
        description="With a language reward, `entropy` is raised by this times `language.scale`, "
        f"which fades as episodes begin to succeed. {_OURS}",
    )
    drift: float = Field(
        default=0.0,
        ge=0,
        description="Standard deviation of temporally correlated noise on continuous actions, as a "
        "share of half their range. Set it to 1 where only a long push in one direction finds the "
        f"reward. It slows tasks of balance (nearest to `use_sde` {_SB3}).",
    )
    drift_steps: float = Field(
        default=20.0,
        ge=1,
        description="Correlation time of the `drift` noise, in steps (nearest to `sde_sample_freq` "
        f"{_SB3}).",
    )
    seeking_steps: int = Field(
        default=100_000,
        ge=1,
        description=f"Steps of the run over which the `drift` noise fades linearly to 0. {_OURS}",
    )
    clip_rewards: bool = Field(
        default=False,
        description="Reward clipping: learn from the sign of each reward. Reported returns stay "
        f"unclipped (`ClipRewardEnv` {_SB3}).",
    )
    sequence: int = Field(
        default=32,
        ge=1,
        description="Length of truncated backpropagation through time for a recurrent policy, in "
        "steps (sb3-contrib's `RecurrentPPO` goes through all of `n_steps`).",
    )
    learners: int = Field(
        default=1,
        ge=1,
        le=256,
        description="Data parallelism: the lanes are cut into this many parts, which each give "
        "every minibatch a share. Their gradients are computed on threads, or in "
        f"`runtime.learner_processes`, and summed. It changes the run's bits. {_OURS}",
    )
    device: Literal["cpu", "cuda"] = Field(
        default="cpu",
        description="Where a torch network is trained. `linear` and `mlp` run on NumPy and refuse "
        f"`cuda`. Workers always act on CPUs (`device` {_SB3}).",
    )

    @model_validator(mode="after")
    def _schedule_is_whole(self) -> Self:
        if self.schedule != "constant" and not self.schedule_steps:
            raise ValueError("a schedule needs its length. Set algorithm.schedule_steps")
        if self.schedule == "constant" and self.schedule_steps:
            raise ValueError('schedule_steps needs a curve. Set algorithm.schedule = "linear"')
        return self

    @staticmethod
    def presets(given: Mapping[str, Any], images: bool, atari: bool) -> dict[str, Any]:
        """Return the tables of the job's keys that the preset among the given keys stands for."""
        if given.get("preset") != "standard":
            return {}
        own = {"epochs": 10, "minibatch": 64, "learning_rate": 3e-4, "adam_epsilon": 1e-5}
        own |= {"max_gradient_norm": 0.5, "value_weight": 1.0, "entropy": 0.0, "learners": 1}
        additions = dict.fromkeys(("target_kl", "boldness", "rare_actions", "bound_weight"), 0.0)
        algorithm = own | additions | {"first_segment": 0, "standardize": "minibatch"}
        algorithm |= {"refresh_steps": 0, "critic_boost": 0.0, "confident_entropy": 0.0}
        algorithm |= {"scale_critic": False, "clip_apart": False, "clip_rewards": atari}
        algorithm["noise_entropy"] = given.get("entropy", 0.0)  # Its one coefficient serves both.
        policy = {"hidden": [512] if images else [64, 64], "initialization": "orthogonal"}
        policy |= {"convolutions": [[32, 8, 4], [64, 4, 2], [64, 3, 1]]}
        return {
            "env": {"masks": False},
            "policy": dict.fromkeys(("normalize", "centre_images", "scale_actions"), False)
            | policy
            | {"noise": 1.0},
            "rollout": {"lanes": 1, "segment": 2048, "shard_size": 8, "lag": 0, "stagger": False},
            "algorithm": algorithm,
        }

    @staticmethod
    def defaults(images: bool, atari: bool) -> dict[str, Any]:
        """Return the tables of the job's keys for which PPO has defaults of its own."""
        if not images:
            return {"policy": {"hidden": [64, 64]}, "rollout": {"shard_size": 32, "lag": 1}}
        own = {"epochs": 3, "learning_rate": 3e-4, "entropy": 0.01, "rare_actions": 0.0}
        # An Atari game's network costs more than its emulator, so a second thread pays.
        own |= {"clip_rewards": atari, "learners": 1 + atari}
        # These were tuned on vectors, and a CNN's updates cost more.
        own |= {"first_segment": 32, "segment_growth": 0.125, "refresh_steps": 0}
        own |= {"critic_boost": 0.0, "confident_entropy": 0.0}
        policy = {"hidden": [256], "centre_images": True}
        rollout = {"lanes": 16, "shard_size": 8, "lag": 1}
        return {"policy": policy, "rollout": rollout, "algorithm": own}

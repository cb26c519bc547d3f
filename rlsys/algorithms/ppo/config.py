"""PPO's keys."""

from typing import Literal

from pydantic import Field

from rlsys.algorithms.interface import AlgorithmConfig


class PPOConfig(AlgorithmConfig):
    """Several passes of clipped minibatch updates over each segment of the lanes."""

    discount: float = Field(default=0.99, ge=0, le=1, description="Discount per step.")
    gae_lambda: float = Field(
        default=0.95, ge=0, le=1, description="Under 1, trust the learned value more (GAE)."
    )
    epochs: int = Field(default=8, ge=1, le=1000, description="Passes over each iteration's steps.")
    minibatch: int = Field(default=256, ge=1, description="Steps for each step of Adam.")
    clip: float = Field(default=0.2, gt=0, description="How far a probability's ratio may gain.")
    learning_rate: float = Field(default=1e-3, ge=0, description="Adam's first step size.")
    target_kl: float = Field(
        default=0.018,
        ge=0,
        description="The step size adapts, up to 3 times the first, so that an iteration moves the "
        "policy about this far. 0 keeps it fixed.",
    )
    boldness: float = Field(
        default=1.0,
        ge=0,
        description="That target is multiplied by 1 + boldness / (1 + steps / 30,000), and the "
        "clip by the root of this, since a new policy has far to go.",
    )
    decay_steps: int | None = Field(
        default=None,
        ge=1,
        description="That target, or a fixed step size, is divided by 1 + steps / decay_steps.",
    )
    max_gradient_norm: float = Field(default=1.0, gt=0, description="Longer ones are shortened.")
    value_weight: float = Field(default=0.5, ge=0, description="Of the value's loss.")
    entropy: float = Field(
        default=0.0, ge=0, description="Weight of the entropy bonus of discrete actions."
    )
    noise_entropy: float = Field(default=0.003, ge=0, description="And that of continuous ones.")
    rare_actions: float = Field(
        default=0.1,
        ge=0,
        lt=1,
        description="A discrete action that is rarer than this share of an even chance is pushed "
        "up, so that early punishment doesn't rule it out. The share is halved by 150,000 steps.",
    )
    shaping_entropy: float = Field(
        default=0.06,
        ge=0,
        description="More entropy bonus for each unit of `language.scale` until the task pays.",
    )
    drift: float = Field(
        default=0.0,
        ge=0,
        description="Standard deviation of temporally correlated noise on continuous actions, as a "
        "share of half their range. Set it to 1 where only a long push in one direction finds the "
        "reward. It slows learning in tasks of balance.",
    )
    drift_steps: float = Field(
        default=20.0, ge=1, description="For how many steps that noise is correlated."
    )
    seeking_steps: int = Field(
        default=100_000, ge=1, description="It fades to nothing over so many steps."
    )
    clip_rewards: bool = Field(
        default=False, description="Learn from the sign of each reward. Reports keep the score."
    )
    sequence: int = Field(
        default=32, ge=1, description="Steps over which a recurrent policy is differentiated."
    )
    learners: int = Field(
        default=1,
        ge=1,
        le=256,
        description="Parts of each minibatch, which are differentiated side by side and summed.",
    )
    device: Literal["cpu", "cuda"] = Field(
        default="cpu", description="Where a torch body learns. Workers always play on CPUs."
    )

"""PPO's settings in terms that every peer has: a job's own, or those tuned for its environment."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import exp
from typing import Any

from gymnasium import Space, spaces

from rlsys.algorithms.ppo.config import PPOConfig
from rlsys.job.schema import Job


@dataclass(frozen=True)
class Settings:
    lanes: int
    #: Steps of all the lanes in an iteration.
    batch: int
    minibatch: int
    epochs: int
    hidden: list[int]
    #: The learning rate at some counts of steps, between which it is interpolated.
    rates: list[tuple[int, float]]
    discount: float = 0.99
    gae_lambda: float = 0.95
    clip: float = 0.2
    entropy: float = 0.0
    value_weight: float = 0.5
    max_gradient_norm: float = 0.5
    #: As `policy.noise`.
    noise: float = 1.0
    relu: bool = False
    #: Whether the policy starts with outputs near zero.
    quiet_start: bool = True
    standardise: bool = False
    #: Divide rewards by the deviation of returns, which is how peers standardise value targets.
    scale_rewards: bool = False
    #: For how many steps state-dependent noise is kept, by a peer that has it. 0 is none.
    noise_steps: int = 0
    #: From the task's rewards to those that are learned from.
    reward: Callable[[Any], Any] | None = None
    #: Whether the critic is one more output of the policy's layers. Only RLlib is asked for this.
    shared: bool = False


def is_ppo(job: Job) -> bool:
    return job.algorithm.name == "ppo"


def like_ours(job: Job, actions: Space) -> Settings:
    """Return a settled job's settings, or for another algorithm's job our PPO's defaults."""
    ppo = PPOConfig(**job.algorithm.settings) if is_ppo(job) else PPOConfig()
    return Settings(
        lanes=job.rollout.lanes,
        batch=job.rollout.lanes * job.rollout.segment,
        minibatch=min(ppo.minibatch, job.rollout.lanes * job.rollout.segment),
        epochs=ppo.epochs,
        hidden=[] if job.policy.body == "linear" else job.policy.hidden,
        rates=[(0, ppo.learning_rate)],
        discount=ppo.discount,
        gae_lambda=ppo.gae_lambda,
        clip=ppo.clip,
        entropy=ppo.noise_entropy if isinstance(actions, spaces.Box) else ppo.entropy,
        value_weight=ppo.value_weight,
        max_gradient_norm=ppo.max_gradient_norm,
        noise=job.policy.noise,
        standardise=job.policy.normalize,
        scale_rewards=True,
    )


def one_pass(job: Job, runners: int, batch: int, pixels: bool) -> Settings:
    """Return the cheapest PPO on a job's network, as the counterpart of REINFORCE."""
    runners = max(1, runners)
    # More environments to a runner are faster until about 64.
    lanes = runners * min(64, max(8, job.rollout.episodes // runners))
    hidden = [] if job.policy.body == "linear" else job.policy.hidden
    settings = Settings(lanes, batch, min(batch, 128) if pixels else batch, 1, hidden, [(0, 5e-5)])
    return replace(settings, discount=job.algorithm.settings.get("discount", 0.99), shared=True)


def _bounded(rewards: Any) -> Any:
    """On the helicopter's own reward, whose crash penalty no critic fits, peers go on crashing."""
    return 0.1 / (1 - 3 * rewards)


#: By an environment's id without its version. All but the helicopter's are those of RL Baselines3
#: Zoo (hyperparams/ppo.yml), with Stable-Baselines3's defaults where it is silent.
TUNED = {
    "Pendulum": Settings(
        4, 4096, 64, 10, [64, 64], [(0, 1e-3)], discount=0.9, noise=0.5, noise_steps=4
    ),
    "LunarLander": Settings(
        16, 16_384, 64, 4, [64, 64], [(0, 3e-4)], discount=0.999, gae_lambda=0.98, entropy=0.01
    ),
    "HalfCheetah": Settings(
        *(1, 512, 64, 20, [256, 256], [(0, 2.0633e-5)]),
        discount=0.98,
        gae_lambda=0.92,
        clip=0.1,
        entropy=0.000401762,
        value_weight=0.58096,
        max_gradient_norm=0.8,
        noise=exp(-2),
        relu=True,
        quiet_start=False,
        standardise=True,
        scale_rewards=True,
    ),
    # The best of three tries with RLlib.
    "rlsys/Helicopter": Settings(
        *(32, 1600, 200, 8, [32], [(0, 0.003), (80_000, 0.0005)]),
        discount=0.95,
        clip=0.3,
        value_weight=1.0,
        max_gradient_norm=1.0,
        noise=0.05,
        reward=_bounded,
    ),
}


def tuned_for(job: Job) -> Settings | None:
    return TUNED.get(job.env.id.rpartition("-v")[0] or job.env.id)

"""The peers' SAC and DQN: at a job's own settings, at their defaults, or at RL Zoo's."""

from dataclasses import dataclass, field, replace
from typing import Any

from gymnasium.spaces import Space, flatdim

from rlsys.job.schema import Job

_MUJOCO = "HalfCheetah", "Ant", "Hopper", "Walker2d", "Humanoid"
_ZOO_DQN = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
}


@dataclass(frozen=True)
class ReplaySettings:
    #: "SAC" or "DQN", and the arguments of that class which differ from its defaults.
    algorithm: str
    arguments: dict[str, Any] = field(default_factory=dict)
    #: Those of the arguments that only SBX has.
    only_sbx: dict[str, Any] = field(default_factory=dict)
    #: The steps over which ε falls, and where it ends.
    exploration: tuple[float, float] = (1, 0.05)
    lanes: int = 1
    #: The steps between two looks at it.
    batch: int = 256
    #: As in `Settings`.
    discount: float = 0.99
    standardise: bool = False
    scale_rewards: bool = False
    reward: None = None


def replays(job: Job) -> bool:
    return job.algorithm.name in ("sac", "dqn")


def like_ours(job: Job, actions: Space) -> ReplaySettings:
    """Stable-Baselines3 has no layer normalisation or policy delay, and no DQN has all of ours."""
    ours, rollout = job.algorithm.settings, job.rollout
    batch, hidden = rollout.lanes * rollout.segment, job.policy.hidden
    arguments = {key: ours[key] for key in ("learning_rate", "learning_starts", "n_steps", "tau")}
    arguments |= {"gamma": ours["discount"], "batch_size": ours["minibatch"]}
    arguments |= {"buffer_size": ours["buffer_size"] or 1_000_000, "train_freq": rollout.segment}
    arguments["gradient_steps"] = updates = max(1, round(batch * ours["updates_per_step"]))
    same = {"lanes": rollout.lanes, "batch": batch, "discount": ours["discount"]}
    same |= {"standardise": job.policy.normalize, "scale_rewards": True}
    if job.algorithm.name == "dqn":
        # Their target network moves between iterations only, so it goes as far at once.
        arguments |= {"tau": 1 - (1 - ours["tau"]) ** updates, "target_update_interval": batch}
        arguments["policy_kwargs"] = {"net_arch": hidden}
        exploration = ours["exploration_steps"], ours["epsilon"]
        return ReplaySettings("DQN", arguments, exploration=exploration, **same)
    network = {"net_arch": {"pi": hidden, "qf": ours["critic_hidden"]}}
    arguments |= {"policy_kwargs": network, "ent_coef": f"auto_{ours['temperature']}"}
    arguments["target_entropy"] = ours["target_entropy"] * flatdim(actions)
    only_sbx = {"policy_delay": ours["policy_delay"]}
    only_sbx["policy_kwargs"] = network | {"layer_norm": job.policy.layer_norm}
    return ReplaySettings("SAC", arguments, only_sbx, **same)


def by_default(job: Job) -> ReplaySettings:
    """Their ε falls over a tenth of the run."""
    return ReplaySettings(str(job.algorithm.name).upper(), exploration=(job.steps / 10, 0.05))


def tuned_for(job: Job) -> ReplaySettings | None:
    """Return those of RL Baselines3 Zoo (hyperparams/sac.yml and dqn.yml)."""
    key = job.algorithm.name, job.env.id.rpartition("-v")[0]
    if key == ("dqn", "LunarLander"):
        arguments = _ZOO_DQN | {"policy_kwargs": {"net_arch": [256, 256]}}
        return ReplaySettings("DQN", arguments, exploration=(12_000, 0.1))
    if key == ("sac", "Pendulum"):
        return ReplaySettings("SAC", {"learning_rate": 1e-3})
    if key[0] == "sac" and key[1] in _MUJOCO:
        return ReplaySettings("SAC", {"learning_starts": 10_000})
    return None


def learning_at_once(settings: ReplaySettings) -> ReplaySettings:
    """For a measurement of speed, which a warm-up without updates would flatter."""
    return replace(settings, arguments=settings.arguments | {"learning_starts": 0})

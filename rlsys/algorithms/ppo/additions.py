"""What rlsys adds to PPO, so that one set of defaults serves many tasks.

Each addition names the key that turns it off. docs/algorithms.md has what each is measured to gain.
"""

from math import cos, inf, pi
from typing import Any

import numpy as np

from rlsys.algorithms import Task, followed_scale
from rlsys.algorithms.ppo.config import PPOConfig

# The learning rate moves by this factor when an update's KL is this many times off its target.
_RATE_FACTOR, _KL_SLACK = 1.3, 1.5
# No further epoch follows one whose KL is this many times the target.
_KL_LIMIT = 2.0
# Stable-Baselines3 takes no step from a minibatch whose KL is this many times the target.
_STANDARD_KL_LIMIT = 1.5
# However confident a policy is, it keeps this share of its target KL.
_LEAST_KL_SHARE = 0.15
# Advantages that are refreshed serve for this many epochs.
_REFRESH_EPOCHS = 2
# The steps by which `boldness` and `critic_boost`, and the floor under rare actions, are halved.
_BOLD_STEPS, _RARE_STEPS = 30_000, 150_000
# The critic's scale moves by this share of the way in each update.
_SCALE_RATE = 0.05
# A sample counts for at most this much more because an older policy drew it.
_MOST_WEIGHT = 2.0


def sampling(config: PPOConfig, task: Task, steps: int, drifts: bool) -> dict[str, Any]:
    """Return the options of `on.sample`.

    Growing segments give a new policy many small updates (off: `first_segment` = 0).
    Drift is temporally correlated action noise, which fades (off: `drift` = 0, the default).
    """
    grown = max(int(steps * config.segment_growth) // task.rollout.lanes, config.first_segment)
    drift = drifts * config.drift * max(0.0, 1 - steps / config.seeking_steps)
    length = min(grown, task.rollout.segment) if config.first_segment else task.rollout.segment
    return {"steps": length, "drift": drift, "drift_steps": config.drift_steps}


def annealing(config: PPOConfig, steps: int) -> float:
    """Return the share of their own values that the `scheduled` keys have after some steps."""
    if not config.schedule_steps:
        return 1.0
    done = min(steps / config.schedule_steps, 1.0)
    left = 1 - done if config.schedule == "linear" else (1 + cos(pi * done)) / 2
    return config.schedule_end + (1 - config.schedule_end) * left


class Schedule:
    """The settings that depend on the steps so far, and on how far updates move the policy.

    Args:
        steps: Those before this iteration's batch.
        played: Those of the batch. Annealing counts them too, as Stable-Baselines3 does.
        entropy: The policy's after the last update, if all its actions are discrete.
    """

    def __init__(
        self, config: PPOConfig, steps: int, played: int, drifts: bool, entropy: float | None
    ) -> None:
        self._config, self._steps = config, steps
        annealed = dict.fromkeys(config.scheduled, annealing(config, steps + played))
        self._rate_factor = annealed.get("learning_rate", 1)
        self.entropy = config.entropy * annealed.get("entropy", 1)
        self.entropy /= 1 + steps / (config.entropy_decay_steps or inf)
        self.noise_entropy = config.noise_entropy * annealed.get("entropy", 1)
        self._decay = 1 + steps / config.decay_steps if config.decay_steps else 1
        # A wider early trust region (off: `boldness` = 0). A policy that drifts has yet to see its
        # goal, and would only hurry to stand still.
        bold = 1 if drifts else 1 + config.boldness / (1 + steps / _BOLD_STEPS)
        self.clip = config.clip * bold**0.5 * annealed.get("clip", 1)
        target, standard = config.target_kl * bold / self._decay, config.preset == "standard"
        # For a confident policy, even a small mean KL is another action in some states
        # (off: `confident_entropy` = 0).
        if entropy is not None and 0 <= entropy < config.confident_entropy:
            target *= max((entropy / config.confident_entropy) ** 2, _LEAST_KL_SHARE)
        # The target falls with the learning rate, or adapting to it would undo the annealing.
        self._target_kl = 0 if standard else target * self._rate_factor
        #: With the standard preset, the KL of a minibatch at which the update ends, if any.
        self.minibatch_kl = _STANDARD_KL_LIMIT * target * standard
        # A bonus on the log-probabilities of rare discrete actions (off: `rare_actions` = 0). Its
        # twin is a penalty on means beyond a continuous action's bounds (off: `bound_weight` = 0).
        self.rare_actions = config.rare_actions / (1 + (steps / _RARE_STEPS) ** 2)

    def learning_rates(self, adapted: float, shared: bool) -> tuple[float, float]:
        """Return the actor's and the critic's. The KL says nothing of a separate critic."""
        fixed = self._config.learning_rate / self._decay
        actor = adapted if self._target_kl else fixed
        # Short segments learn mostly from the critic's estimates (off: `critic_boost` = 0).
        critic = fixed * (1 + self._config.critic_boost / (1 + self._steps / _BOLD_STEPS))
        return actor * self._rate_factor, (actor if shared else critic) * self._rate_factor

    def refreshes(self, epoch: int) -> bool:
        """Whether to compute advantages anew before an epoch (off: `refresh_steps` = 0).

        A young critic changes much within an update.
        """
        return (
            self._steps < self._config.refresh_steps and epoch > 0 and not epoch % _REFRESH_EPOCHS
        )

    def next_learning_rate(self, rate: float, kl: float) -> float:
        """The KL-adaptive learning rate (off: `target_kl` = 0)."""
        target, first = self._target_kl, self._config.learning_rate
        if not target:
            return rate
        factor = _RATE_FACTOR ** ((kl < target / _KL_SLACK) - (kl > target * _KL_SLACK))
        return min(max(rate * factor, first / 100), 3 * first)

    def stops_early(self, kl: float) -> bool:
        """Early stopping of an update's epochs (off: `target_kl` = 0)."""
        return 0 < _KL_LIMIT * self._target_kl < kl


def critic_scale(scale: np.ndarray, moments: np.ndarray, updates: int) -> np.ndarray:
    """The critic learns standardised targets, whatever the rewards' size (off: `scale_critic`)."""
    return followed_scale(scale, moments, max(_SCALE_RATE, 1 / updates))


def lag_weights(newest: np.ndarray, played: np.ndarray) -> np.ndarray:
    """Importance weights, from log-probabilities, for lagging samples (off: `rollout.lag` = 0)."""
    return np.exp(np.minimum(newest - played, np.log(_MOST_WEIGHT)))

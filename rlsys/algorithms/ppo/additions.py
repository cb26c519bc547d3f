"""What rlsys adds to PPO, so that one set of defaults serves many tasks.

Each addition names the key that turns it off. docs/algorithms.md has what each is measured to gain.
"""

from typing import Any

import numpy as np

from rlsys.algorithms import Task, followed_scale
from rlsys.algorithms.ppo.config import PPOConfig

# The learning rate moves by this factor when an update's KL is this many times off its target.
_RATE_FACTOR, _KL_SLACK = 1.3, 1.5
# No further epoch follows one whose KL is this many times the target.
_KL_LIMIT = 2.0
# A growing segment adds one part in this many to the steps so far.
_GROWTH = 8
# The steps by which `boldness`, and the floor under rare actions, are halved.
_BOLD_STEPS, _RARE_STEPS = 30_000, 150_000
# The critic's scale moves by this share of the way in each update.
_SCALE_RATE = 0.05
# A sample counts for at most this much more because an older policy drew it.
_MOST_WEIGHT = 2.0


def sampling(config: PPOConfig, task: Task, steps: int, drifts: bool) -> dict[str, Any]:
    """Return the options of `on.sample`.

    Growing segments give a new policy many small updates (off: `first_segment` = the segment).
    Drift is temporally correlated action noise, which fades (off: `drift` = 0, the default).
    """
    grown = max(steps // (_GROWTH * task.rollout.lanes), config.first_segment)
    drift = drifts * config.drift * max(0.0, 1 - steps / config.seeking_steps)
    length = min(grown, task.rollout.segment)
    return {"steps": length, "drift": drift, "drift_steps": config.drift_steps}


class Schedule:
    """The settings that depend on the steps so far, and on how far updates move the policy."""

    def __init__(self, config: PPOConfig, steps: int, drifts: bool) -> None:
        self._config = config
        self._decay = 1 + steps / config.decay_steps if config.decay_steps else 1
        # A wider early trust region (off: `boldness` = 0). A policy that drifts has yet to see its
        # goal, and would only hurry to stand still.
        bold = 1 if drifts else 1 + config.boldness / (1 + steps / _BOLD_STEPS)
        self.clip = config.clip * bold**0.5
        self._target_kl = config.target_kl * bold / self._decay
        # A bonus on the log-probabilities of rare discrete actions (off: `rare_actions` = 0). Its
        # twin is a penalty on means beyond a continuous action's bounds (off: `bound_weight` = 0).
        self.rare_actions = config.rare_actions / (1 + (steps / _RARE_STEPS) ** 2)

    def learning_rates(self, adapted: float, shared: bool) -> tuple[float, float]:
        """Return the actor's and the critic's. The KL says nothing of a separate critic."""
        fixed = self._config.learning_rate / self._decay
        actor = adapted if self._target_kl else fixed
        return actor, actor if shared else fixed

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

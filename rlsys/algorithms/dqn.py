"""Deep Q-learning (Mnih et al., 2015), with the additions that cost little time.

From Rainbow (Hessel et al., 2018) it has double Q-learning, a dueling head and n-step targets. From
later work it has layer normalisation, Polyak averaging, and advantage learning, which is Munchausen
DQN (Vieillard et al., 2020) at a temperature of 0.
"""

from copy import deepcopy
from typing import Any

import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor

from rlsys.algorithms import (
    InputError,
    LearnerState,
    Metrics,
    Minibatch,
    OffPolicy,
    OffPolicyConfig,
    Optimizer,
    Parameters,
    Task,
    polyak_update,
)

DISTRIBUTION = "rlsys.algorithms:EpsilonGreedy"


class DQNConfig(OffPolicyConfig):
    """Deep Q-learning, for a Discrete space of actions."""

    exploration_steps: int = Field(
        default=10_000,
        ge=1,
        description="The steps over which ε, the share of random actions, falls from 1 to "
        "`epsilon` (`exploration_fraction` in Stable-Baselines3 is a share of the run).",
    )
    epsilon: float = Field(
        default=0.03,
        ge=0,
        le=1,
        description="The final ε (`exploration_final_eps` in Stable-Baselines3).",
    )
    gap: float = Field(
        default=0.5,
        ge=0,
        lt=1,
        description="Advantage learning coefficient: action gaps are learned as 1 / (1 − gap) "
        "times their size, so that noise seldom hides the best action.",
    )
    weight_decay: float = Field(default=0.01, ge=0, description="Weight decay of AdamW.")


def q_values(outputs: Tensor) -> Tensor:
    """Equation 9 of Wang et al. (2016), Q = V + A − mean A. The last output is V."""
    advantages, values = outputs.split([outputs.shape[1] - 1, 1], 1)
    return advantages + (values - advantages.mean(1, True))


def allowed(q: Tensor, masks: Tensor | None) -> Tensor:
    return q if masks is None else q.masked_fill(~masks, -torch.inf)


def td_targets(
    q: Tensor, next_q: Tensor, next_target_q: Tensor, steps: Minibatch, gap: float
) -> Tensor:
    """Equation 4 of van Hasselt et al. (2016) over n steps, less a share of the action's gap.

    The trained network chooses the next action, and the target network values it. The last term
    is the advantage learning operator of Bellemare et al. (2016).
    """
    best = allowed(next_q, steps.next_masks).argmax(1, True)
    targets = steps.rewards.addcmul(steps.discounts, next_target_q.gather(1, best)[:, 0])
    gaps = allowed(q, steps.masks).amax(1) - q.gather(1, steps.samples[:, None])[:, 0]
    return targets - gap * gaps


def td_loss(q: Tensor, samples: Tensor, targets: Tensor) -> Tensor:
    """The loss of Mnih et al. (2015), whose clipped error is the Huber loss's gradient."""
    return torch.nn.functional.huber_loss(q.gather(1, samples[:, None])[:, 0], targets)


def imitation_loss(q: Tensor, steps: Minibatch, weights: Tensor, margin: float = 0.1) -> Tensor:
    """The large-margin loss J_E of Hester et al. (2018), for demonstrated actions."""
    taken = steps.samples[:, None]
    margins = torch.full_like(q, margin).scatter(1, taken, 0)
    return (weights * (allowed(q + margins, steps.masks).amax(1) - q.gather(1, taken)[:, 0])).mean()


class DQN(OffPolicy):
    Config = DQNConfig
    config: DQNConfig

    def __init__(self, config: DQNConfig, task: Task) -> None:
        if task.policy.config.distribution != DISTRIBUTION:
            raise InputError("dqn acts ε-greedily on its Q-values. Remove policy.distribution.")
        super().__init__(config, task)

    @classmethod
    def require_actions(cls, space: spaces.Space) -> None:
        if not isinstance(space, spaces.Discrete):
            raise InputError(
                f'dqn needs a Discrete space of actions, and these are {space}. Use "sac" for '
                'continuous actions, or "ppo" for any.'
            )

    @classmethod
    def defaults(cls, images: bool, atari: bool) -> dict[str, Any]:
        tables = super().defaults(images, atari)
        tables["policy"]["distribution"] = DISTRIBUTION
        if not images:
            tables["rollout"]["segment"] = 16
            tables["algorithm"] |= {"updates_per_step": 0.5}
        if atari:
            slow = {"exploration_steps": 50_000, "learning_starts": 10_000, "tau": 0.005}
            tables["algorithm"] |= {**slow, "epsilon": 0.01}
        return tables

    def exploration(self, steps: int) -> list[float]:
        left = max(0, 1 - steps / self.config.exploration_steps)
        return [self.config.epsilon + (1 - self.config.epsilon) * left]

    def new_learner(self, parameters: Parameters) -> LearnerState:
        config, learner = self.config, super().new_learner(parameters)
        network = learner["actor"]
        optimizer = Optimizer(network.parameters(), config.learning_rate, config.weight_decay)
        return learner | {"target": deepcopy(network), "optimizer": optimizer}

    def update(self, learner: LearnerState, steps: Minibatch) -> Metrics:
        config, network, target = self.config, learner["actor"], learner["target"]
        q = q_values(network(steps.inputs))
        with torch.no_grad():
            # The advantages alone say which action is best.
            next_q = network(steps.next_inputs)[:, :-1], q_values(target(steps.next_inputs))
            targets = td_targets(q, *next_q, steps, config.gap)
        total = loss = td_loss(q, steps.samples, targets)
        if steps.imitation is not None:
            total = loss + imitation_loss(q, steps, steps.imitation)
        learner["optimizer"].step(total)
        polyak_update(target, network, config.tau)
        epsilon = self.exploration(learner["stored"])[0]
        return {"critic_loss": loss, "q_value": targets, "epsilon": epsilon}

"""Soft actor-critic (Haarnoja et al., 2018: "Soft Actor-Critic Algorithms and Applications").

It departs from the paper where that saves steps or time: n-step targets, normalised observations
and rewards, small networks with layer normalisation and a higher learning rate, a delayed actor,
categorical critics, and the lower temperature and higher target entropy of SimbaV2 (Lee et al.,
2025).
"""

from copy import deepcopy
from functools import cache
from math import log
from typing import Annotated, Any

import torch
from gymnasium import Space
from pydantic import Field
from torch import Tensor

from rlsys.algorithms import (
    Critics,
    InputError,
    LearnerState,
    Metrics,
    Minibatch,
    OffPolicy,
    OffPolicyConfig,
    Optimizer,
    Parameters,
    Task,
    is_continuous,
    polyak_update,
)

# A critic has logits for equal bins of values up to this size. Rewards are scaled so that no return
# seen is larger.
_BINS, _LARGEST_VALUE = 51, 5.0
# The standard deviation with which a target is spread over the bins, in widths of a bin.
_SPREAD = 0.75


class SACConfig(OffPolicyConfig):
    """Soft actor-critic, for continuous actions."""

    critic_hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field(
        default=[128, 128],
        min_length=1,
        max_length=16,
        description="Hidden layer sizes of each of the two critics (`net_arch`'s `qf` in "
        "Stable-Baselines3). The actor's are `policy.hidden`.",
    )
    policy_delay: int = Field(
        default=2,
        ge=1,
        description="Policy delay: the critics' gradient steps for each of the actor's.",
    )
    temperature: float = Field(
        default=0.01,
        gt=0,
        description="Initial entropy coefficient α, in units of the scaled return. It is then "
        "learned (`ent_coef` in Stable-Baselines3).",
    )
    target_entropy: float = Field(
        default=-0.5,
        description="Target entropy, in nats for each value of an action that is scaled to "
        "[−1, 1] (`target_entropy` in Stable-Baselines3 is the sum, and by default −1 for each).",
    )
    weight_decay: float = Field(default=0.01, ge=0, description="Weight decay of AdamW.")


@cache
def _bins(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return their edges and their centres."""
    edges = torch.linspace(-_LARGEST_VALUE, _LARGEST_VALUE, _BINS + 1).to(device)
    return edges, (edges[1:] + edges[:-1]) / 2


def q_values(logits: Tensor) -> Tensor:
    return logits.softmax(-1) @ _bins(logits.device)[1]


def histograms(values: Tensor) -> Tensor:
    """HL-Gauss (Imani and White, 2018): the share of each bin in a Gaussian about each value."""
    distances = _bins(values.device)[0] - values.clamp(-_LARGEST_VALUE, _LARGEST_VALUE)[:, None]
    shares = torch.erf(distances / (2**0.5 * _SPREAD * 2 * _LARGEST_VALUE / _BINS)).diff()
    return shares / shares.sum(1, True)


def soft_values(q: Tensor, log_probabilities: Tensor, temperature: Tensor) -> Tensor:
    """Equation 3, V = Q − α · log π, with the lesser of the critics' [2, N] values."""
    return torch.minimum(*q) - temperature * log_probabilities


def critic_loss(logits: Tensor, steps: Minibatch, next_values: Tensor) -> Tensor:
    """Equation 5 over n steps, with a cross-entropy for its square (Farebrother et al., 2024)."""
    targets = histograms(steps.rewards.addcmul(steps.discounts, next_values))
    return -(logits.log_softmax(2) * targets).sum() / len(targets)


def actor_loss(q: Tensor, log_probabilities: Tensor, temperature: Tensor) -> Tensor:
    """Equation 9, for actions that are drawn by the reparameterisation trick."""
    return -soft_values(q, log_probabilities, temperature).mean()


def temperature_loss(log_temperature: Tensor, entropy: Tensor, target_entropy: float) -> Tensor:
    """Equation 18, by log α in place of α, so that α changes by factors."""
    return log_temperature * (entropy - target_entropy)


def imitation_loss(modes: Tensor, samples: Tensor, weights: Tensor) -> Tensor:
    """Equation 7 of Nair et al. (2018), the squared error of the demonstrated actions."""
    return (weights * (modes - samples).square().sum(1)).mean()


class SAC(OffPolicy):
    Config = SACConfig
    config: SACConfig

    def __init__(self, config: SACConfig, task: Task) -> None:
        if not task.policy.config.scale_actions:
            raise InputError("sac squashes actions to their bounds. Remove policy.scale_actions.")
        super().__init__(config, task)

    @classmethod
    def require_actions(cls, space: Space) -> None:
        if not is_continuous(space):
            raise InputError(
                f'sac needs continuous actions, and these are {space}. Use "dqn" for a Discrete '
                'space, or "ppo" for any.'
            )

    @classmethod
    def defaults(cls, images: bool, atari: bool) -> dict[str, Any]:
        tables = super().defaults(images, atari)
        tables["policy"]["distribution"] = "rlsys.algorithms:SquashedGaussian"
        return tables

    def new_learner(self, parameters: Parameters) -> LearnerState:
        config, learner = self.config, super().new_learner(parameters)
        critics = Critics(self.policy, config.critic_hidden, outputs=_BINS).to(config.device)
        log_temperature = torch.tensor(log(config.temperature), device=config.device)
        learned = [*learner["actor"].parameters(), log_temperature.requires_grad_()]
        settings = config.learning_rate, config.weight_decay
        return learner | {
            "critics": critics,
            "targets": deepcopy(critics),
            "log_temperature": log_temperature,
            "critic_optimizer": Optimizer(critics.parameters(), *settings),
            "actor_optimizer": Optimizer(learned, *settings),
        }

    def update(self, learner: LearnerState, steps: Minibatch) -> Metrics:
        config, actor, critics = self.config, learner["actor"], learner["critics"]
        distribution, temperature = actor.distribution, learner["log_temperature"].detach().exp()

        with torch.no_grad():
            noise = torch.randn_like(steps.samples)
            samples, log_probabilities = distribution.draw(actor(steps.next_inputs), noise)
            next_q = q_values(learner["targets"](steps.next_inputs, samples))
            next_values = soft_values(next_q, log_probabilities, temperature)
        logits = critics(steps.inputs, steps.samples)
        learner["critic_optimizer"].step(loss := critic_loss(logits, steps, next_values))
        polyak_update(learner["targets"], critics, config.tau)
        metrics = {"critic_loss": loss, "q_value": next_q, "temperature": temperature}

        if (learner["updates"] + 1) % config.policy_delay == 0:
            outputs = actor(steps.inputs)
            samples, log_probabilities = distribution.draw(outputs, torch.randn_like(noise))
            q = q_values(critics(steps.inputs, samples))
            loss = actor_loss(q, log_probabilities, temperature)
            entropy, target = -log_probabilities.detach().mean(), config.target_entropy
            loss += temperature_loss(learner["log_temperature"], entropy, target * noise.shape[1])
            if steps.imitation is not None:
                loss += imitation_loss(distribution.mode(outputs), steps.samples, steps.imitation)
            learner["actor_optimizer"].step(loss)
        return metrics | {"entropy": -log_probabilities}

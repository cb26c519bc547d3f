"""MAPPO (Yu et al., 2022): PPO whose critic reads more than its policy does."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from rlsys.algorithms import ActorCritic, Batch, Parameters, Parts, Task, robust_merge
from rlsys.algorithms.interface import LearnerState
from rlsys.algorithms.ppo.algorithm import PPO
from rlsys.algorithms.ppo.config import PPOConfig
from rlsys.core.statistics import no_moments
from rlsys.policies.network import BackwardParts, Network, Perceptron
from rlsys.policies.normalization import Normalizer


@dataclass(frozen=True)
class CentralBatch(Batch):
    #: The critic's inputs, a row for each of `features`.
    states: Any = None


class CentralPPO(PPO):
    """Args: `width` is that of the critic's inputs."""

    def __init__(self, config: PPOConfig, task: Task, width: int) -> None:
        super().__init__(config, task)
        self._width, self._normalizer = width, Normalizer(np.zeros(width, bool))

    def new_learner(self, parameters: Parameters) -> LearnerState:
        return super().new_learner(parameters) | {"state_moments": no_moments(self._width)}

    def update(self, learner: LearnerState, state: Any, parts: Parts, *rest: Any) -> Any:
        batches: list[Any] = parts.batches
        own = [self._normalizer.moments(each.states[each.at[each.valid]]) for each in batches]
        learner["state_moments"] = reduce(robust_merge, parts.gather(own), learner["state_moments"])
        self._normalizer.load(learner["state_moments"])
        return super().update(learner, state, parts, *rest)

    def _inputs(self, batch: Any) -> Callable[[Any], Any]:
        actor, states = super()._inputs(batch), self._normalizer(batch.states)
        return lambda rows: (actor(rows), states[rows])

    def _new_model(self, device: str) -> ActorCritic:
        critic = _Critic(self._width, self.task.policy.config.hidden, 1)
        model = ActorCritic(self.policy, device, critic)
        critic.actor = model.networks[0]
        return model


class _Critic(Perceptron):
    """It runs on NumPy, beside an actor whose weights may be tensors."""

    actor: Network

    def load(self, weights: Any) -> None:
        super().load(self.actor.to_host(weights))

    def differentiate_parts(self, *given: Any) -> tuple[np.ndarray, BackwardParts]:
        values, backward = super().differentiate_parts(*given)
        return values, lambda upstream: list(map(self.actor.to_device, backward(upstream)))

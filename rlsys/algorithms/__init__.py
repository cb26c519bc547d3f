"""The parts that algorithms are built from. The built-in ones import nothing else of rlsys."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlsys.algorithms.advantages import followed_scale, gae, standardising
from rlsys.algorithms.interface import (
    Algorithm,
    AlgorithmConfig,
    Executor,
    LearnerState,
    Metrics,
    State,
)
from rlsys.algorithms.optimizer import Adam, clip_grad_norm, moving_average
from rlsys.algorithms.parts import Parts
from rlsys.algorithms.replay.buffer import ReplayBuffer
from rlsys.core.chunk import Chunk
from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.reduction import combine
from rlsys.core.robust import robust_merge, robust_moments
from rlsys.core.scenarios import Purpose, Shard, Stream, stream
from rlsys.core.statistics import (
    deviation,
    discounted_sums,
    less_mean_of_others,
    merge_moments,
    moments_of,
)
from rlsys.policies.actor_critic import ActorCritic
from rlsys.policies.distributions import is_continuous, masked_logits
from rlsys.policies.policy import Policy
from rlsys.policies.population import Population
from rlsys.sampling.batch import Batch
from rlsys.sampling.guide import Guidance
from rlsys.sampling.rollout import Rollout
from rlsys.sampling.task import Task

# These import torch, which algorithms on NumPy do without.
_ON_TORCH = {
    "algorithms.modules": ("Critics", "Optimizer", "PolicyModule", "polyak_update"),
    "algorithms.off_policy": ("Minibatch", "OffPolicy", "OffPolicyConfig"),
    "policies.exploring_distributions": ("EpsilonGreedy", "SquashedGaussian"),
}

if TYPE_CHECKING:
    from rlsys.algorithms.modules import Critics, Optimizer, PolicyModule, polyak_update
    from rlsys.algorithms.off_policy import Minibatch, OffPolicy, OffPolicyConfig
    from rlsys.policies.exploring_distributions import EpsilonGreedy, SquashedGaussian
else:

    def __getattr__(name: str) -> Any:
        for home, names in _ON_TORCH.items():
            if name in names:
                return getattr(import_module(f"rlsys.{home}"), name)
        raise AttributeError(f"module 'rlsys.algorithms' has no attribute {name!r}")

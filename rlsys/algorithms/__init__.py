"""The parts that algorithms are built from. The built-in ones import nothing else of rlsys."""

from rlsys.algorithms.advantages import followed_scale, gae, standardising
from rlsys.algorithms.interface import (
    Algorithm,
    AlgorithmConfig,
    Executor,
    LearnerState,
    Metrics,
    State,
)
from rlsys.algorithms.optimizer import Adam, clip_grad_norm
from rlsys.algorithms.parts import Parts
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
from rlsys.policies.distributions import masked_logits
from rlsys.policies.policy import Policy
from rlsys.policies.population import Population
from rlsys.sampling.batch import Batch
from rlsys.sampling.guide import Guidance
from rlsys.sampling.rollout import Rollout
from rlsys.sampling.task import Task

"""From a segment to what each of its steps has to teach."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rlsys.algorithms.advantages import lane_advantages, standardising
from rlsys.algorithms.ppo.config import PPOConfig
from rlsys.core.statistics import moments_of
from rlsys.policies.actor_critic import ActorCritic
from rlsys.policies.distributions import restricted
from rlsys.policies.network import chunks
from rlsys.policies.policy import Policy
from rlsys.sampling.batch import Segment
from rlsys.sampling.guide import Guidance

# A sample counts for at most this much more because an older policy drew it.
_MOST_WEIGHT = 2.0


class Samples(NamedTuple):
    """An iteration's steps, flat."""

    #: Gives the body's inputs for some rows.
    look: Callable[[Any], np.ndarray]
    memory: np.ndarray
    #: The row of `look` and `memory` for each step.
    at: np.ndarray
    samples: np.ndarray
    #: Which outputs the action masks allowed, or None if they all were.
    allowed: np.ndarray | None
    #: Log-probabilities under the policy that this update starts from.
    before: np.ndarray
    #: Standardised, and weighted for having been drawn by an older policy.
    advantages: np.ndarray
    #: For the value, in units of reward.
    targets: np.ndarray


def judge(
    segment: Segment,
    policy: Policy,
    model: ActorCritic,
    value_scale: np.ndarray,
    config: PPOConfig,
    guidance: Guidance,
) -> tuple[Samples, np.ndarray]:
    """Also return the moments of the raw advantages, the shaping credit and the targets."""
    features, kept = segment.features, segment.kept
    if isinstance(features, np.ndarray) and features.dtype != np.uint8:
        look: Any = policy.inputs(features).__getitem__
    else:  # Images stay bytes, and are scaled a minibatch at a time.
        look = lambda rows: policy.inputs(features[rows])  # noqa: E731
    parts = []
    for rows in chunks(len(features), config.minibatch):
        memory = segment.memory[rows]
        parts.append(model.differentiate(look(rows), np.ones((1, len(memory)), bool), memory)[:2])
    outputs, values = map(np.concatenate, zip(*parts, strict=True))
    values = value_scale[0] + value_scale[1] * values.astype(float)

    rewards = segment.bonus + (np.sign(segment.rewards) if config.clip_rewards else segment.rewards)
    now, following = values[segment.at], np.where(segment.terminated, 0, values[segment.after])
    raw = lane_advantages(
        rewards, now, following, segment.ended, config.discount, config.gae_lambda
    )
    moments = moments_of(np.column_stack([raw[kept], segment.credit[kept], (raw + now)[kept]]))
    a, b, c = standardising(moments, guidance)

    at, samples = segment.at.ravel(), np.concatenate(segment.samples)
    allowed = None if segment.allowed.all() else np.concatenate(segment.allowed)
    before = policy.distribution.log_probability(restricted(outputs[at], allowed), samples)
    weights = np.exp(np.minimum(before - segment.log_probabilities.ravel(), np.log(_MOST_WEIGHT)))
    advantages = (weights * (a * raw + b * segment.credit + c).ravel()).astype(np.float32)
    targets = (raw + now).ravel()
    return Samples(look, segment.memory, at, samples, allowed, before, advantages, targets), moments

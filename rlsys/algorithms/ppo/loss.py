"""The gradient of PPO's objective on a minibatch."""

from copy import copy
from dataclasses import dataclass

import numpy as np

from rlsys.algorithms.ppo.samples import Samples
from rlsys.policies.actor_critic import ActorCritic
from rlsys.policies.distributions import restricted
from rlsys.policies.policy import Policy


def clipped_slopes(ratios: np.ndarray, advantages: np.ndarray, clip: float) -> np.ndarray:
    """The derivative of min(ratio · A, clip(ratio) · A) by the log-probability."""
    return ratios * advantages * (np.sign(advantages) * (ratios - 1) < clip)


@dataclass(frozen=True)
class Objective:
    """As it stands in one iteration. The samples' targets are in the value's own units."""

    policy: Policy
    data: Samples
    clip: float
    value_weight: float
    #: The weights of the entropy of discrete and of continuous actions.
    entropy: float
    noise_entropy: float
    rare_actions: float

    def gradient(
        self, weights: np.ndarray, model: ActorCritic, batch: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the summed gradient of some sequences, and their steps, KL, clips and entropy.

        Args:
            weights: The policy's, and then the value's.
            batch: [L, sequences] numbers of steps, with −1 after a sequence's end.
        """
        policy, data, head = self.policy, self.data, copy(self.policy.distribution)
        model.load(weights[: policy.body_size], weights[policy.size :])
        head.weights = weights[policy.body_size : policy.size]
        steps = batch[mask := batch >= 0]
        samples, rows = data.samples[steps], data.at[steps]
        memory = data.memory[rows[: mask.shape[1]]]
        outputs, values, backward = model.differentiate(data.look(rows), mask, memory)
        if data.allowed is not None:
            outputs = restricted(outputs, data.allowed[steps])

        chances, score = head.log_probability(outputs, samples), head.score(outputs, samples)
        entropy, spreading = head.entropy(outputs)
        by_outputs = self.entropy * spreading[0] + head.explorable(outputs, self.rare_actions)
        change = np.minimum(chances - data.before[steps], 20, dtype=np.float32)
        ratios = np.exp(change)
        slopes = clipped_slopes(ratios, data.advantages[steps], self.clip)
        by_head = slopes @ score[1] + self.noise_entropy * spreading[1].sum(axis=0)
        by_values = self.value_weight * (data.targets[steps] - values)
        body, value = backward(slopes[:, None] * score[0] + by_outputs, by_values)

        clipped = np.count_nonzero(np.abs(ratios - 1) > self.clip)
        sums = np.array([len(steps), (ratios - 1 - change).sum(), clipped, entropy.sum()])
        return np.concatenate([body, by_head, value]), sums

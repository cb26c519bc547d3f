"""Keeps any algorithm's steps from wrecking a clone.

Step sizes are made for a new policy with much noise. A clone has little, and a value that knows
nothing yet. So each iteration's step is shortened to a small change on some demonstrated steps.
"""

import io
from typing import NamedTuple, Self

import numpy as np

from rlsys.core.data import Parameters
from rlsys.policies.distributions import restricted
from rlsys.policies.policy import Policy

#: The most that an iteration may change the policy, in nats, and after how many it gets there.
MOST_CHANGE, WARM_UP = 0.02, 20
_ROWS, _DRAWS, _TRIES = 128, 4, 8


class TrustRegion(NamedTuple):
    #: Packed by `mask`, as a body takes them.
    features: np.ndarray
    mask: np.ndarray
    allowed: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, mask: np.ndarray, allowed: np.ndarray) -> Self:
        mask = mask[: max(1, _ROWS // mask.shape[1])]
        return cls(features[: mask.sum()], mask, allowed[: mask.sum()])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        file = io.BytesIO(data)
        return cls(*(np.load(file, allow_pickle=False) for _ in cls._fields))

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        for array in self:
            np.save(file, array, allow_pickle=False)
        return file.getvalue()

    def held(self, policy: Policy, old: Parameters, new: Parameters, iteration: int) -> Parameters:
        """Return the new weights, or a point on the way there whose KL is within the limit."""
        limit, head = MOST_CHANGE * min(1, (iteration + 1) / WARM_UP) ** 2, policy.distribution
        dice, before = np.random.default_rng(0), self._outputs(policy, old)
        noise = dice.standard_normal if head.normal_noise else dice.random
        samples = head.sample(before, noise(before.shape))
        chances = head.log_probability(before, samples)
        for _ in range(_TRIES):
            found = head.log_probability(self._outputs(policy, new), samples)
            # For a short step, the KL is half the mean square of this change.
            if not (change := np.mean(np.square(found - chances, dtype=float)) / 2) > limit:
                return new
            share = np.float32(max(0.9 * (limit / change) ** 0.5, 0.05))
            new = new._replace(weights=old.weights + share * (new.weights - old.weights))
        return old

    def _outputs(self, policy: Policy, parameters: Parameters) -> np.ndarray:
        policy.load(parameters)
        outputs = policy.network.outputs(policy.inputs(self.features), self.mask)
        return np.tile(restricted(outputs, self.allowed), (_DRAWS, 1))

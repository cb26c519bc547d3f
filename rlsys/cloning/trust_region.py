"""A trust region around a clone, which keeps any algorithm's updates from wrecking it.

Learning rates are made for a new policy with much noise. A clone has little, and a critic that
knows nothing yet. So each iteration's update is scaled down to a small KL on demonstrated steps.
"""

import io
from typing import NamedTuple, Self

import numpy as np

from rlsys.algorithms import Algorithm, Executor, Metrics, Parameters, Policy, State, masked_logits
from rlsys.algorithms.interface import Wrapper
from rlsys.core.data import plain_copy
from rlsys.policies.spec import PolicySpec
from rlsys.training.accounting import checked_state

#: The most that an iteration may change the policy, as a KL, and the iterations of warm-up.
MOST_CHANGE, WARM_UP = 0.02, 20
_ROWS, _DRAWS, _TRIES = 128, 4, 8


class ReferenceSteps(NamedTuple):
    """The demonstrated steps on which the KL is measured."""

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


class TrustRegion(Wrapper):
    def __init__(self, inner: Algorithm | Wrapper, spec: PolicySpec, steps: ReferenceSteps) -> None:
        super().__init__(inner)
        self._policy, self._steps = Policy(spec, greedy=False), steps

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        old = plain_copy(state["policy"])
        state, metrics = self.inner.iterate(state, on)
        new = checked_state(state, old)["policy"]
        if all(np.isfinite(part).all() for part in new):
            state = {**state, "policy": self._within(old, new, on.iteration)}
        return state, metrics

    def _within(self, old: Parameters, new: Parameters, iteration: int) -> Parameters:
        """Return the new weights, or a point on the way there whose KL is within the limit."""
        limit = MOST_CHANGE * min(1, (iteration + 1) / WARM_UP) ** 2
        distribution = self._policy.distribution
        generator, before = np.random.default_rng(0), self._outputs(old)
        noise = generator.standard_normal if distribution.normal_noise else generator.random
        samples = distribution.sample(before, noise(before.shape))
        old_log_probabilities = distribution.log_probability(before, samples)
        for _ in range(_TRIES):
            found = distribution.log_probability(self._outputs(new), samples)
            # For a short step, the KL is half the mean square of this change.
            kl = np.mean(np.square(found - old_log_probabilities, dtype=float)) / 2
            if not kl > limit:
                return new
            share = np.float32(max(0.9 * (limit / kl) ** 0.5, 0.05))
            new = new._replace(weights=old.weights + share * (new.weights - old.weights))
        return old

    def _outputs(self, parameters: Parameters) -> np.ndarray:
        policy, steps = self._policy, self._steps
        policy.load(parameters)
        outputs = policy.network.outputs(policy.inputs(steps.features), steps.mask)
        return np.tile(masked_logits(outputs, steps.allowed), (_DRAWS, 1))

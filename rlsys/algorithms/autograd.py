"""Any policy as a torch module, for algorithms that write their loss with autograd."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlsys.core.data import Parameters
from rlsys.core.robust import robust_merge
from rlsys.policies.distributions import masked_logits
from rlsys.policies.policy import Policy
from rlsys.sampling.rollout import Rollout


class TorchPolicy(torch.nn.Module):
    """Its one parameter holds all the policy's weights, whatever its body and its actions.

    Args:
        rollout: The episodes on whose steps it is called.
    """

    def __init__(self, policy: Policy, parameters: Parameters, rollout: Rollout) -> None:
        super().__init__()
        self.weights = torch.nn.Parameter(torch.tensor(parameters.weights))
        features = policy.features(rollout.observations, rollout.decision.actions, rollout.mask)
        self._moments = robust_merge(parameters.moments, policy.moments(features))
        self._policy, self._rollout = policy, rollout
        policy.load(self.learned())
        self._inputs = policy.inputs(features)[rollout.acted_on]

    @cached_property
    def inputs(self) -> Tensor:
        """[steps, width]: the observations that were acted on, flat and standardised."""
        self._policy.load(self.learned())
        return torch.from_numpy(self._policy.floats(self._inputs)).flatten(1).float()

    def forward(self) -> tuple[Tensor, Tensor]:
        """Return the log-probability of each step's action, and the entropy there."""
        self._policy.load(self.learned())
        return _Steps.apply(self.weights, self._policy, self._inputs, self._rollout)

    def learned(self) -> Parameters:
        """Return the weights, with statistics of the observations that include the rollout's."""
        return Parameters(self.weights.detach().numpy().copy(), self._moments)


class _Steps(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, weights: Tensor, policy: Policy, inputs: np.ndarray, rollout: Rollout
    ) -> tuple[Tensor, Tensor]:
        head, samples = policy.distribution, rollout.decision.samples
        assert samples is not None
        outputs = masked_logits(policy.network.outputs(inputs, rollout.mask), rollout.action_masks)
        entropy, slopes = head.entropy(outputs)
        context.slopes = np.hstack(head.score(outputs, samples)), np.hstack(slopes)
        context.given = policy, inputs, rollout.mask, weights.detach().numpy().copy()
        chances = head.log_probability(outputs, samples)
        return torch.tensor(chances).float(), torch.tensor(entropy).float()

    @staticmethod
    def backward(context: Any, *factors: Tensor) -> tuple[Tensor | None, ...]:
        policy, inputs, mask, weights = context.given
        policy.network.load(weights[: policy.body_size])
        slope = sum(f.numpy()[:, None] * s for f, s in zip(factors, context.slopes, strict=True))
        with torch.enable_grad():
            gradient = policy.gradients(inputs, mask, [np.float32(slope)])[0]
        return torch.from_numpy(gradient), None, None, None

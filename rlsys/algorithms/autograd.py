"""Any policy as a torch module, for algorithms that write their loss with autograd."""

from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlsys.core.data import Parameters, mapped
from rlsys.core.errors import InputError
from rlsys.core.robust import robust_merge
from rlsys.envs.actions import Actions
from rlsys.envs.observations import Observations
from rlsys.envs.spaces import outline
from rlsys.policies.distributions import masked_logits
from rlsys.policies.network import unflatten
from rlsys.policies.policy import Policy
from rlsys.policies.torch_distributions import Distribution, masked, torch_distribution
from rlsys.sampling.rollout import Rollout


class TorchPolicy(torch.nn.Module):
    """Its one parameter holds all the policy's weights, whatever its network and its actions.

    Its methods take N observations as a `Batch` nests them, each part an [N, ...] array or tensor.

    Args:
        rollout: Episodes for `forward` and `inputs`, whose observations join the statistics.
    """

    #: The running statistics by which observations are normalised.
    moments: Tensor

    def __init__(
        self, policy: Policy, parameters: Parameters, rollout: Rollout | None = None
    ) -> None:
        super().__init__()
        self.weights = torch.nn.Parameter(torch.tensor(parameters.weights))
        # With a rollout it lasts for one iteration, and an older state_dict must not undo that.
        self.register_buffer("moments", torch.tensor(parameters.moments), rollout is None)
        # A module that is kept has a `Policy` of its own, so that no other module can affect it.
        self._policy, self._rollout = Policy(policy.spec) if rollout is None else policy, rollout
        space, self._actions = policy.spec.observation_space, Actions(policy.spec.action_space)
        if policy.spec.belief:
            space = spaces.Box(-np.inf, np.inf, policy.preprocessor.shape, np.float64)
        self._observations = Observations(space, any_length=True)
        #: The width of what `preprocess` returns.
        self.input_size = prod(policy.preprocessor.scaling().shape)
        if rollout is not None:
            features = policy.features(rollout.observations, rollout.decision.actions, rollout.mask)
            self._observe(features)
            policy.load(self.learned())
            self._inputs = policy.inputs(features)[rollout.acted_on]

    @property
    def distribution(self) -> Distribution:
        return torch_distribution(self._policy, self.weights)

    def load(self, parameters: Parameters) -> None:
        self.weights.data.copy_(torch.tensor(parameters.weights))
        self.moments.copy_(torch.tensor(parameters.moments))

    def learned(self) -> Parameters:
        """Return a copy of the weights and of the observations' statistics."""
        return Parameters(_array(self.weights).copy(), _array(self.moments).copy())

    def observe(self, observations: Any) -> None:
        """Add observations to the running statistics."""
        self._observe(self._features(observations))

    def preprocess(self, observations: Any) -> Tensor:
        """Return [N, input_size] floats: observations as the network gets them, but flat."""
        return self._preprocessed(observations).flatten(1)

    def outputs(self, observations: Any, masks: Any = None, hidden_states: Any = None) -> Tensor:
        """Return the network's [N, width] outputs, such as masked logits or means."""
        network, inputs = self._policy.network, self._preprocessed(observations)
        weights, count = unflatten(self.weights, network.shapes), len(inputs)
        if network.hidden_width:
            what = "a recurrent policy's hidden_states, from batch.hidden_states[batch.at],"
            states = self._tensor(what, hidden_states, count, network.hidden_width).float()
            outputs, _ = network.on_tensors(weights, (inputs, states))
        else:
            outputs = network.on_tensors(weights, inputs)
        if masks is None:
            return outputs
        return masked(outputs, self._tensor("masks", masks, count, self._actions.flags).bool())

    def score(
        self, observations: Any, samples: Any, masks: Any = None, hidden_states: Any = None
    ) -> tuple[Tensor, Tensor]:
        """Return the [N] log-probabilities of `Batch.samples`, and the [N] entropies."""
        outputs, distribution = self.outputs(observations, masks, hidden_states), self.distribution
        if isinstance(self._actions.space, spaces.Discrete):
            samples = self._tensor("samples", samples, len(outputs)).long()
        else:
            samples = self._tensor("samples", samples, len(outputs), len(self._actions.low)).float()
        return distribution.log_probability(outputs, samples), distribution.entropy(outputs)

    @cached_property
    def inputs(self) -> Tensor:
        """[steps, width]: the rollout's observations that were acted on, flat and standardised."""
        self._load_for_rollout()
        return torch.from_numpy(self._policy.floats(self._inputs)).flatten(1).float()

    def forward(self) -> tuple[Tensor, Tensor]:
        """Return the log-probability of the action of each step of the rollout, and the entropy."""
        self._load_for_rollout()
        return _Steps.apply(self.weights, self._policy, self._inputs, self._rollout)

    def _load_for_rollout(self) -> None:
        if self._rollout is None:
            raise InputError(
                "This TorchPolicy was made without a rollout. Give the observations to its "
                "outputs(), score() or preprocess()."
            )
        self._policy.load(self.learned())

    def _observe(self, features: np.ndarray) -> None:
        merged = robust_merge(_array(self.moments), self._policy.moments(features))
        self.moments = torch.tensor(merged, device=self.moments.device)

    def _features(self, observations: Any) -> np.ndarray:
        try:
            return self._observations.from_nested(mapped(observations, Tensor, _array))
        except ValueError as error:
            raise InputError(
                f"TorchPolicy takes N observations of {outline(self._observations.space)}, but "
                f"{error}. Make each part [N, ...], as in batch.observations[batch.valid]."
            ) from None

    def _preprocessed(self, observations: Any) -> Tensor:
        self._policy.standardise_by(_array(self.moments))
        floats = self._policy.floats(self._policy.inputs(self._features(observations)))
        return torch.tensor(floats, dtype=torch.float32, device=self.weights.device)

    def _tensor(self, name: str, given: Any, *shape: int) -> Tensor:
        if np.shape(given) != shape:
            found = "none" if given is None else f"the shape {list(np.shape(given))}"
            raise InputError(
                f"TorchPolicy needs {name} of the shape {list(shape)}, and got {found}."
            )
        tensor = given if isinstance(given, Tensor) else torch.tensor(given)
        return tensor.to(self.weights.device)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


class _Steps(torch.autograd.Function):
    """Scores whole episodes with the policy's own code, which backpropagates through time."""

    @staticmethod
    def forward(
        context: Any, weights: Tensor, policy: Policy, inputs: np.ndarray, rollout: Rollout
    ) -> tuple[Tensor, Tensor]:
        distribution, samples = policy.distribution, rollout.decision.samples
        outputs = masked_logits(policy.network.outputs(inputs, rollout.mask), rollout.action_masks)
        entropy, gradients = distribution.entropy(outputs)
        context.gradients = np.hstack(distribution.score(outputs, samples)), np.hstack(gradients)
        context.given = policy, inputs, rollout.mask, _array(weights).copy()
        log_probabilities = distribution.log_probability(outputs, samples)
        return torch.tensor(log_probabilities).float(), torch.tensor(entropy).float()

    @staticmethod
    def backward(context: Any, *factors: Tensor) -> tuple[Tensor | None, ...]:
        policy, inputs, mask, weights = context.given
        policy.network.load(weights[: policy.body_size])
        total = sum(f.numpy()[:, None] * g for f, g in zip(factors, context.gradients, strict=True))
        with torch.enable_grad():
            gradient = policy.gradients(inputs, mask, [np.float32(total)])[0]
        return torch.from_numpy(gradient), None, None, None

"""Torch modules and an optimiser for algorithms that make many small gradient steps.

At such sizes each call into torch costs as much as its arithmetic, so they make few calls.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlsys.core.data import Parameters
from rlsys.policies.network import Network, unflatten
from rlsys.policies.policy import Policy
from rlsys.policies.torch_distributions import Distribution, masked, torch_distribution
from rlsys.policies.torch_networks import TorchNetwork

# How many features a critic's encoder makes of pictures.
_ENCODED = 64


class PolicyModule(nn.Module):
    """The job's feed-forward network, called on what `inputs` has made of observations."""

    def __init__(self, policy: Policy, parameters: Parameters, device: str = "cpu") -> None:
        super().__init__()
        self._policy, self._device = Policy(policy.spec), device
        self._network = network = self._policy.network
        network.move_to(device)
        self.body = network.module if isinstance(network, TorchNetwork) else _Flat(network, device)
        self.load(parameters)

    @property
    def distribution(self) -> Distribution:
        return self._distribution

    def forward(self, inputs: Tensor, masks: Tensor | None = None) -> Tensor:
        return self.body(inputs) if masks is None else masked(self.body(inputs), masks)

    def inputs(self, features: np.ndarray) -> Tensor:
        """Normalise rows of `Batch.features`, and move them to the device."""
        inputs = self._policy.inputs(features)
        if isinstance(self._network, TorchNetwork):
            return self._network.as_tensor(inputs)
        return torch.tensor(inputs, dtype=torch.float32, device=self._device)

    def load(self, parameters: Parameters) -> None:
        self._parameters_loaded = parameters
        self._policy.standardise_by(parameters.moments)
        weights = torch.tensor(parameters.weights, device=self._device)
        self._distribution = torch_distribution(self._policy, weights)
        for own, part in zip(
            self._tensors(), unflatten(weights, self._network.shapes).values(), strict=True
        ):
            own.detach().copy_(part)

    def learned(self) -> Parameters:
        """Return the weights. The statistics and the distribution's own are those last loaded."""
        weights, moments = self._parameters_loaded
        body = torch.cat([each.detach().reshape(-1) for each in self._tensors()]).cpu().numpy()
        return Parameters(np.concatenate([body, weights[len(body) :]]), moments)

    def _tensors(self) -> list[Tensor]:
        """In the order of the network's `shapes`."""
        found = [*self.body.parameters(), *self.body.buffers()]
        return [each for each in found if each.is_floating_point()]


class _Flat(nn.Module):
    """A network that otherwise runs on NumPy."""

    def __init__(self, network: Network, device: str) -> None:
        super().__init__()
        self._network = network
        zeros = [torch.zeros(shape, device=device) for shape in network.shapes.values()]
        self.weights = nn.ParameterList(zeros)

    def forward(self, inputs: Tensor) -> Tensor:
        named = dict(zip(self._network.shapes, self.weights, strict=True))
        return self._network.on_tensors(named, inputs)


class Critics(nn.Module):
    """Several Q-functions of continuous actions, computed by batched matrix products.

    Each has ReLU layers with layer normalisation, which keeps values from diverging (Ball et al.,
    2023). Pictures first pass through one encoder, which is a network of the policy's kind.
    """

    def __init__(
        self, policy: Policy, hidden: Sequence[int], count: int = 2, outputs: int = 1
    ) -> None:
        super().__init__()
        preprocessor, self._count = policy.preprocessor, count
        shape, self.encoder = preprocessor.scaling().shape, nn.Sequential(nn.Flatten())
        if isinstance(policy.network, TorchNetwork) and (preprocessor.pictures or len(shape) > 2):
            module = policy.build_network(_ENCODED, "critic").module  # type: ignore[attr-defined]
            if last := [each for each in module.modules() if isinstance(each, nn.Linear)][-1:]:
                last[0].reset_parameters()  # A policy's starts at zero.
            shape, self.encoder = (_ENCODED,), nn.Sequential(module, nn.LayerNorm(_ENCODED))
        actions = torch_distribution(policy, torch.zeros(policy.size)).size
        # Among many observed values, a few actions would hardly move the first layer.
        self._action_gain = 2 * max(1, prod(shape) / actions) ** 0.5
        self._layers: list[tuple[Tensor, Tensor]] = []
        for fan_in, fan_out in pairwise([prod(shape) + actions, *hidden, outputs]):
            draws = (torch.rand(count, rows, fan_out) * 2 - 1 for rows in (fan_in, 1))
            weight, bias = (nn.Parameter(each / fan_in**0.5) for each in draws)
            self._layers.append((weight, bias))
        self.weights = nn.ParameterList(each for layer in self._layers for each in layer)
        for each in self._layers[-1]:
            nn.init.zeros_(each)

    def forward(self, inputs: Tensor, samples: Tensor) -> Tensor:
        """Return [count, N] values, or [count, N, outputs], of samples between −1 and 1."""
        values = torch.cat([self.encoder(inputs), self._action_gain * samples], 1)
        values = values.expand(self._count, -1, -1)
        for weight, bias in self._layers[:-1]:
            values = torch.baddbmm(bias, values, weight)
            values = torch.layer_norm(values, values.shape[2:]).relu_()
        weight, bias = self._layers[-1]
        return torch.baddbmm(bias, values, weight).squeeze(2)


class Optimizer:
    """AdamW (Loshchilov and Hutter, 2019), as one call of torch's fused kernel for each step.

    `torch.optim` would add a second of imports to every start, and its bookkeeping to every step.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        weight_decay: float = 0.0,
        epsilon: float = 1e-8,
    ) -> None:
        self.learning_rate = learning_rate
        self._parameters = [each for each in parameters if each.requires_grad]
        self._moments = [[torch.zeros_like(each) for each in self._parameters] for _ in range(2)]
        self._steps = torch.zeros((), device=self._parameters[0].device)
        self._settings: Any = {"beta1": 0.9, "beta2": 0.999, "eps": epsilon}
        self._settings |= {"weight_decay": weight_decay, "amsgrad": False, "maximize": False}

    def step(self, loss: Tensor) -> None:
        """Descend a scalar loss. No other module's gradients are computed, and none are kept."""
        found = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():
            # The kernel pairs values by their place in memory.
            gradients = [
                each if each.stride() == own.stride() else torch.empty_like(own).copy_(each)
                for each, own in zip(found, self._parameters, strict=True)
            ]
            steps = [self._steps.add_(1)] * len(gradients)
            first, second = self._moments
            lists: Any = self._parameters, gradients, first, second, [], steps
            torch._fused_adamw_(*lists, lr=self.learning_rate, **self._settings)

    def state_dict(self) -> dict[str, Any]:
        return {"moments": self._moments, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps.copy_(state["steps"])
        for own, saved in zip(self._moments, state["moments"], strict=True):
            torch._foreach_copy_(own, [each.to(self._steps.device) for each in saved])


@torch.no_grad()
def polyak_update(target: nn.Module, source: nn.Module, tau: float) -> None:
    """Move a target network's parameters the share `tau` of the way to the source's."""
    torch._foreach_lerp_(list(target.parameters()), list(source.parameters()), tau)

"""One step of a policy as a torch module, from raw observations to actions, for tracing."""

from copy import deepcopy
from math import prod
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlsys.envs.actions import Actions
from rlsys.envs.observations import Observations
from rlsys.envs.spaces import is_text, leaves
from rlsys.exchange.filters import traceable_filter
from rlsys.policies.distributions import FORBIDDEN, action_scale
from rlsys.policies.network import unflatten
from rlsys.policies.normalization import MOST_EXCESS
from rlsys.policies.policy import Policy
from rlsys.policies.table import LookupTable
from rlsys.policies.text import TEXT_WIDTH
from rlsys.policies.torch_networks import RecurrentNetwork, TorchNetwork

MASK, MEMORY = "action_mask", "memory"
# In standard deviations.
_LARGE_OFFSET = 1e4
_CHOICES = spaces.Discrete | spaces.MultiDiscrete


class Actor(nn.Module):
    """Args: `masked` asks for a mask as an input, unless the observation holds one."""

    def __init__(self, policy: Policy, weights: np.ndarray, masked: bool) -> None:
        super().__init__()
        spec, self._scaling = policy.spec, policy.scaling()
        self._actions, self._belief = Actions(spec.action_space), traceable_filter(spec.belief)
        self.body = _body(policy, weights)
        self._recurrent = isinstance(policy.network, RecurrentNetwork)
        self._remembered = policy.network.hidden_state.shape[1]
        #: The parts of an observation, by the names of their inputs.
        self.parts = _named("observation", spec.observation_space)
        self._fields = dict(
            zip(Observations(spec.observation_space).parts, self.parts, strict=True)
        )
        #: The type and the shape of one row of each input.
        self.inputs = {name: _row(part) for name, part in self.parts.items()}
        # In float32, an input with a large offset would lose what varies in it.
        if (np.abs(self._scaling.shift * self._scaling.gain) > _LARGE_OFFSET).any():
            for name, part in self.parts.items():
                if isinstance(part, spaces.Box) and part.low.itemsize == 8:
                    self.inputs[name] = np.float64, part.shape
        #: The inputs that make up the action mask.
        self.masks = [
            name for name in self.parts if spec.observed_masks and name.split(".")[1] == MASK
        ]
        if sum(prod(self.inputs[name][1]) for name in self.masks) != self._actions.flags:
            self.masks = [MASK] * (masked or spec.observed_masks)
        self.outputs = ["action"]
        if width := self._remembered + (self._belief.size if self._belief else 0):
            self.inputs[MEMORY] = np.float32, (width,)
            self.outputs.append(f"next_{MEMORY}")
        if MASK in self.masks:
            self.inputs[MASK] = np.bool_, (self._actions.flags,)
        self._moves = _named("action", spec.action_space)
        self.outputs += [*(name for name in self._moves if name != "action"), "distribution"]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, tensors, strict=True))
        order = [self._fields[field] for field in self._scaling.parts]
        features = torch.cat([_flat(self.parts[name], given[name]) for name in order], 1)
        kept = []
        if self._belief:
            features, believed = self._belief.observe(
                given[MEMORY][:, self._remembered :].double(), features.double()
            )
        inputs = self._scaled(features)
        if self._recurrent:
            memory = given[MEMORY][:, : self._remembered]
            outputs, memory = self.body(self.body.encoder(inputs)[None], memory[None])
            outputs, kept = outputs[0], [memory[0]]
        else:
            outputs = self.body(inputs)
        if self.masks:
            flags = [given[name].float().reshape(outputs.shape[0], -1) for name in self.masks]
            allowed, rest = torch.cat(flags, 1) > 0, outputs[:, self._actions.flags :]
            options = outputs[:, : self._actions.flags].masked_fill(~allowed, float(FORBIDDEN))
            outputs = torch.cat([options, rest], 1)
        values = self._values(outputs)
        if self._belief:
            kept.append(self._belief.advance(believed, values).float())
        found = {"distribution": outputs, f"next_{MEMORY}": torch.cat(kept, 1) if kept else outputs}
        found["action"] = _typed(values, self._actions)
        pieces = values.split([prod(part.shape) for part in self._moves.values()], 1)
        for (name, part), piece in zip(self._moves.items(), pieces, strict=True):
            found[name] = _typed(piece, part)
        return tuple(found[name] for name in self.outputs)

    def _scaled(self, features: Tensor) -> Tensor:
        _, shape, *numbers, tails = self._scaling
        kind = torch.float64 if tails else torch.float32
        shift, gain, limit, factors = (torch.tensor(each, dtype=kind) for each in numbers)
        scaled = (features.to(kind) - shift) * gain
        limited = torch.minimum(torch.maximum(scaled, -limit), limit).float()
        if tails:
            excess = (scaled.abs() - limit).float().clamp(0, MOST_EXCESS)
            limited = limited + limited.sign() * (1 + excess).log()
        return (limited * factors.float()).reshape(-1, *shape)

    def _values(self, outputs: Tensor) -> Tensor:
        """Return the most likely actions' values, end to end."""
        actions, columns = self._actions, []
        if actions.flags:
            for logits in outputs[:, : actions.flags].split(actions.options.tolist(), 1):
                columns.append(logits.argmax(1, keepdim=True).double())
            columns = [torch.cat(columns, 1) + torch.tensor(actions.low[actions.chosen])]
        if (free := ~actions.chosen).any():
            bounds = actions.low[free], actions.high[free]
            low, high, centre, radius = map(torch.tensor, (*bounds, *action_scale(*bounds)))
            wanted = centre + radius * outputs[:, actions.flags :].double()
            wanted = torch.minimum(torch.maximum(wanted, low), high)
            columns.append(torch.where(torch.tensor(actions.whole[free]), wanted.round(), wanted))
        places = np.argsort(np.argsort(free, kind="stable"))
        return torch.cat(columns, 1).index_select(1, torch.tensor(places))


def _named(stem: str, space: Any) -> dict[str, Any]:
    return {".".join(map(str, [stem, *path])): part for path, part in leaves(space).items()}


def _row(part: Any) -> tuple[Any, tuple[int, ...]]:
    if is_text(part):
        return np.float32, (TEXT_WIDTH,)
    return np.int64 if isinstance(part, _CHOICES) else np.float32, part.shape


def _flat(part: Any, values: Tensor) -> Tensor:
    values = values.reshape(-1, prod(_row(part)[1]))
    if not isinstance(part, _CHOICES):
        return values
    choices = Actions(part)
    owners = np.repeat(np.arange(len(choices.options)), choices.options)
    options = choices.low[owners].astype(int) + np.arange(choices.flags) - choices.starts[owners]
    return (values.index_select(1, torch.tensor(owners)) == torch.tensor(options)).float()


def _typed(values: Tensor, like: Any) -> Tensor:
    values = values.reshape(-1, *like.shape)
    return values.float() if np.dtype(like.dtype).kind == "f" else values.long()


def _body(policy: Policy, weights: np.ndarray) -> Any:
    if isinstance(policy.network, TorchNetwork):
        body = deepcopy(policy.network.module)
        for name, layer in list(body.named_modules()):
            if isinstance(layer, nn.EmbeddingBag) and name.endswith(".codes"):
                body.set_submodule(name, _Summed(layer.weight))
        return body
    if isinstance(policy.network, LookupTable):
        return _LookedUp(policy.network, weights)
    layers, parts = nn.Sequential(), list(unflatten(weights, policy.network.shapes).values())
    for matrix, bias in zip(parts[::2], parts[1::2], strict=True):
        layer = nn.Linear(len(matrix), len(bias), device="meta")
        layer.weight, layer.bias = (nn.Parameter(torch.tensor(each)) for each in (matrix.T, bias))
        layers.extend([layer, nn.Tanh()])
    return layers[:-1]


class _Summed(nn.Module):
    """An encoder's EmbeddingBag, which would itself be exported as a loop over every cell."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, codes: Tensor) -> Tensor:
        return nn.functional.embedding(codes, self.weight).sum(1)


class _LookedUp(_Summed):
    def __init__(self, table: LookupTable, weights: np.ndarray) -> None:
        super().__init__(torch.tensor(unflatten(weights, table.shapes)["table"]))
        self._hot = table.hot
        self._numbers = torch.tensor(np.array([table.low, table.high, table.offsets]))

    def forward(self, codes: Tensor) -> Tensor:
        if self._hot:
            return codes @ self.weight
        low, high, offsets = self._numbers
        rows = torch.minimum(torch.maximum(codes.double(), low), high) + offsets
        return super().forward(rows.long())

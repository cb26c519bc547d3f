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
from rlsys.policies.distributions import action_scale
from rlsys.policies.network import unflatten
from rlsys.policies.normalization import MOST_EXCESS
from rlsys.policies.policy import Policy
from rlsys.policies.text import TEXT_WIDTH
from rlsys.policies.torch_distributions import masked, torch_distribution

MASK, MEMORY = "action_mask", "memory"
# In standard deviations.
_LARGE_OFFSET = 1e4
_CHOICES = spaces.Discrete | spaces.MultiDiscrete


class Actor(nn.Module):
    """Args: `with_mask` asks for a mask as an input, unless the observation holds one."""

    def __init__(self, policy: Policy, weights: np.ndarray, with_mask: bool) -> None:
        super().__init__()
        spec, self._scaling = policy.spec, policy.preprocessor.scaling()
        self._actions, self._belief = Actions(spec.action_space), traceable_filter(spec.belief)
        self._network, tensor = policy.network, torch.tensor(weights)
        self._weights = unflatten(tensor, policy.network.shapes)
        self._distribution = torch_distribution(policy, tensor)
        self.body: Any = deepcopy(getattr(policy.network, "module", None))
        for name, layer in list(self.named_modules()):
            if isinstance(layer, nn.EmbeddingBag) and name.endswith(".codes"):
                self.set_submodule(name, _Summed(layer.weight))
        self._hidden_width = policy.network.hidden_width
        self._scales_actions = spec.config.scale_actions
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
            self.masks = [MASK] * (with_mask or spec.observed_masks)
        self.outputs = ["action"]
        if width := self._hidden_width + (self._belief.size if self._belief else 0):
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
                given[MEMORY][:, self._hidden_width :].double(), features.double()
            )
        inputs = self._scaled(features)
        if self._hidden_width:
            outputs, hidden_state = self.body(inputs, given[MEMORY][:, : self._hidden_width])
            kept.append(hidden_state)
        elif self.body is None:
            outputs = self._network.on_tensors(self._weights, inputs)
        else:
            outputs = self.body(inputs)
        if self.masks:
            flags = [given[name].float().reshape(outputs.shape[0], -1) for name in self.masks]
            outputs = masked(outputs, torch.cat(flags, 1) > 0)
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
        actions, choices = self._actions, len(self._actions.options)
        samples = self._distribution.mode(outputs).reshape(-1, len(actions.low)).double()
        columns = (
            [samples[:, :choices] + torch.tensor(actions.low[actions.chosen])] if choices else []
        )
        if (free := ~actions.chosen).any():
            bounds = actions.low[free], actions.high[free]
            scale = action_scale(*bounds, self._scales_actions)
            low, high, centre, radius = map(torch.tensor, (*bounds, *scale))
            wanted = centre + radius * samples[:, choices:]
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


class _Summed(nn.Module):
    """An encoder's EmbeddingBag, which would itself be exported as a loop over every cell."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, codes: Tensor) -> Tensor:
        return nn.functional.embedding(codes, self.weight).sum(1)

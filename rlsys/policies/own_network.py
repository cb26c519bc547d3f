"""The user's own torch module as a policy's network, or as its critic."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from torch import Tensor, nn

from rlsys.core.errors import InputError
from rlsys.envs.raised_at import raised_at
from rlsys.envs.spaces import assembled, is_text, leaves
from rlsys.job.modules import import_callable
from rlsys.policies.preprocessor import Preprocessor
from rlsys.policies.spec import PolicySpec
from rlsys.policies.text import TEXT_WIDTH
from rlsys.policies.torch_networks import TorchNetwork


def own_network(
    spec: PolicySpec, preprocessor: Preprocessor, outputs: int, role: str
) -> TorchNetwork:
    """Build `policy.body(observation_shape, outputs)`, with what else its parameters ask for."""
    body, shape, space = spec.config.body, preprocessor.shape, spec.observation_space
    make = import_callable(body, spec.folder)
    if spec.belief:
        space = spaces.Box(-np.inf, np.inf, shape)
    names = _parameter_names(make)
    takes_space_first = bool(names) and names[0].endswith("space")
    first = space if takes_space_first else shape
    offered = {"observation_space": space, "action_space": spec.action_space, "role": role}
    asked = {name: value for name, value in offered.items() if name in names[2:]}
    knows_space = takes_space_first or "observation_space" in asked
    in_parts = knows_space and isinstance(space, spaces.Dict | spaces.Tuple)

    def build() -> nn.Module:
        module = make(first, outputs, **asked)
        return _InParts(module, space) if in_parts else module

    try:
        network = TorchNetwork(build, preprocessor.floats)
        found = network.step(np.zeros((2, *shape), np.float32), np.arange(2)).shape
        if found != (2, outputs) or not network.shapes:
            raise ValueError(f"it has no weights, or gave the shape {found} for two observations")
    except InputError:
        raise
    except Exception as error:
        inputs = assembled(space, iter(input_shapes(space))) if in_parts else shape
        raise InputError(
            f"Cannot use policy.body = {body!r}: {error}. Called with ({first}, {outputs}), it "
            f"must return a torch module from [N, *{inputs}] to [N, {outputs}].{raised_at(error)}"
        ) from error
    return network


class _InParts(nn.Module):
    """Cuts flat inputs, which end with the texts, into the parts of a Dict or a Tuple."""

    def __init__(self, module: nn.Module, space: Space) -> None:
        super().__init__()
        self.network, self._space, self._shapes = module, space, input_shapes(space)
        texts = [is_text(part) for part in leaves(space).values()]
        self._order = sorted(range(len(texts)), key=texts.__getitem__)

    def forward(self, inputs: Tensor) -> Tensor:
        widths = [prod(self._shapes[number]) for number in self._order]
        flat = dict(zip(self._order, inputs.split(widths, 1), strict=True))
        parts = (flat[number].reshape(-1, *shape) for number, shape in enumerate(self._shapes))
        return self.network(assembled(self._space, parts))


def input_shapes(space: Space) -> list[tuple[int, ...]]:
    """Return each part's shape as an input. Choices are one-hot, and a text is a vector."""

    def shape(part: Any) -> tuple[int, ...]:
        if isinstance(part, spaces.Box | spaces.MultiBinary):
            return part.shape
        return (TEXT_WIDTH if is_text(part) else spaces.flatdim(part),)

    return list(map(shape, leaves(space).values()))


def _parameter_names(make: Callable[..., Any]) -> list[str]:
    with suppress(ValueError):  # Compiled code may have no signature.
        return list(inspect.signature(make).parameters)
    return []

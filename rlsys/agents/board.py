"""The default network for board games. Stored runs name it, so its layers must stay as they are."""

from typing import Any

import torch
from gymnasium import Space
from torch import Tensor, nn

from rlsys.agents.self_play import BOARD_KERNEL, board_axes
from rlsys.envs.spaces import leaves, part_of
from rlsys.policies.own_network import input_shapes
from rlsys.policies.torch_networks import dense_layers

_FILTERS, _HIDDEN = 64, 128


class BoardNetwork(nn.Module):
    """A convolution learns each pattern once for the whole board. Other parts join after it."""

    def __init__(self, observation_space: Space, outputs: int) -> None:
        super().__init__()
        self._paths = list(parts := leaves(observation_space))
        self.encoders = nn.ModuleList(
            _Board(part.shape, axes) if (axes := board_axes(part)) else nn.Flatten()
            for part in parts.values()
        )
        blanks = (torch.zeros(1, *shape or (1,)) for shape in input_shapes(observation_space))
        width = sum(each(blank).numel() for each, blank in zip(self.encoders, blanks, strict=True))
        self.head = dense_layers([width, _HIDDEN], outputs, nn.ReLU, norm=True)

    def forward(self, observations: Any) -> Tensor:
        parts = (part_of(observations, path)[..., None] for path in self._paths)
        encoded = [each(part) for each, part in zip(self.encoders, parts, strict=True)]
        return self.head(torch.cat(encoded, dim=1))


class _Board(nn.Module):
    def __init__(self, shape: tuple[int, ...], axes: tuple[int, int, int]) -> None:
        super().__init__()
        self._shape, self._axes = shape, (0, *(1 + axis for axis in axes))
        self.convolution = nn.Conv2d(shape[axes[0]], _FILTERS, BOARD_KERNEL, padding=1)

    def forward(self, boards: Tensor) -> Tensor:
        planes = boards.reshape(-1, *self._shape).permute(self._axes)
        return self.convolution(planes).relu().permute(0, 2, 3, 1).flatten(1)

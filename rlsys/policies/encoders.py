"""A torch encoder for each part of an observation: pictures, other numbers, and text."""

from collections.abc import Sequence
from math import prod

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlsys.envs.spaces import is_small, picture_axes, picture_range
from rlsys.job.policy import PolicyConfig

#: Filters, kernel and stride of each convolution.
CONVOLUTIONS = PolicyConfig().convolutions
#: A picture of whole numbers that are all under this is a map of codes, such as a grid world's.
CODES = 32
_CELL_WIDTH, _PART_WIDTH, _MOST_CELLS = 16, 64, 64


def convolutions(
    channels: int, height: int, width: int, sizes: Sequence[Sequence[int]] = CONVOLUTIONS
) -> tuple[nn.Sequential, int]:
    """Return the layers for a picture, and how many values they give."""
    layers = nn.Sequential()
    for filters, kernel, stride in sizes:
        if min(height, width) < 2 * kernel:
            kernel, stride = min(3, height, width), 1
        layers.extend([nn.Conv2d(channels, filters, kernel, stride), nn.ReLU(inplace=True)])
        channels = filters
        height, width = ((side - kernel) // stride + 1 for side in (height, width))
    return layers, channels * height * width


class Encoder(nn.Module):
    """Takes flat inputs: vectors of the given widths, and then pictures scaled to [0, 1]."""

    def __init__(self, vectors: Sequence[int], pictures: Sequence[spaces.Box]) -> None:
        super().__init__()
        vectors = [width for width in vectors if width]
        self._widths = [*vectors, *(prod(picture.shape) for picture in pictures)]
        self.vectors = nn.ModuleList(nn.Linear(width, _PART_WIDTH) for width in vectors)
        context = _PART_WIDTH * len(vectors)
        encoders = [_Picture(picture, context) for picture in pictures]
        self.pictures = nn.ModuleList(encoders)
        self.width = context + sum(encoder.width for encoder in encoders)

    def forward(self, inputs: Tensor) -> Tensor:
        parts = iter(inputs.split(self._widths, dim=1))
        known = [inputs[:, :0], *(layer(next(parts)).tanh() for layer in self.vectors)]
        context = torch.cat(known, dim=1)
        return torch.cat([context, *(each(next(parts), context) for each in self.pictures)], dim=1)


class _Picture(nn.Module):
    """In a small picture every cell counts. Each gets an embedding of its codes, which the other
    parts scale and shift (FiLM: Perez et al., 2018), so that a word can pick out what it names.
    """

    def __init__(self, space: spaces.Box, context: int) -> None:
        super().__init__()
        self._shape, self._axes = space.shape, [0, *(1 + a for a in picture_axes(space.shape))]
        *deep, height, width = (space.shape[axis - 1] for axis in self._axes[1:])
        self._sides, channels, self._small = (height, width), prod(deep), is_small(space)
        if not self._small:
            self.layers, self.width = convolutions(channels, height, width)
            return
        self._levels = picture_range(space)[1]
        self.shades = nn.Linear(channels, _CELL_WIDTH)
        # An empty background begins as nothing, or it would drown what little else there is.
        nn.init.zeros_(self.shades.bias)
        self.codes = None
        if np.dtype(space.dtype).kind != "f":
            self.codes = nn.EmbeddingBag(channels * CODES, _CELL_WIDTH, mode="sum")
            nn.init.normal_(self.codes.weight, std=channels**-0.5)
            nn.init.zeros_(self.codes.weight[::CODES])
        self.film = nn.Linear(context, 2 * _CELL_WIDTH) if context else None
        self.layers, channels = nn.Sequential(), _CELL_WIDTH
        while height * width > _MOST_CELLS:
            self.layers.extend([nn.Conv2d(channels, 32, 3, 2, 1), nn.ReLU()])
            channels, height, width = 32, -(-height // 2), -(-width // 2)
        self.width = channels * height * width

    def forward(self, flat: Tensor, context: Tensor) -> Tensor:
        planes = flat.unflatten(1, self._shape).permute(self._axes)
        planes = planes.reshape(flat.shape[0], -1, *self._sides)
        if self._small:
            shades = planes.flatten(2).transpose(1, 2)
            cells = self.shades(shades)
            if self.codes and (coded := (flat.amax(dim=1) * self._levels).round() < CODES).any():
                codes = (shades * self._levels).round().clamp(0, CODES - 1).long()
                codes = codes + CODES * torch.arange(codes.shape[2], device=codes.device)
                cells = (
                    cells + self.codes(codes.flatten(0, 1)).view_as(cells) * coded[:, None, None]
                )
            if self.film:
                scale, shift = self.film(context)[:, None].chunk(2, dim=2)
                cells = cells * (1 + scale) + shift
            if not self.layers:
                return cells.relu().flatten(1)
            planes = cells.relu().transpose(1, 2).unflatten(2, self._sides)
        return self.layers(planes).flatten(1)

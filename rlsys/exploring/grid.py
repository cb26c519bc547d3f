"""Default cells that can be changed later.

An observation's *sketch* has its numbers, and a grey thumbnail of each picture. A grid cuts
sketches into cells. An archive keeps the sketch of each path's end, and so can take another grid.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from rlsys.envs.cells import Cell, digest
from rlsys.envs.observations import Observations
from rlsys.envs.spaces import (
    array_space,
    is_picture,
    is_small,
    is_text,
    picture_axes,
    picture_range,
)

#: The side of a thumbnail.
SIDE = 28
#: The first grid's blocks down and across, and the grey levels of a block.
BLOCKS, SHADES = (8, 11), 8
#: A number without bounds begins with its bins spread over this span.
USUAL_SPAN = 4.0
# The total number of cells that the first bins aim for, and the fewest and most of one number.
_VOLUME, _FEWEST_BINS, _MOST_BINS = 4096, 2, 32


class Grid(NamedTuple):
    #: For each number, the middle of its bin 0, and the width of its bins.
    centres: np.ndarray
    widths: np.ndarray
    #: For every picture.
    blocks: tuple[int, int]
    shades: int
    #: Whether the first two numbers are a cell's `x` and `y`.
    placed: bool

    def numbers(self, sketches: np.ndarray) -> np.ndarray:
        """Args: `sketches` is one, or has a row of bytes for each."""
        return sketches[..., : 8 * len(self.widths)].view(float)

    def codes(self, sketches: np.ndarray) -> list[np.ndarray]:
        """Return the bins of the numbers and the grey levels of the blocks, where there are any."""
        found = []
        if len(self.widths):
            bins = np.floor((self.numbers(sketches) - self.centres) / self.widths + 0.5)
            found.append(np.minimum(np.maximum(bins, -(2.0**62)), 2.0**62).astype(np.int64))
        if (pixels := sketches[..., 8 * len(self.widths) :]).shape[-1]:
            grey = _pooled(pixels.reshape(-1, SIDE, SIDE), self.blocks, self.shades / 256)
            found.append(grey.reshape(*sketches.shape[:-1], -1))
        return found

    def cell(self, sketch: np.ndarray) -> Cell:
        return cell_of(self.codes(sketch), self.placed)


def cell_of(codes: list[np.ndarray], placed: bool) -> Cell:
    """Args: `codes` has an array for each part, and `placed` is as a `Grid` has it."""
    if placed:
        (x, y), rest = [*codes[0][:2].tolist(), 0][:2], codes[0][2:]
        return Cell(x, y, 0, digest(rest.tobytes()) if len(rest) else 0)
    return Cell(0, 0, 0, digest(b"".join([each.tobytes() for each in codes])))


class Sketcher:
    """Text is left out, and a small picture of whole numbers is a table of codes."""

    def __init__(self, space: Space) -> None:
        observations = self._observations = Observations(space)
        parts: Any = observations.parts.items() if observations.records else [("", space)]
        self._pictures = {name: part for name, part in parts if _is_shrunk(part)}
        self._numbers = {n: p for n, p in parts if not (is_text(p) or n in self._pictures)}
        self._thumbnails = {name: _Thumbnail(part) for name, part in self._pictures.items()}

    def __call__(self, row: np.ndarray) -> np.ndarray:
        parts = [np.asarray(row[n] if n else row, float).tobytes() for n in self._numbers]
        parts += [make(row[n] if n else row).tobytes() for n, make in self._thumbnails.items()]
        return np.frombuffer(b"".join(parts), np.uint8)

    def first_grid(self) -> Grid:
        """Until something has been seen, the declared bounds are all that there is to go by."""
        bins, lows, widths = usual_bins(self._observations), [np.zeros(0)], [np.zeros(0)]
        for part in self._numbers.values():
            low, span, _ = declared_range(array_space(part))
            lows.append(low - 0.5 * is_picture(part))
            widths.append(np.ones(len(low)) if is_picture(part) else span / (bins - 1e-6))
        low, width, space = np.concatenate(lows), np.concatenate(widths), self._observations.space
        placed = isinstance(space, spaces.Box) and not is_picture(space)
        return Grid(low + width / 2, width, BLOCKS, SHADES, placed)


def usual_bins(observations: Observations) -> int:
    measured = (p for p in observations.parts.values() if isinstance(p, spaces.Box))
    count = sum(spaces.flatdim(part) for part in measured if not is_picture(part))
    return int(np.clip(round(_VOLUME ** (1 / (count or 1))), _FEWEST_BINS, _MOST_BINS))


def declared_range(box: spaces.Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return where each number's bins begin, their span, and whether it has bounds."""
    low, high = (np.ravel(bound).astype(float) for bound in (box.low, box.high))
    bounded = (np.abs(low) < 1e30) & (np.abs(high) < 1e30)
    low = np.where(bounded, low, 0)
    span = np.where(bounded, high, USUAL_SPAN) - low
    return low, np.where(span > 0, span, 1), bounded


def _is_shrunk(part: Any) -> bool:
    return is_picture(part) and not (is_small(part) and part.dtype.kind != "f")


class _Thumbnail:
    """Takes the newest frame of a stack, and the mean of its colours."""

    def __init__(self, space: spaces.Box) -> None:
        self._axes, (self._darkest, span) = picture_axes(space.shape), picture_range(space)
        self._scale = None if (self._darkest, span) == (0, 255) else 255 / span
        planes_first = len(space.shape) == 3 and self._axes[0] == 0
        self._stacked = len(space.shape) == 4 or (planes_first and space.shape[0] != 3)

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        picture = picture.transpose(self._axes)
        picture = picture[-1] if self._stacked else picture
        if self._scale or picture.dtype != np.uint8:
            picture = np.rint((picture - float(self._darkest)) * (self._scale or 1)).clip(0, 255)
        if picture.ndim > 2:
            return _pooled(picture.sum(0, np.float32), (SIDE, SIDE), 1 / len(picture))
        return _pooled(picture, (SIDE, SIDE), 1)


def _pooled(pictures: np.ndarray, blocks: tuple[int, int], scale: float) -> np.ndarray:
    """Return the scaled means of blocks, as bytes. Sums of whole numbers are exact in any order."""
    down, across, factors = _pooling(pictures.shape[-2:], blocks, scale)
    return (down @ pictures.astype(np.float32) @ across * factors).astype(np.uint8)


@cache
def _pooling(shape: tuple[int, ...], blocks: tuple[int, int], scale: float) -> list[np.ndarray]:
    down, across = (
        (np.arange(side) * count // side == np.arange(count)[:, None]).astype(np.float32)
        for side, count in zip(shape, blocks, strict=True)
    )
    sizes = np.maximum(np.outer(down.sum(1), across.sum(1)), 1)
    return [down, across.T.copy(), (scale / sizes).astype(np.float32)]

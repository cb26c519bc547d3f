"""The cell that an environment is in: its own, or by default a discretised observation."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsys.core.errors import InputError
from rlsys.envs.batch import BatchEnv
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

# The blocks down and across to which an image is shrunk, and the grey levels of a block.
_BLOCKS, _SHADES = (8, 11), 8
# The total number of cells that the bins aim for, and the fewest and most bins of one number.
_VOLUME, _FEWEST_BINS, _MOST_BINS = 4096, 2, 32
# A number without bounds is cut evenly in asinh, with its bins spread over this span.
_USUAL_SPAN = 4.0


class Cells:
    """Tells an environment's cells: its own, or else a coarse view of its observations."""

    def __init__(self, env: BatchEnv, bins: int | None) -> None:
        if env.agents > 1:
            raise InputError(
                "Exploring follows one agent, and this environment has several. Train it without "
                "an archive, a route or a goal."
            )
        self._env = env
        self._view = None if env.names_cells else CoarseView(env.observation_space, bins)

    def __call__(self, row: int, observation: Any) -> Cell:
        return self._view(observation) if self._view else self._env.cell(row)


class CoarseView:
    """The cell of an observation, where the environment names none.

    Choices and small grids of codes stay exact, other numbers are cut into bins, pictures are
    shrunk, and text is left out.
    """

    def __init__(self, space: Space, bins: int | None = None) -> None:
        observations = Observations(space)
        parts = observations.parts.items() if observations.records else [("", space)]
        self._parts: dict[str, Any] = {name: part for name, part in parts if not is_text(part)}
        boxes = {name: array_space(p) for name, p in self._parts.items() if not is_picture(p)}
        measured = (p for p in observations.parts.values() if isinstance(p, spaces.Box))
        count = sum(spaces.flatdim(part) for part in measured if not is_picture(part))
        usual = np.clip(round(_VOLUME ** (1 / (count or 1))), _FEWEST_BINS, _MOST_BINS)
        self._shades = bins or _SHADES
        self._cuts = {name: _Bins(box, bins or int(usual)) for name, box in boxes.items()}
        self._placed = isinstance(space, spaces.Box) and not is_picture(space)

    def __call__(self, row: np.ndarray) -> Cell:
        coarse = []
        for name, part in self._parts.items():
            values = row[name] if name else row
            cut = self._cuts.get(name)
            coarse.append(cut(values) if cut else _shrunk(values, part, self._shades))
        if self._placed:
            (x, y), rest = [*coarse[0][:2].tolist(), 0][:2], coarse[0][2:]
            return Cell(x, y, 0, digest(rest.tobytes()) if len(rest) else 0)
        return Cell(state=digest(b"".join(values.tobytes() for values in coarse)))


class _Bins:
    def __init__(self, box: spaces.Box, bins: int) -> None:
        low, high = (np.ravel(bound).astype(float) for bound in (box.low, box.high))
        self._bounded = (np.abs(low) < 1e30) & (np.abs(high) < 1e30)
        self._low = np.where(self._bounded, low, 0)
        span = np.where(self._bounded, high, _USUAL_SPAN) - self._low
        # The highest value belongs to the last bin.
        self._per_unit = (bins - 1e-6) / np.where(span > 0, span, 1)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = np.ravel(values)
        spread = np.where(self._bounded, values - self._low, np.arcsinh(values, dtype=float))
        return np.floor(spread * self._per_unit).astype(np.int64)


def _shrunk(picture: np.ndarray, space: spaces.Box, shades: int) -> np.ndarray:
    if is_small(space) and picture.dtype.kind != "f":
        return picture
    upright = picture.transpose(picture_axes(picture.shape))
    grey = upright.reshape(-1, *upright.shape[-2:]).mean(axis=0)
    for axis, blocks in enumerate(_BLOCKS):
        edges = np.unique(np.arange(blocks) * grey.shape[axis] // blocks)
        sizes = np.expand_dims(np.diff(edges, append=grey.shape[axis]), 1 - axis)
        grey = np.add.reduceat(grey, edges, axis) / sizes
    darkest, span = picture_range(space)
    return np.floor((grey - darkest) * (shades / span)).astype(np.int64)

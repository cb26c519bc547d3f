"""The cell that an environment is in: its own, or by default a discretised observation."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsys.core.errors import InputError
from rlsys.envs.batch import BatchEnv
from rlsys.envs.cells import Cell
from rlsys.envs.observations import Observations
from rlsys.envs.spaces import (
    array_space,
    is_picture,
    is_small,
    is_text,
    picture_axes,
    picture_range,
)
from rlsys.exploring.grid import BLOCKS, SHADES, Grid, Sketcher, cell_of, declared_range, usual_bins

_NO_SKETCH = np.zeros(0, np.uint8)


class Cells:
    """Tells an environment's cells: its own, or those of a grid, or else those of fixed bins."""

    def __init__(self, env: BatchEnv, bins: int | None, grid: Grid | None = None) -> None:
        if env.agents > 1:
            raise InputError(
                "Exploring follows one agent, and this environment has several. Train it without "
                "an archive, a route or a goal."
            )
        self._env, self._grid = env, None if env.names_cells else grid
        self._sketcher = Sketcher(env.observation_space)
        self._view = None if env.names_cells or grid else CoarseView(env.observation_space, bins)
        #: That of the last observation, if there is a grid.
        self.sketch = _NO_SKETCH
        if self._grid and self._sketcher.first_grid().widths.shape != self._grid.widths.shape:
            raise InputError(
                "The archive's cells were made of other observations than this environment's. "
                "Explore again with the job's own [env]."
            )

    def __call__(self, row: int, observation: Any) -> Cell:
        if self._grid:
            self.sketch = self._sketcher(observation)
            return self._grid.cell(self.sketch)
        return self._view(observation) if self._view else self._env.cell(row)


class CoarseView:
    """The cell of an observation, by fixed bins within the declared bounds.

    Choices and small grids of codes stay exact, other numbers are cut into bins, pictures are
    shrunk, and text is left out.
    """

    def __init__(self, space: Space, bins: int | None = None) -> None:
        observations = Observations(space)
        parts = observations.parts.items() if observations.records else [("", space)]
        self._parts: dict[str, Any] = {name: part for name, part in parts if not is_text(part)}
        boxes = {name: array_space(p) for name, p in self._parts.items() if not is_picture(p)}
        self._shades, usual = bins or SHADES, usual_bins(observations)
        self._cuts = {name: _Bins(box, bins or usual) for name, box in boxes.items()}
        self._placed = isinstance(space, spaces.Box) and not is_picture(space)

    def __call__(self, row: np.ndarray) -> Cell:
        coarse = []
        for name, part in self._parts.items():
            values = row[name] if name else row
            cut = self._cuts.get(name)
            coarse.append(cut(values) if cut else _shrunk(values, part, self._shades))
        return cell_of(coarse, self._placed)


class _Bins:
    """A number without bounds is cut evenly in asinh."""

    def __init__(self, box: spaces.Box, bins: int) -> None:
        self._low, span, self._bounded = declared_range(box)
        self._per_unit = (bins - 1e-6) / span  # The highest value belongs to the last bin.

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = np.ravel(values)
        spread = np.where(self._bounded, values - self._low, np.arcsinh(values, dtype=float))
        return np.floor(spread * self._per_unit).astype(np.int64)


def _shrunk(picture: np.ndarray, space: spaces.Box, shades: int) -> np.ndarray:
    if is_small(space) and picture.dtype.kind != "f":
        return picture
    upright = picture.transpose(picture_axes(picture.shape))
    grey = upright.reshape(-1, *upright.shape[-2:]).mean(axis=0)
    for axis, blocks in enumerate(BLOCKS):
        edges = np.unique(np.arange(blocks) * grey.shape[axis] // blocks)
        sizes = np.expand_dims(np.diff(edges, append=grey.shape[axis]), 1 - axis)
        grey = np.add.reduceat(grey, edges, axis) / sizes
    darkest, span = picture_range(space)
    return np.floor((grey - darkest) * (shades / span)).astype(np.int64)

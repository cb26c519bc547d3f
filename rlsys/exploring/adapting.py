"""Refining default cells when exploring stalls, and coarsening them when there are too many.

As in Go-Explore (Ecoffet et al., 2021), random grids are scored on a sample of recent observations.
The best gives about the wanted number of cells, and fills them evenly.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlsys.exploring.archive import Archive
from rlsys.exploring.grid import SIDE, Grid

# The sketches in the sample, and the candidate grids of one search.
_SAMPLE, _CANDIDATES = 2048, 128
# There are too many cells at this number, and one more for so many steps.
_SPARE_CELLS, _STEPS_PER_CELL = 1000, 30
# Exploring has stalled if its cells have not grown by `_GROWTH` while its steps grew by `_WAIT`.
# Cells are then refined, unless they are already this share of too many.
_GROWTH, _WAIT, _ROOM = 0.1, 0.25, 0.25
# A search aims for this many times more, or fewer, cells in the sample.
_FACTOR = 2.0
# The range of a candidate's bins, in mean changes in a step, and of its grey levels.
_WIDTHS, _SHADES = (0.25, 4096.0), (2, 128)
# The weight that the mean changes so far keep in each iteration.
_MEMORY = 0.9


class Glimpse(NamedTuple):
    """A sampled step."""

    before: np.ndarray
    after: np.ndarray


def first_record(archive: Archive) -> dict[str, Any]:
    """Return what `adapted` remembers. "since" has the steps and cells of its last decision."""
    assert archive.grid
    changes = np.zeros(len(archive.grid.widths) + 1)
    return {"sample": archive.sketches, "changes": changes, "since": (0, 0)}


def adapted(
    archive: Archive,
    record: dict[str, Any],
    glimpses: Sequence[Glimpse],
    steps: int,
    generator: np.random.Generator,
) -> tuple[Archive, dict[str, Any]]:
    """Take in an iteration's sampled steps, and change the archive's grid if that is due."""
    grid, cells = archive.grid, archive.cells
    assert grid
    if glimpses:
        before, after = map(np.array, zip(*glimpses, strict=True))
        changes = np.abs(grid.numbers(after) - grid.numbers(before)).sum(axis=0)
        record = record | {
            "sample": np.concatenate([record["sample"], after])[-_SAMPLE:],
            # The last entry counts the steps.
            "changes": _MEMORY * record["changes"] + np.append(changes, len(after)),
        }
    then, cells_then = record["since"]
    most, waited = _SPARE_CELLS + steps / _STEPS_PER_CELL, steps >= (1 + _WAIT) * then
    if cells > most and cells > (1 + _GROWTH) * cells_then:
        factor = 1 / _FACTOR
    elif waited and cells < min((1 + _GROWTH) * cells_then, _ROOM * most):
        factor = _FACTOR
    elif waited:
        return archive, record | {"since": (steps, cells)}
    else:
        return archive, record
    if better := _searched(grid, record, factor, generator):
        archive = archive.with_grid(better)
    return archive, record | {"since": (steps, archive.cells)}


def _searched(
    grid: Grid, record: dict[str, Any], factor: float, generator: np.random.Generator
) -> Grid | None:
    """Return a grid with about `factor` times as many cells in the sample, if there is any."""
    if not record["sample"].size:
        return None
    sample = record["sample"][np.sort(_distinct(record["sample"])[0])]
    now = len(_sizes(grid, sample))
    # Where nearly every sketch has a cell of its own, the sample hides how many more there are.
    wanted = factor * (min(now, len(sample) / _FACTOR) if factor < 1 else now)

    def merit(candidate: Grid) -> float:
        shares = _sizes(candidate, sample) / len(sample)
        if len(shares) < 2 or np.sign(len(shares) - now) != np.sign(factor - 1):
            return -np.inf
        evenness = -(shares * np.log(shares)).sum() / np.log(len(shares))
        return evenness - abs(np.log(len(shares) / wanted))

    candidates = list(_candidates(grid, sample, record["changes"], generator))
    merits = list(map(merit, candidates))
    return candidates[np.argmax(merits)] if max(merits) > -np.inf else None


def _candidates(
    grid: Grid, sample: np.ndarray, changes: np.ndarray, generator: np.random.Generator
) -> Iterator[Grid]:
    """A number's bins are all as many steps wide, so one that changes quickly is soon left out."""
    centres = np.median(grid.numbers(sample), axis=0)
    speeds = changes[:-1] / max(changes[-1], 1)
    for _ in range(_CANDIDATES):
        steps, shades = np.exp(generator.uniform(*np.log([_WIDTHS, _SHADES]).T))
        down, across = (
            np.exp(generator.uniform(np.log(2), np.log(SIDE + 1), 2)).astype(int).tolist()
        )
        widths = np.where(speeds > 0, steps * speeds, grid.widths)
        yield Grid(centres, widths, (down, across), round(shades), grid.placed)


def _sizes(grid: Grid, sample: np.ndarray) -> np.ndarray:
    """Return how many of the sketches each cell has."""
    return _distinct(np.hstack([codes.view(np.uint8) for codes in grid.codes(sample)]))[1]


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first of each kind of row, and the count of that kind."""
    whole = np.ascontiguousarray(rows).view(f"V{rows.shape[1]}")
    return np.unique(whole, return_index=True, return_counts=True)[1:]

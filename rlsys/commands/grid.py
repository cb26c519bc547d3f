"""`rlsys sweep`, whose cells are the points of a grid."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlsys.commands.sweep import grid_cells, run_sweep


def sweep(
    job: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    grid: Mapping[str, list[Any]] | None = None,
    seeds: int = 3,
    metric: str = "return",
    across: str | Sequence[str] = (),
    resume: bool = False,
    workers: int | None = None,
    address: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Train each point of a grid with each seed. Return the table's `rows` and their `summary`.

    Args:
        grid: The values to try for some dotted keys of the job.
        across: Keys of the grid, such as a task, whose values share a row of the summary.
        on_progress: Called with the trials that are done, and the number of all.
    """
    across = [across] if isinstance(across, str) else across
    return run_sweep(
        job,
        grid_cells(grid or {}),
        seeds,
        out,
        overrides,
        metric=metric,
        across=across,
        resume=resume,
        workers=workers,
        address=address,
        on_progress=on_progress,
    )

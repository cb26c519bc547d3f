"""A grid of settings and seeds on one cluster.

Each trial is a whole run on one worker, with no traffic at all, and has the bits that it would
have on many.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import count, product
from math import prod
from pathlib import Path
from typing import Any

from rlsys.analysis.sweeps import summarise
from rlsys.commands.sweep_plan import GridPoint, plan_trials
from rlsys.commands.sweep_trial import REPORTED, Scoring, Trial, metrics_of
from rlsys.commands.trial_folder import TrialFolder, checked_job
from rlsys.core.errors import InputError, suggest
from rlsys.execution.config import count_workers
from rlsys.job.data_files import DataFiles
from rlsys.job.load import JobSource, load_job, with_overrides
from rlsys.migrations import unlisted_sweep_files
from rlsys.store.finding import TRIALS
from rlsys.store.folder import Folder, below, entry_of
from rlsys.store.results import RESULT, read_result, result_to_bytes, stamped
from rlsys.store.sweep_table import TABLE, to_parquet

MAX_TRIALS = 100_000


def _grid_points(grid: Mapping[str, Any]) -> list[GridPoint]:
    for key, values in grid.items():
        if not isinstance(values, list) or not values or key == "seed":
            raise InputError(
                f"Cannot sweep {key}. Write --grid KEY=[A,B], and give seeds by --seeds."
            )
        if key == "portable":
            raise InputError("Cannot sweep portable, since trials share workers. Give it by --set.")
    _require_few(prod(map(len, grid.values())))
    points = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return [GridPoint(point, point) for point in points]


def sweep(
    job: JobSource,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    grid: Mapping[str, list[Any]] | list[GridPoint] | None = None,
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
        grid: The values to try for some dotted keys of the job, or else the points themselves.
        across: Keys of the grid, such as a task, whose values share a row of the summary.
        on_progress: Called with the trials that are done, and the number of all.
    """
    cells = grid if isinstance(grid, list) else _grid_points(grid or {})
    across = [across] if isinstance(across, str) else across
    base, folder = load_job(job, overrides), Folder(out)
    for key in set(across) - cells[0].labels.keys():
        raise InputError(f"The sweep has no {key!r}. {suggest(key, cells[0].labels)}")
    _require_few(len(cells) * seeds)
    workers = count_workers(workers, address, len(cells) * seeds)
    output = TrialFolder(folder, "sweep", resume)
    manifest, done = output.manifest, output.done
    varied = [with_overrides(base, cell.overrides) for cell in cells]
    with DataFiles(*varied) as data:
        jobs = [checked_job(each, metric) for each in varied]
    with output:
        output.check_jobs(jobs, data)
        planned = plan_trials(folder, manifest.content, base, cells, jobs, seeds)
        trials = {each.name: each for _, each in planned if metric not in done.get(each.name, {})}
        output.claim()
        unlisted = unlisted_sweep_files(manifest.version, folder.read, to_parquet)
        manifest.files |= {name: entry_of(file) for name, file in unlisted.items()}
        output.start([TABLE, RESULT], min(workers, len(trials)), address)
        before, ended = read_result(folder.location) or {}, count(1)
        output.run(
            trials, Scoring(metric), lambda: on_progress and on_progress(next(ended), len(trials))
        )
        rows = [_row(cell, trial, done[trial.name], metric) for cell, trial in planned]
        keys = [key for key in cells[0].labels if key not in across]
        result = stamped(
            "sweep",
            {
                "job": str(job) if isinstance(job, str | Path) else base.env.id,
                "metric": metric,
                "table": below(folder.name, TABLE),
                "failed": sum(row["error"] is not None for row in rows),
                "summary": summarise(rows, metric, keys, across),
                "rows": rows,
                "earlier_rows": _earlier_rows(before, done, {each.name for _, each in planned}),
            },
        )
        output.commit({TABLE: to_parquet(rows), RESULT: result_to_bytes(result)})
    return result


def _row(point: GridPoint, trial: Trial, outcome: Mapping[str, Any], metric: str) -> dict[str, Any]:
    names = "run", "error", *REPORTED, *metrics_of(trial.job), metric
    columns = {**dict.fromkeys(names), "run": f"{TRIALS}/{trial.name}", **outcome}
    rest = {key: value for key, value in columns.items() if key not in point.labels}
    return {**point.labels, "seed": trial.job.seed, **rest}


def _earlier_rows(
    before: Mapping[str, Any], done: Mapping[str, Any], planned: Collection[str]
) -> list[dict[str, Any]]:
    """Return the rows of stored trials that are not planned, as the result before labelled them."""
    known = {row["run"]: row for key in ("rows", "earlier_rows") for row in before.get(key, ())}
    runs = {name: f"{TRIALS}/{name}" for name in done if name not in planned}
    return [{"run": run} | done[name] | known.get(run, {}) for name, run in runs.items()]


def _require_few(trials: int) -> None:
    if not 1 <= trials <= MAX_TRIALS:
        raise InputError(f"The sweep has {trials:,} trials. Give it from 1 to {MAX_TRIALS:,}.")

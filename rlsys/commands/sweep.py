"""A grid of settings and seeds on one cluster.

Each trial is a whole run on one worker, with no traffic at all, and has the bits that it would
have on many.
"""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from rlsys.analysis.sweeps import summarise
from rlsys.commands.output import Output
from rlsys.commands.stored_trials import TRIALS
from rlsys.commands.sweep_plan import GridPoint, plan_trials
from rlsys.commands.sweep_trial import REPORTED, Trial, TrialWorker, failed
from rlsys.core.errors import InputError, suggest
from rlsys.execution.config import count_workers
from rlsys.execution.pool import Work
from rlsys.job.data_files import DataFiles
from rlsys.job.load import load_job, with_overrides
from rlsys.job.schema import no_policy
from rlsys.job.secrets import scrubbed
from rlsys.migrations import unlisted_sweep_files
from rlsys.repro.portably import require_portable
from rlsys.store.folder import Folder, below, entry_of
from rlsys.store.manifest import Manifest
from rlsys.store.results import RESULT, read_result, result_to_bytes, stamped
from rlsys.store.sweep_table import TABLE, to_parquet
from rlsys.training.preparation import Preparation, own_code

logger = logging.getLogger("rlsys")

MAX_TRIALS = 100_000
METRICS = ("return", "successes", "evaluation_return", "evaluation_success_rate")
_COLUMNS = ("run", "error", *REPORTED, *METRICS)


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
    job: str | Path,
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
    for name, known in [(metric, METRICS), *((key, cells[0].labels) for key in across)]:
        if name not in known:
            raise InputError(f"The sweep has no {name!r}. {suggest(name, known)}")
    _require_few(len(cells) * seeds)
    workers = count_workers(workers, address, len(cells) * seeds)
    output = Output(folder, "sweep", resume)
    manifest = output.earlier or Manifest("sweep", {}, {"done": {}, "code": {}, "extended": {}})
    jobs, code, evaluate = [], dict[str, str](), metric.startswith("evaluation")
    varied = [with_overrides(base, cell.overrides) for cell in cells]
    with DataFiles(*varied) as data:
        for job_of_cell in varied:
            with closing(Preparation(job_of_cell)) as prepared:
                require_portable(prepared.job, prepared.algorithm.gpus)
                prepared.start_from()
                if evaluate and not prepared.algorithm.learns:
                    raise no_policy(prepared.job.algorithm.name, "Choose another metric.")
            jobs.append(prepared.job)
            code |= own_code(prepared.job)
    with output:
        # Another grid may need other modules, so only those that both have are compared.
        known = manifest.content["code"]
        manifest.content["code"] = code | known
        output.check_inputs(jobs, data, known | code)
        output.record_inputs(manifest.content)
        planned = plan_trials(folder, manifest.content, base, cells, jobs, seeds)
        done = manifest.content["done"]
        trials = {each.name: each for _, each in planned if metric not in done.get(each.name, {})}
        output.claim()
        ledger = output.ledger
        unlisted = unlisted_sweep_files(manifest.version, folder.read, to_parquet)
        manifest.files |= {name: entry_of(file) for name, file in unlisted.items()}
        ledger.adopt(manifest.files)
        if blocked := [name for name in (TABLE, RESULT) if not ledger.may_write(name)]:
            raise InputError(folder.in_the_way(blocked[0]))
        before = read_result(folder.location) or {}
        ledger.commit(manifest, keep=2)
        workers = min(workers, len(trials))
        output.connect(workers, address)
        pool = output.start_workers(TrialWorker)
        work = Work(
            "run", evaluate, list(trials.values()), "the sweep", writes=True, on_failure=failed
        )
        names = list(trials)
        for count, (position, row) in enumerate(pool.completed(pool.submit(work)), 1):
            done[names[position]] = row
            if "error" in row:
                row["error"] = scrubbed(row["error"], trials[names[position]].job.env.arguments)
                logger.warning(f"runs/{names[position]} failed: {row['error']}")
            elif workers and not row["reproducible"]:
                logger.warning(f"runs/{names[position]} is not reproducible. Its report says why.")
            # A manifest lists every trial, so it is written only once they have grown by a share.
            if count % (1 + len(done) // 50) == 0:
                ledger.commit(manifest, keep=2)
            if on_progress:
                on_progress(count, len(trials))
        ledger.commit(manifest, keep=2)
        rows = [_row(cell, trial, done[trial.name]) for cell, trial in planned]
        keys = [key for key in cells[0].labels if key not in across]
        result = stamped(
            "sweep",
            {
                "job": str(job),
                "metric": metric,
                "table": below(folder.name, TABLE),
                "failed": sum(row["error"] is not None for row in rows),
                "summary": summarise(rows, metric, keys, across),
                "rows": rows,
                "earlier_rows": _earlier_rows(before, done, {each.name for _, each in planned}),
            },
        )
        ledger.commit(manifest, {TABLE: to_parquet(rows), RESULT: result_to_bytes(result)}, keep=2)
    return result


def _row(point: GridPoint, trial: Trial, outcome: Mapping[str, Any]) -> dict[str, Any]:
    columns = {**dict.fromkeys(_COLUMNS), "run": f"{TRIALS}/{trial.name}", **outcome}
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

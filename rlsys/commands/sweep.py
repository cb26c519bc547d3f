"""A grid of settings and seeds on one cluster.

Each trial is a whole run on one worker, with no traffic at all, and has the bits that it would
have on many.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from rlsys.algorithms.catalog import settled
from rlsys.analysis.bootstrap import interquartile_mean, stratified_interval
from rlsys.analysis.evaluate import TRIAL_SCENARIOS
from rlsys.commands.train import Options, training
from rlsys.core.errors import InputError, suggest
from rlsys.core.scenarios import Purpose, Shard
from rlsys.execution.crew import Crew, count_workers
from rlsys.job.describe import toml_value
from rlsys.job.load import dotted, load_job, stored_job, with_overrides
from rlsys.job.schema import Job
from rlsys.job.secrets import scrubbed
from rlsys.rollout.episodes import Episodes, sampling_is_better
from rlsys.rollout.matches import EpisodeWorker, Match, Turn
from rlsys.rollout.players import Learned
from rlsys.rollout.pool import Work
from rlsys.runtime.hiding import hiding_secrets
from rlsys.runtime.launch import open_pool, require_lasting, require_shared, session
from rlsys.runtime.matches import evaluated
from rlsys.runtime.portably import require_portable
from rlsys.runtime.preparation import Preparation, own_code
from rlsys.store.folder import Folder, below, entry_of
from rlsys.store.ledger import Ledger, holds_results
from rlsys.store.manifest import Manifest, latest
from rlsys.store.results import RESULT, read_result, result_to_bytes, stamped
from rlsys.store.resume import code_changed
from rlsys.store.run import Run
from rlsys.store.trials import TRIALS, EarlierTrials, model_hash, trial_name

logger = logging.getLogger("rlsys")

MAX_TRIALS = 100_000
TABLE = "results.parquet"
METRICS = ("return", "successes", "evaluation_return", "evaluation_success_rate")
_TOLD = ("digest", "reproducible", "steps", "episodes")
_COLUMNS = ("run", "error", *_TOLD, *METRICS)


@dataclass(frozen=True)
class Cell:
    """One point of the grid: its columns in the table, and what it changes in the job."""

    labels: Mapping[str, Any]
    overrides: Mapping[str, Any]


def grid_cells(grid: Mapping[str, Any]) -> list[Cell]:
    for key, values in grid.items():
        if not isinstance(values, list) or not values or key == "seed":
            raise InputError(
                f"Cannot sweep {key}. Write --grid KEY=[A,B], and give seeds by --seeds."
            )
        if key == "portable":
            raise InputError("Cannot sweep portable, since trials share workers. Give it by --set.")
    _require_few(prod(map(len, grid.values())))
    points = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return [Cell(point, point) for point in points]


@dataclass(frozen=True)
class Trial:
    name: str
    job: Job
    folder: str

    def __str__(self) -> str:
        return f"the trial {self.name}"


class TrialWorker:
    def run(self, evaluate: bool, trial: Trial) -> Generator[Any, None, dict[str, Any]]:
        try:
            result = yield from training(trial.job, Folder(trial.folder), Options())
            run = Run.open(trial.folder)
            returns = [row["return"] for row in run.metrics() if row["return"] is not None]
            last = returns[-1 - len(returns) // 10 :]
            row = {key: getattr(result, key) for key in (*_TOLD, "successes")}
            row["return"] = float(np.mean(last)) if last else None
            if evaluate:
                episodes = yield from _evaluate(
                    evaluated(run.job, Learned(result.run, *run.policy())), run.job
                )
                row["evaluation_return"] = float(episodes.returns.mean())
                row["evaluation_success_rate"] = episodes.success_rate
        except Exception as error:  # One trial's failure is a row of the table.
            return _failed(f"{type(error).__name__}: {error}")
        return row

    def close(self) -> None:
        pass


def _evaluate(match: Match, job: Job) -> Generator[None, None, Episodes]:
    """As `rlsys evaluate` does, but showing signs of life after each shard."""

    def play(greedy: bool | None, shards: Sequence[Shard]) -> Generator[None, None, Episodes]:
        parts = []
        for shard in shards:
            parts.append(worker.summarise(Turn(0, greedy), shard))
            yield
        return Episodes.join(parts)

    with closing(EpisodeWorker([match])) as worker:
        if (greedy := match.greedy) is None:
            trial = match.shards(0, TRIAL_SCENARIOS, Purpose.SELECT)
            greedy = not sampling_is_better(
                (yield from play(True, trial)), (yield from play(False, trial))
            )
        episodes = yield from play(greedy, match.shards(0, job.evaluation.scenarios))
    return episodes.checked(match.rollout.non_finite, "the evaluation")


def run_sweep(
    job: str | Path,
    cells: Sequence[Cell],
    seeds: int,
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    metric: str = "return",
    across: Sequence[str] = (),
    resume: bool = False,
    workers: int | None = None,
    address: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Train every cell with each seed. Return the table's `rows` and their `summary`.

    Args:
        across: Labels, such as a task, whose values are strata of one summary row.
    """
    base, folder = load_job(job, overrides), Folder(out)
    for name, known in [(metric, METRICS), *((key, cells[0].labels) for key in across)]:
        if name not in known:
            raise InputError(f"The sweep has no {name!r}. {suggest(name, known)}")
    _require_few(len(cells) * seeds)
    workers = count_workers(workers, address, len(cells) * seeds)
    require_lasting(folder)
    resuming = holds_results(folder, "sweep", resume)
    manifest = latest(folder, "sweep") if resuming else Manifest("sweep", {}, {"done": {}})
    jobs, code = [], dict[str, str]()
    for cell in cells:
        with closing(Preparation(with_overrides(base, cell.overrides))) as prepared:
            require_portable(prepared.job, prepared.algorithm.gpus)
            prepared.start_from()
        jobs.append(prepared.job)
        code |= own_code(prepared.job)
    # Another grid may need other modules, so only those that both have are compared.
    known = manifest.content.get("code", {})
    code_changed(code | known, known | code, folder, base)
    manifest.content["code"] = known | code
    stated = [key for key, _ in dotted(base.model_dump(exclude_unset=True))]
    planned = _plan(folder, cells, jobs, seeds, stated)
    evaluate, done = metric.startswith("evaluation"), manifest.content["done"]
    trials = {each.name: each for _, each in planned if metric not in done.get(each.name, {})}
    with ExitStack() as stack:
        stack.enter_context(hiding_secrets(jobs))
        ledger = Ledger(folder)
        stack.callback(ledger.release)
        if manifest.version == 1:
            manifest.files |= _unlisted_results(folder)
            ledger.adopt(manifest.files)
        if blocked := [name for name in (TABLE, RESULT) if not ledger.may_write(name)]:
            raise InputError(folder.in_the_way(blocked[0]))
        ledger.commit(manifest, keep=2)
        workers = min(workers, len(trials))
        stack.enter_context(session(workers, address, jobs))
        require_shared(ledger, address if workers else None, base)
        pool = stack.enter_context(
            open_pool(Crew(TrialWorker, workers, base.runtime, bool(address)))
        )
        work = Work(
            "run", evaluate, list(trials.values()), "the sweep", writes=True, on_failure=_failed
        )
        names = list(trials)
        for count, (position, row) in enumerate(pool.completed(pool.submit(work)), 1):
            done[names[position]] = row
            if "error" in row:
                row["error"] = scrubbed(row["error"], trials[names[position]].job.env.options)
                logger.warning(f"runs/{names[position]} failed: {row['error']}")
            elif workers and not row["reproducible"]:
                logger.warning(f"runs/{names[position]} is not reproducible. Its report says why.")
            # A manifest lists every trial, so it is written only once they have grown by a share.
            if count % (1 + len(done) // 50) == 0:
                ledger.commit(manifest, keep=2)
            if on_progress:
                on_progress(count, len(trials))
        ledger.commit(manifest, keep=2)
        rows = [
            {**cell.labels, "seed": each.job.seed}
            | {
                key: value
                for key, value in dict.fromkeys(_COLUMNS).items()
                if key not in cell.labels
            }
            | {"run": f"{TRIALS}/{each.name}"}
            | {k: v for k, v in done[each.name].items() if k not in cell.labels}
            for cell, each in planned
        ]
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
            },
        )
        ledger.commit(manifest, {TABLE: _to_parquet(rows), RESULT: result_to_bytes(result)}, keep=2)
    return result


def _plan(
    folder: Folder, cells: Sequence[Cell], jobs: Sequence[Job], seeds: int, stated: Sequence[str]
) -> list[tuple[Cell, Trial]]:
    """Return each cell's trials, under the names and with the jobs that they were stored with."""

    def seeded(job: Job) -> dict[str, Job]:
        model = model_hash(job)
        each = (with_overrides(job, {"seed": job.seed + offset}) for offset in range(seeds))
        return {trial_name(one, model): one for one in each}

    named = [seeded(job) for job in jobs]
    earlier, planned = EarlierTrials(folder, {name for own in named for name in own}), []
    for cell, job, own in zip(cells, jobs, named, strict=True):
        keys = frozenset([*stated, *cell.overrides])
        found = {one.seed: old for one in own.values() if (old := earlier.find(one, keys))}
        if found:
            # The seeds of a setting are summarised together, so they all take the stored job.
            tables = found[min(found)][1].model_dump() | job.model_dump(include={"seed", "runtime"})
            if job.language:
                tables["language"]["model"] = job.language.model
            own = seeded(settled(stored_job(tables, job.folder)))
        for name, one in own.items():
            name = found[one.seed][0] if one.seed in found else name
            planned.append((cell, Trial(name, one, below(folder.location, f"{TRIALS}/{name}"))))
    return planned


def _unlisted_results(folder: Folder) -> dict[str, Any]:
    """Format 1 lists no files. Its result is known by its form, and its table by the result."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    found = {}
    with suppress(InputError, pa.ArrowException, OSError):
        if (result := read_result(folder.location)) and result["kind"] == "sweep":
            found[RESULT] = entry_of(result_to_bytes(result))
            stored, due = folder.read(TABLE) or b"", _to_parquet(result["rows"])
            if pq.read_table(pa.BufferReader(stored)) == pq.read_table(pa.BufferReader(due)):
                found[TABLE] = entry_of(stored)
    return found


def summarise(
    rows: Sequence[Mapping[str, Any]], metric: str, keys: Sequence[str], across: Sequence[str]
) -> list[dict[str, Any]]:
    """Return the interquartile mean of each setting's runs, with its interval."""
    groups: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        strata = groups[json.dumps({key: row[key] for key in keys})]
        if row[metric] is not None:
            strata[json.dumps([row[key] for key in across])].append(row[metric])
    summary = []
    for settings, strata in groups.items():
        scores = [np.array(runs, float) for runs in strata.values()]
        summary.append(
            {
                "settings": json.loads(settings),
                "runs": sum(map(len, scores)),
                "iqm": float(interquartile_mean(np.concatenate(scores))) if scores else None,
                "interval": stratified_interval(scores)
                if any(len(s) > 1 for s in scores)
                else None,
            }
        )
    return summary


def _failed(cause: str) -> dict[str, Any]:
    return {"error": cause}


def _require_few(trials: int) -> None:
    if not 1 <= trials <= MAX_TRIALS:
        raise InputError(f"The sweep has {trials:,} trials. Give it from 1 to {MAX_TRIALS:,}.")


def _to_parquet(rows: Sequence[Mapping[str, Any]]) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {}
    for key in rows[0]:
        values = [row[key] for row in rows]
        kinds = {type(value) for value in values if value is not None}
        plain = kinds <= {int, float} or kinds in ({str}, {bool})
        columns[key] = values if plain else [v if v is None else toml_value(v) for v in values]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, compression="zstd")
    return sink.getvalue().to_pybytes()

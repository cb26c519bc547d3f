"""`rlsys tune`: search for a job's best settings, and judge them on fresh seeds."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rlsys.commands.launch import command_line
from rlsys.commands.stored_trials import changed_keys, model_hash
from rlsys.commands.trial_folder import TrialFolder, checked_job
from rlsys.core.errors import InputError, require_within
from rlsys.core.versions import require_version
from rlsys.execution.config import count_workers
from rlsys.job.changes import described
from rlsys.job.data_files import DataFiles
from rlsys.job.describe import as_settings, as_toml, toml_value
from rlsys.job.load import JobSource, load_job, with_overrides
from rlsys.job.schema import Job
from rlsys.migrations import stored_job
from rlsys.store.folder import Folder, below
from rlsys.store.results import RESULT, result_to_bytes, stamped
from rlsys.store.run import Run
from rlsys.training.catalog import settled
from rlsys.tuning.halving import RUNGS, places, rung_steps, waves
from rlsys.tuning.rounds import Rounds
from rlsys.tuning.space import Space, parse_space

#: Of the manifest's "search", and of the rounds that follow from it.
VERSION = 1
BEST = "best.toml"
MAX_TRIALS, MAX_SEEDS = 10_000, 1000


def tune(
    job: JobSource,
    overrides: Mapping[str, Any] | None = None,
    *,
    search: Mapping[str, Any],
    out: str | Path,
    trials: int = 30,
    seeds: int = 3,
    metric: str = "return",
    minimize: bool = False,
    resume: bool = False,
    workers: int | None = None,
    address: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Search by TPE and successive halving. Return the `best` values, and their run's `digest`.

    Args:
        search: By dotted key, "log(LOW,HIGH)", "uniform(LOW,HIGH)", "int(LOW,HIGH)" or a list.
        trials: The settings to try. Together they take the steps of a third as many full runs.
        seeds: The fresh seeds on which the winner and the job's own settings are compared.
        minimize: Whether a lower value of the metric is the better one.
        on_progress: Called with the pieces of training that are done, and the number of all.
    """
    space, base = parse_space(search), load_job(job, overrides)
    require_within("--trials", trials, 1, MAX_TRIALS)
    require_within("--seeds", seeds, 0, MAX_SEEDS)
    with_overrides(base, {"seed": base.seed + seeds})
    workers = count_workers(workers, address, max(waves(trials)[0], 2 * seeds))
    output = TrialFolder(Folder(out), "tuning", resume)
    space, jobs, data = _checked(base, space, metric)
    asked = {
        "--search": toml_value({key: asdict(values) for key, values in space.items()}),
        "--trials": trials,
        "--metric": metric,
        "--minimize": minimize,
        "language.model": model_hash(base),
    }
    with output:
        output.check_jobs(jobs, data)
        first = {"version": VERSION, "asked": asked, "job": jobs[0].model_dump(), "waves": []}
        stored = output.manifest.content.setdefault("search", first)
        _require_same_search(output.folder, stored, asked, jobs[0])
        output.claim()
        planned = sum(places(trials, rung) for rung in range(RUNGS)) + 2 * seeds
        before = output.manifest.content.get("judged_seeds", -1)
        output.start([BEST, RESULT], workers * (before < seeds), address)
        rounds = Rounds(output, base, space, metric, minimize, planned, on_progress)
        rows = rounds.search(trials, stored["waves"])
        winner, best = rows[0], rows[0]["settings"]
        judged = rounds.judge(best, seeds)
        output.manifest.content["judged_seeds"] = max(before, seeds)
        words = job, *as_settings({**(overrides or {}), **best})
        result = stamped(
            "tuning",
            {
                "best": best,
                "digest": winner["digest"],
                "run": below(output.folder.name, winner["run"]),
                "job_file": below(output.folder.name, BEST),
                "command": command_line("train", *words) if isinstance(job, str | Path) else None,
                "metric": metric,
                "minimize": minimize,
                **judged,
                "steps": sum(row["steps"] for row in rows),
                "rungs": rung_steps(base.steps),
                "failed": sum(row["error"] is not None for row in rows),
                "reproducible": all(row.get("reproducible", True) for row in output.done.values()),
                "trials": rows,
            },
        )
        found = Run.open(below(output.folder.location, winner["run"])).job
        text = as_toml(found.model_copy(update={"runtime": base.runtime}))
        output.commit({BEST: text.encode(), RESULT: result_to_bytes(result)})
    if on_progress:
        on_progress(planned, planned)
    return result


def _checked(base: Job, space: Space, metric: str) -> tuple[Space, list[Job], DataFiles]:
    """Check the job itself, and then with each end of a range and each choice.

    Return the space, in which a key that takes only whole numbers gets those, and the jobs.
    """
    usual = {key: values.examples[0] for key, values in space.items()}

    def job_with(key: str, value: Any) -> Job:
        try:
            settled(job := with_overrides(base, {key: value}))
        except InputError as alone:  # It may need another searched key, such as the algorithm.
            try:
                settled(job := with_overrides(base, usual | {key: value}))
            except InputError:
                raise alone from None
        return job

    varied, fitted = [base], {}
    for key, values in space.items():
        try:
            job_with(key, values.examples[0])
        except InputError:
            values = values.as_whole()
        fitted[key] = values
        varied += [job_with(key, value) for value in values.examples]
    with DataFiles(*varied) as data:
        return fitted, [checked_job(job, metric) for job in varied], data


def _require_same_search(
    folder: Folder, stored: Mapping[str, Any], asked: Mapping[str, Any], job: Job
) -> None:
    require_version("tuning", stored["version"], VERSION)
    begun = settled(stored_job(stored["job"], job.folder))
    changes = [key for key, value in asked.items() if stored["asked"][key] != value]
    changes += [described(begun, key, *both) for key, both in changed_keys(begun, job).items()]
    if changes:
        raise InputError(
            f"Cannot resume {folder}: its search would change with {', '.join(changes[:6])}. "
            "Undo that, or choose a new --out."
        )

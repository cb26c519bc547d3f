"""`rlsys status`."""

from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError
from rlsys.core.recent import fewest_episodes
from rlsys.store.finding import TRIALS, stored_below
from rlsys.store.folder import Folder, StorageError
from rlsys.store.history import LOGS, METRICS
from rlsys.store.live import Driver, Row
from rlsys.store.manifest import MANIFESTS, latest, not_stored, tagged
from rlsys.store.readers import READERS
from rlsys.store.run import Run
from rlsys.training.stopping import Target

#: The speed is that of this many of the latest iterations.
_TIMED = 20
_UNKNOWN = dict.fromkeys(("total_steps", "steps_per_s", "return", "env", "seed"))


def status(folder: str | Path = "runs") -> dict[str, Any]:
    """List the `runs` at any depth of a folder or bucket, each with its `state` and `steps`."""
    root = Folder(folder)
    try:
        found = stored_below(root)
        if not found and root.what() != "a folder":
            raise not_stored(root, "folder of runs", "Give the folder or URI that holds the runs.")
    except StorageError as error:
        raise InputError(str(error)) from None
    if root.path:
        looks = list(map(_look, found))
    else:
        with ThreadPool(READERS) as readers:
            looks = list(readers.imap(_look, found))
    errors = {name: error for _, of_trials in looks for name, error in of_trials.items()}
    runs = [run for run, _ in looks if run]
    for run in runs:
        # A trial that crashed its worker could not say so itself.
        if run["state"] == "stopped" and run["run"] in errors:
            run.update(state="failed", error=errors[run["run"]])
    return {"runs": runs}


def is_finished(run: Run) -> bool:
    """Whether `--resume` would find nothing to do. After a callback's stop, it goes on."""
    job = run.content["job"]
    if (run.steps() or 0) >= job["steps"] or run.content["ended"] not in (None, "on_iteration"):
        return True
    # Earlier versions did not record what ended a run.
    may_end = job.get("stop_at_return") is not None or job.get("route")
    return bool(may_end and Target(run.job, run.metrics()).reached)


def _look(folder: Folder) -> tuple[Row | None, dict[str, str]]:
    """Return a run's entry, or else the errors that a sweep has recorded for its trials."""
    entry = {"run": folder.name, "state": "stopped", "steps": 0, **_UNKNOWN, "error": None}
    try:
        # The driver comes first, so that one that finishes meanwhile does not seem to have stopped.
        driver = Driver(folder)
        if not tagged(folder, MANIFESTS):
            if not driver.trains:
                return None, {}
        elif (manifest := latest(folder)).kind == "run":
            entry |= _progress(Run(folder, manifest), driver)
        else:
            done = manifest.content.get("done", {})
            failed = {
                name.partition("@")[0]: row["error"] for name, row in done.items() if "error" in row
            }
            return None, {folder.below(f"{TRIALS}/{n}").name: text for n, text in failed.items()}
    except InputError as error:  # It is damaged, or of a newer version.
        return entry | {"state": "failed", "error": str(error)}, {}
    if driver.running:
        entry["state"] = "running"
    elif driver.error:
        entry.update(state="failed", error=driver.error)
    return entry, {}


def _progress(run: Run, driver: Driver) -> Row:
    """Read only the end of the history, and the job only as its tables."""
    job = run.content["job"]
    fewest = fewest_episodes(job["rollout"].get("lanes", 0))
    live_rows, live_timings = driver.rows_after(run.iteration())
    rows, timings = live_rows[::-1], live_timings[::-1]
    for row in run.newest_first(METRICS):
        if len(rows) > _TIMED and _kept(rows[0]) - _kept(rows[-1]) >= fewest:
            break
        rows.append(row)
    for timing in run.newest_first(LOGS):
        if len(timings) >= _TIMED:
            break
        timings.append(timing)
    steps = live_rows[-1]["steps"] if live_rows else run.steps() or 0
    return {
        "state": "finished" if not driver.running and is_finished(run) else "stopped",
        "steps": steps,
        "total_steps": job["steps"],
        "steps_per_s": _speed(rows, timings[:_TIMED]),
        "return": _recent_return(rows, fewest),
        "env": job["env"]["id"],
        "seed": job["seed"],
    }


def _speed(rows: list[Row], timings: list[Row]) -> float | None:
    steps = {0: 0} | {row["iteration"]: row["steps"] for row in rows}
    walls = {timing["iteration"]: timing["wall"] for timing in reversed(timings)}
    known = [number for number in walls if number in steps and number - 1 in steps]
    seconds = sum(walls[number] for number in known)
    return sum(steps[n] - steps[n - 1] for n in known) / seconds if seconds else None


def _kept(row: Row) -> int:
    return row["episodes"] - row["dropped"]


def _recent_return(rows: list[Row], fewest: int) -> float | None:
    """Return the mean over the newest rows that together hold `fewest` episodes."""
    kept = [*map(_kept, rows), 0]
    total, count = 0.0, 0
    for row, after, before in zip(rows, kept, kept[1:], strict=False):
        if count < fewest and row["return"] is not None:
            total, count = total + (after - before) * row["return"], count + after - before
    return total / count if count else None

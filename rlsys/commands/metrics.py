"""`rlsys.read_metrics`, and the runs that a path stands for."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlsys.core.errors import InputError
from rlsys.report.curves import Record, deciding, differing
from rlsys.store.finding import stored_below
from rlsys.store.folder import Folder, StorageError
from rlsys.store.manifest import MANIFESTS, latest, not_stored, tagged
from rlsys.store.results import RESULT, read_result
from rlsys.store.run import Run
from rlsys.store.sweep_table import to_table

if TYPE_CHECKING:
    import pyarrow


def read_metrics(path: str | Path) -> "pyarrow.Table":
    """Return a table with a row for each iteration of a run, up to now if it is live.

    Of a sweep or a folder of runs, it begins with the columns `run`, the settings that were swept
    or that differ, and `seed`. A setting that has a metric's name is given as `job.NAME`.
    """
    records = records_below(path)
    metrics = {key: None for record in records for row in record.rows for key in row}
    metrics = dict.fromkeys(("iteration", "steps", "episodes", "return")) | metrics
    root = Folder(path)
    if records[0].run.folder.location == root.location:
        return to_table(records[0].rows, metrics)
    keys = dict.fromkeys(key for record in records for key in record.labels)
    if not (records[0].trial and root.has(RESULT)):  # Other keys of a sweep only follow its grid.
        keys |= dict.fromkeys(differing(list(map(deciding, records))))
    rows: list[dict[str, Any]] = []
    names = {key: f"job.{key}" if key in metrics else key for key in [*keys, "seed"]}
    for record in records:
        own = {name: record.values.get(key) for key, name in names.items()}
        rows += [{**row, **own, "run": record.name} for row in record.rows]
    return to_table(rows, dict.fromkeys(["run", *names.values(), *metrics]))


def records_below(path: str | Path) -> Sequence[Record]:
    """Read a run, or those at any depth of a folder. A finished sweep gives those of its table."""
    root, records = Folder(path), []
    #: The folders of finished sweeps, and their rows by their runs' locations.
    sweeps, rows = set[str](), dict[str, dict[str, Any]]()
    try:
        for folder in stored_below(root):
            if not tagged(folder, MANIFESTS):
                continue
            if (manifest := latest(folder)).kind == "run":
                sweep = folder.name.partition("?")[0].rsplit("/", 2)[0]
                if sweep not in sweeps or folder.location in rows:
                    records.append(Record(Run(folder, manifest), rows.get(folder.location)))
            elif manifest.kind == "sweep" and (result := read_result(folder.location)):
                sweeps.add(folder.name.partition("?")[0].rstrip("/"))
                rows |= {folder.below(row["run"]).location: row for row in result["rows"]}
        if not records:
            raise not_stored(root, "run", "Give a run, a sweep, or a folder that holds some.")
    except StorageError as error:
        raise InputError(str(error)) from None
    # A trial's folder is named by a hash, so the order of its sweep's table replaces that of names.
    tabled = {record.run.folder.location: record for record in records if record.trial}
    in_order = (tabled[location] for location in rows if location in tabled)
    return [next(in_order) if record.trial else record for record in records]

"""From the paths that a user names to the runs and results of a report."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError
from rlsys.store.folder import Folder, below, without_secrets
from rlsys.store.manifest import MANIFESTS, latest, not_stored
from rlsys.store.results import read_result
from rlsys.store.run import Run, split_checkpoint

#: A sweep's trials get curves up to this many, beyond which lines cannot be told apart.
MAX_SWEEP_RUNS = 120
_WANTED = "Give a run, the --out of another command that has finished, or a folder of those."


@dataclass
class Sources:
    #: Each by the name under which it can be replayed, which may say a checkpoint.
    runs: dict[str, Run] = field(default_factory=dict)
    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: The trials of sweeps.
    trials: list[Run] = field(default_factory=list)

    def every_run(self) -> list[Run]:
        runs = [*self.runs.values(), *self.trials]
        return list({run.folder.location: run for run in runs}.values())


def find_sources(paths: Iterable[str | Path]) -> Sources:
    """Open runs, results, and folders that hold some directly."""
    sources = Sources()
    for path in map(str, paths):
        folder = Folder(split_checkpoint(path)[0])
        if folder.path and folder.path.is_file() and not path.endswith(".json"):
            raise InputError(f"{path} is a file. Give a run's folder, or a result's .json file.")
        if _add(sources, path):
            continue
        found = [_add(sources, child) for child in _subfolders(split_checkpoint(path)[0])]
        if not any(found):
            if not folder.names(MANIFESTS):
                raise not_stored(folder, "run or result", _WANTED)
            raise InputError(f"{folder} holds a {latest(folder).kind}, with no result. {_WANTED}")
    if not sources.runs and not sources.results:
        raise InputError("There is nothing to report. Give at least one run or result.")
    return sources


def _add(sources: Sources, path: str) -> bool:
    """Add the run or result at `path`, and say whether there is one."""
    location = split_checkpoint(path)[0]
    if run := _run(location):
        sources.runs[path] = run
    elif result := read_result(location):
        sources.results[without_secrets(location)] = result
        trials = _subfolders(location, "runs") if result["kind"] == "sweep" else []
        if len(trials) <= MAX_SWEEP_RUNS:
            sources.trials += filter(None, map(_run, trials))
    else:
        return False
    return True


def _run(location: str) -> Run | None:
    folder = Folder(location)
    manifest = latest(folder) if folder.names(MANIFESTS) else None
    return Run(folder, manifest) if manifest and manifest.kind == "run" else None


def _subfolders(location: str, under: str = "") -> list[str]:
    folder = Folder(location)
    return [
        below(location, name)
        for name in folder.names(under)
        if ((folder.path / name).is_dir() if folder.path else not name.endswith(".json"))
    ]

"""Which method, task and seed each run of a statistical comparison belongs to."""

from collections.abc import Iterable, Mapping, Sequence
from glob import glob
from os.path import expanduser
from pathlib import Path

from rlsys.commands.metrics import records_below
from rlsys.commands.status import is_finished
from rlsys.core.errors import InputError, suggest
from rlsys.core.files import what_is
from rlsys.report.curves import Record, deciding, differing
from rlsys.store.folder import is_uri

Paths = str | Path | Iterable[str | Path]
#: By method, task and seed.
Runs = dict[str, dict[str, dict[int, Record]]]

MAX_METHODS = 24
_NAMED = 3


def runs_by_method(
    paths: Paths | Mapping[str, Paths], by: Sequence[str], across: Sequence[str], metric: str
) -> tuple[Runs, list[str]]:
    """Return the runs, of which each method has some of each task, and warnings of the rest."""
    found = [
        (str(label), record)
        for label, own in (paths if isinstance(paths, Mapping) else {"": paths}).items()
        for path in _expanded(own)
        for record in records_below(path)
    ]
    if not found:
        raise InputError("There is nothing to compare. Give at least one run or sweep.")
    keys = {key for _, record in found for key in record.values} - {"seed"}
    for key in {*by, *across} - keys:
        raise InputError(f"The runs have no setting {key!r}. {suggest(key, keys)}")
    found, warnings = _usable(found, metric)
    by = by or _telling_keys(found, across)
    runs: Runs = {}
    for label, record in found:
        method = ", ".join(filter(None, [label, _label(record, by)])) or "all runs"
        seeds = runs.setdefault(method, {}).setdefault(_label(record, across), {})
        other = seeds.setdefault(record.run.job.seed, record)
        if apart := differing([deciding(other), deciding(record)]):
            raise InputError(
                f"{other.name} and {record.name} have one method, task and seed, but differ in "
                f"{', '.join(apart[:_NAMED])}. Give such a key with --by or --across."
            )
    if len(runs) > MAX_METHODS:
        raise InputError(
            f"These runs are of {len(runs):,} methods, and at most {MAX_METHODS} can be compared. "
            "Give fewer runs, or name the keys that make a task with --across."
        )
    tasks = dict.fromkeys(task for own in runs.values() for task in own)
    for method, own in runs.items():
        if lacking := [task for task in tasks if task not in own]:
            raise InputError(
                f"The method {method!r} has no finished run of {lacking[0]}, so the methods would "
                "not be judged on the same tasks. Train it, leave that task out, or say with --by "
                "or LABEL=PATH what a method is."
            )
        if min(map(len, own.values())) < 2:
            warnings.append(f"{method} has only one seed of a task, and so no intervals.")
    return {method: {task: own[task] for task in tasks} for method, own in runs.items()}, warnings


def _expanded(paths: Paths) -> list[str]:
    """A shell leaves the pattern in LABEL=runs/ppo-* as it is."""
    names = map(str, [paths] if isinstance(paths, str | Path) else paths)
    return [
        path
        for name in names
        for path in (not (is_uri(name) or what_is(name)) and sorted(glob(expanduser(name))))  # noqa: PTH111, PTH207
        or [name]
    ]


def _usable(
    found: Sequence[tuple[str, Record]], metric: str
) -> tuple[list[tuple[str, Record]], list[str]]:
    """A run that was cut off would be taken for a poor one, so it is left out."""
    ended = [each for each in found if each[1].run.content["ended"] or is_finished(each[1].run)]
    if not ended:
        raise InputError("None of these runs has finished. See `rlsys status`, and resume them.")
    if not (usable := [each for each in ended if each[1].score(metric) is not None]):
        known = {
            key for _, r in ended for key in [*r.metrics, *r.trial] if r.score(key) is not None
        }
        raise InputError(f"No run has a value of {metric!r}. {suggest(metric, known)}")
    warnings = []
    for among, kept, why in (found, ended, "are unfinished"), (ended, usable, f"have no {metric}"):
        if names := sorted({r.name for _, r in among} - {r.name for _, r in kept}):
            warnings.append(
                f"{len(names):,} run(s) {why} and are left out, which may flatter their method: "
                f"{', '.join(names[:_NAMED])}{', ...' * (len(names) > _NAMED)}"
            )
    return usable, warnings


def _telling_keys(found: Sequence[tuple[str, Record]], across: Sequence[str]) -> list[str]:
    """Return few keys that tell apart all the settings that one label has on one task.

    Most keys that differ only follow from another, as an algorithm's defaults do from its name.
    """
    settings = [deciding(record) for _, record in found]
    cells = [(label, _label(record, across)) for label, record in found]
    swept = {key for _, record in found for key in record.labels}
    leading = "algorithm.name", "algorithm.preset"
    keys: list[str] = []

    def groups(keys: Sequence[str]) -> int:
        return len({(c, *map(s.get, keys)) for c, s in zip(cells, settings, strict=True)})

    for key in sorted(differing(settings), key=lambda key: (key not in swept, key not in leading)):
        if groups([*keys, key]) > groups(keys):
            keys.append(key)
    return keys


def _label(record: Record, keys: Sequence[str]) -> str:
    """A name, such as an environment's or an algorithm's, stands without its key."""
    parts = []
    for key in keys:
        value, short = record.values.get(key), key.rpartition(".")[2]
        text = value if isinstance(value, str) else record.settings.get(key, "unset")
        shared = sum(other.rpartition(".")[2] == short for other in keys) > 1
        parts.append(text if short in ("id", "name") else f"{key if shared else short} = {text}")
    return ", ".join(parts)

"""`rlsys stats`: methods compared over seeds and tasks, with figures and tables for a paper."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import combinations
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from rlsys.analysis.methods import (
    improvement,
    iqm_samples,
    mean_samples,
    score_matrix,
    share_above,
)
from rlsys.commands.launch import require_lasting
from rlsys.commands.method_runs import Paths, Runs, runs_by_method
from rlsys.core.errors import InputError, suggest
from rlsys.core.intervals import RATE, Interval, mean_interval, unpaired_interval
from rlsys.report.curves import Group, Record
from rlsys.report.paper import paper_files
from rlsys.store.folder import Folder
from rlsys.store.ledger import Ledger, holds_results
from rlsys.store.manifest import Manifest, latest
from rlsys.store.results import RESULT, result_to_bytes, stamped

logger = logging.getLogger("rlsys")

_KIND = "statistics"
_THRESHOLDS = 101
_AGGREGATES = {"mean": mean_samples, "iqm": iqm_samples}


def stats(
    paths: Paths | Mapping[str, Paths],
    *,
    by: str | Sequence[str] = (),
    across: str | Sequence[str] = (),
    metric: str = "return",
    minimize: bool = False,
    scale: Mapping[str, Sequence[float]] | None = None,
    rename: Mapping[str, str] | None = None,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Compare methods over seeds and tasks. Return their `methods`, `differences` and curves.

    Args:
        paths: Runs, sweeps or folders of them. In a dictionary, each is under a method's label.
        by: The job's keys that tell methods apart. By default they are found.
        across: The keys that tell tasks apart. By default `env.id`.
        minimize: Whether a lower score is the better one.
        scale: For each task, the scores that count as 0 and 1. With several tasks, the default is
            those of its lowest and its highest run.
        rename: Other labels for methods, tasks or the metric.
        out: A folder for the figures and tables.
    """
    folder = None if out is None else Folder(out)
    if folder:
        require_lasting(folder)
        if holds_results(folder, _KIND, resume=True):
            latest(folder, _KIND)
    by, across = ([keys] if isinstance(keys, str) else list(keys) for keys in (by, across))
    runs, warnings = runs_by_method(paths, by, across or ["env.id"], metric)
    tasks = list(next(iter(runs.values())))
    names = _renamed([*runs, *tasks, metric], rename or {})
    raw = {
        method: score_matrix([{s: r.score(metric) for s, r in own[t].items()} for t in tasks])
        for method, own in runs.items()
    }
    ranges = _ranges(tasks, names, raw.values(), scale or {})
    low, high = np.array([*ranges.values()] or [(0.0, 1.0)]).T[:, :, None]
    scores = {
        names[method]: (each - low) / np.where(high > low, high - low, 1)
        for method, each in raw.items()
    }
    bounds = RATE if metric.endswith("success_rate") else None
    curve = metric if all(len(r.known(metric)) for *_, r in _each(runs)) else "return"
    result = stamped(
        _KIND,
        {
            "metric": names[metric],
            "minimize": minimize,
            "tasks": [names[task] for task in tasks],
            "scale": {names[task]: ends for task, ends in ranges.items()},
            "methods": [
                {"method": method, "runs": int(np.isfinite(each).sum())}
                | {
                    key: _estimate(samples(each), None if ranges else bounds)
                    for key, samples in _AGGREGATES.items()
                }
                for method, each in scores.items()
            ],
            "differences": list(_differences(scores, minimize)),
            "by_task": [
                {"method": names[method], "task": names[task], "runs": int(np.isfinite(row).sum())}
                | {"mean": _estimate(row[np.isfinite(row)], bounds)}
                for method, each in raw.items()
                for task, row in zip(tasks, each, strict=True)
            ],
            "runs": [
                {"method": names[method], "task": names[task], "seed": record.run.job.seed}
                | {"score": record.score(metric), "run": record.name}
                for method, task, record in _each(runs)
            ],
            "profiles": list(_profiles(scores, minimize)),
            "curve_metric": names.get(curve, curve),
            "curves": [
                {"method": names[method], "task": names[task], **points}
                for method, own in runs.items()
                for task in tasks
                if (points := _curve(list(own[task].values()), curve))
            ],
            "warnings": warnings,
        },
    )
    for warning in warnings:
        logger.warning(warning)
    if folder:
        _write(folder, paper_files(result) | {RESULT: result_to_bytes(result)})
    return result


def _each(runs: Runs) -> Iterator[tuple[str, str, Record]]:
    for method, own in runs.items():
        for task, seeds in own.items():
            yield from ((method, task, seeds[seed]) for seed in sorted(seeds))


def _renamed(labels: Sequence[str], rename: Mapping[str, str]) -> dict[str, str]:
    for old in rename.keys() - {*labels}:
        raise InputError(f"There is no label {old!r} to rename. {suggest(old, labels)}")
    names = {label: str(rename.get(label, label)) for label in labels}
    if len({*names.values()}) < len(names):
        raise InputError("--rename would give two things one label. Give each its own.")
    return names


def _ranges(
    tasks: Sequence[str],
    names: Mapping[str, str],
    raw: Iterable[np.ndarray],
    scale: Mapping[str, Sequence[float]],
) -> dict[str, Interval]:
    """Return the scores that count as 0 and 1 in each task, or nothing for raw scores."""
    if not scale:
        every = np.concatenate(list(raw), axis=1)
        ends = zip(
            np.nanmin(every, axis=1).tolist(), np.nanmax(every, axis=1).tolist(), strict=True
        )
        return dict(zip(tasks, ends, strict=True)) if len(tasks) > 1 else {}
    ranges = {}
    for task in tasks:
        match scale.get(task, scale.get(names[task])):
            case [int() | float() as low, int() | float() as high] if low < high and isfinite(
                high - low
            ):
                ranges[task] = float(low), float(high)
            case _:
                raise InputError(
                    f"--scale needs two numbers for every task, the lower first, and has none for "
                    f"{task}. Write --scale '{task}=[LOW,HIGH]'."
                )
    return ranges


def _estimate(samples: np.ndarray, bounds: Interval | None) -> dict[str, Any]:
    return {"value": float(samples.mean()), "interval": mean_interval(samples, bounds=bounds)}


def _differences(scores: Mapping[str, np.ndarray], minimize: bool) -> Iterator[dict[str, Any]]:
    for a, b in combinations(scores, 2):
        found: dict[str, Any] = {"a": a, "b": b}
        for key, samples in _AGGREGATES.items():
            of_a, of_b = samples(scores[a]), samples(scores[b])
            difference = float(of_a.mean() - of_b.mean())
            found[key] = {"value": difference, "interval": unpaired_interval(of_a, of_b)}
        sign = -1 if minimize else 1
        share, interval = improvement(sign * scores[a], sign * scores[b])
        yield found | {"probability_of_improvement": {"value": share, "interval": interval}}


def _profiles(scores: Mapping[str, np.ndarray], minimize: bool) -> Iterator[dict[str, Any]]:
    every = np.concatenate(list(scores.values()), axis=1)
    low, high = np.nanmin(every), np.nanmax(every)
    margin, sign = (high - low or 1) / (_THRESHOLDS - 3), -1 if minimize else 1
    thresholds = np.linspace(low - margin, high + margin, _THRESHOLDS)
    for method, each in scores.items():
        found = [share_above(sign * each, sign * threshold) for threshold in thresholds]
        shares, intervals = map(list, zip(*found, strict=True))
        yield {"method": method, "x": thresholds.tolist(), "y": shares, "intervals": intervals}


def _curve(records: Sequence[Record], metric: str) -> dict[str, Any] | None:
    if not (found := Group("", 0, records).aligned(lambda record: record.curve(metric))):
        return None
    steps, values = found
    bounds = RATE if metric.endswith("success_rate") else None
    points = [_estimate(column[np.isfinite(column)], bounds) for column in values.T]
    means, intervals = ([point[key] for point in points] for key in ("value", "interval"))
    return {"x": steps.tolist(), "y": means, "intervals": intervals}


def _write(folder: Folder, files: Mapping[str, bytes]) -> None:
    """Replace the files of an earlier call, but none that has been edited."""
    with ExitStack() as stack:
        ledger = Ledger(folder)
        stack.callback(ledger.release)
        if blocked := [name for name in files if not ledger.may_write(name)]:
            raise InputError(folder.in_the_way(blocked[0]))
        ledger.commit(Manifest(_KIND, {}, {}), files, keep=1)

"""Runs grouped by their settings, and each group's curve with its band across seeds."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from rlsys.analysis.sweeps import late_mean
from rlsys.job.describe import toml_value
from rlsys.job.load import dotted
from rlsys.job.secrets import masked
from rlsys.report.plots import Line
from rlsys.store.live import Driver
from rlsys.store.run import Run

_POINTS = 120

Series = tuple[np.ndarray, np.ndarray]


class Record:
    """A run, read once, up to now if it is live. In its columns, a missing value is NaN."""

    def __init__(self, run: Run, trial: Mapping[str, Any] | None = None) -> None:
        """Args: `trial` is its row in a sweep's table."""
        self.run, self.trial = run, trial or {}
        #: What the sweep's grid gave it.
        self.labels = {key: self.trial[key] for key in takewhile("seed".__ne__, self.trial)}
        self.name = run.folder.name
        rows, self._live_timings = Driver(run.folder).rows_after(run.iteration())
        self.rows = run.metrics()
        # A checkpoint may have stored some of them meanwhile.
        last = self.rows[-1]["iteration"] if self.rows else 0
        self.rows += [row for row in rows if row["iteration"] > last]
        self.metrics = _columns(self.rows)

    @cached_property
    def timings(self) -> dict[str, np.ndarray]:
        return _columns([*self.run.timings(), *self._live_timings])

    @cached_property
    def events(self) -> list[dict[str, Any]]:
        return self.run.events()

    @cached_property
    def values(self) -> dict[str, Any]:
        """Every dotted key of the job that has a value, and the weights that it began from."""
        origin = self.run.content.get("init_from")
        start = {"init_from": f"{origin['run']} ({origin['digest'][:8]})"} if origin else {}
        tables = self.run.job.model_dump()
        tables["env"]["options"] = masked(tables["env"]["options"])
        return {k: v for k, v in dotted(tables) if v is not None} | start | self.labels

    @cached_property
    def settings(self) -> dict[str, str]:
        return {k: v if k == "init_from" else toml_value(v) for k, v in self.values.items()}

    def total(self, counter: str) -> int:
        return int(self.metrics[counter][-1]) if self.metrics else 0

    def known(self, metric: str) -> np.ndarray:
        values = self.metrics.get(metric, np.zeros(0))
        return values[np.isfinite(values)]

    def lately(self, metric: str) -> float | None:
        """Return the mean over the last tenth of the iterations that have a value."""
        return late_mean(self.known(metric))

    def score(self, metric: str) -> Any:
        """Return what its sweep measured, such as an evaluation, or else the late mean."""
        measured = None if metric in self.labels else self.trial.get(metric)
        return measured if isinstance(measured, float) else self.lately(metric)

    def curve(self, metric: str) -> Series:
        """Return (steps, values), averaged over runs of consecutive iterations."""
        values = self.metrics.get(metric, np.zeros(0))
        known = np.flatnonzero(np.isfinite(values))
        parts = _parts(known)
        return (
            np.array([self.metrics["steps"][part].mean() for part in parts]),
            np.array([values[part].mean() for part in parts]),
        )

    def throughput(self) -> Series:
        """Return (steps, steps per second of wall-clock time)."""
        if not self.timings or not self.metrics:
            return np.zeros(0), np.zeros(0)
        # Where history is missing, an iteration counts if it has its time and the row before it.
        numbers, steps = self.metrics["iteration"], self.metrics["steps"]
        timed = self.timings.get("iteration", numbers)
        known = (np.diff(numbers, prepend=0) == 1) & np.isin(numbers, timed)
        taken, parts = np.diff(steps, prepend=0), _parts(np.flatnonzero(known))
        wall = np.interp(numbers, timed, self.timings["wall"])
        return (
            np.array([steps[part].mean() for part in parts]),
            np.array([taken[part].sum() / wall[part].sum() for part in parts]),
        )


@dataclass(frozen=True)
class Group:
    """Runs whose results differ by their seeds alone."""

    label: str
    index: int
    records: Sequence[Record]

    def line(self, series_of: Callable[[Record], Series], *, per_seed: bool = True) -> Line | None:
        """Return the runs' mean, in a band from the lowest to the highest."""
        if not (found := self.aligned(series_of, per_seed=per_seed)):
            return None
        grid, values = found
        if len(values) < 2:
            return Line(self.label, self.index, grid, values[0])
        band = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
        label = f"{self.label} ({len(values)} {'seeds' if per_seed else 'runs'})"
        return Line(label, self.index, grid, np.nanmean(values, axis=0), band)

    def aligned(
        self, series_of: Callable[[Record], Series], *, per_seed: bool = True
    ) -> Series | None:
        """Return common steps, and the [runs, steps] values there, with NaN beyond a run's ends.

        Args:
            per_seed: Whether to count a seed once, by its longest run, since repeats are alike.
        """
        records = sorted(self.records, key=lambda record: record.total("steps"))
        if per_seed:
            records = list({record.run.job.seed: record for record in records}.values())
        series = [(x, y) for x, y in map(series_of, records) if len(x)]
        if not series:
            return None
        grid = max((x for x, _ in series), key=lambda x: x[-1])
        # Seeds' iterations end at different steps, so each run counts a little past its ends.
        slack = grid[-1] / len(grid)
        values = np.array(
            [
                np.where(
                    (x[0] - slack <= grid) & (grid <= x[-1] + slack), np.interp(grid, x, y), np.nan
                )
                for x, y in series
            ]
        )
        return grid, values


def differing(settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Return the keys that don't have one value throughout."""
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if len({each.get(key) for each in settings}) > 1]


def group_runs(records: Sequence[Record]) -> dict[str, list[Group]]:
    """Return the groups of each environment, named by what sets them apart within it."""
    found: dict[str, dict[str, list[Record]]] = {}
    for record in records:
        key = json.dumps(deciding(record), sort_keys=True)
        found.setdefault(record.run.job.env.id, {}).setdefault(key, []).append(record)
    groups: dict[str, list[Group]] = {}
    for env, alike in found.items():
        settings = [deciding(members[0]) for members in alike.values()]
        keys, first = differing(settings), sum(map(len, groups.values()))
        groups[env] = [
            Group(_label(members, {k: own.get(k, "unset") for k in keys}), index, members)
            for index, (members, own) in enumerate(
                zip(alike.values(), settings, strict=True), first
            )
        ]
    return groups


def _label(members: Sequence[Record], own: Mapping[str, str]) -> str:
    if 0 < len(own) <= 3:
        return ", ".join(f"{key} = {value}" for key, value in own.items())
    return members[0].name + " and its like" * (len(members) > 1)


def deciding(record: Record) -> dict[str, str]:
    """Return the settings that decide a run's results, but for its seed."""
    return {
        key: value
        for key, value in record.settings.items()
        if key != "seed" and not key.startswith("runtime.")
    }


def _columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: np.array([row.get(key) for row in rows], float) for key in keys}


def _parts(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, min(len(rows), _POINTS)) if len(rows) else []

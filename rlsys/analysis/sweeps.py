"""What the trials of a sweep come to, setting by setting."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from rlsys.core.intervals import RATE, hull, mean_interval

#: The scores of some runs, by their task and then by their seed.
Scores = dict[Hashable, dict[Hashable, list[float]]]


def summarise(
    rows: Sequence[Mapping[str, Any]], metric: str, keys: Sequence[str], across: Sequence[str]
) -> list[dict[str, Any]]:
    """Return each setting's mean with its interval, and its interquartile mean."""
    groups: dict[str, list[tuple[Hashable, Hashable, float]]] = defaultdict(list)
    for row in rows:
        runs = groups[json.dumps({key: row[key] for key in keys})]
        if row[metric] is not None:
            runs.append((json.dumps([row[key] for key in across]), row["seed"], row[metric]))
    summary = []
    for settings, runs in groups.items():
        mean = iqm = interval = None
        if scores := by_task_and_seed(runs):
            mean = float(np.mean([*task_means(scores).values()]))
            iqm = interquartile_mean(np.array([score for *_, score in runs], float))
            bounds = RATE if metric.endswith("success_rate") else None
            interval = mean_interval(np.array([*seed_means(scores).values()]), bounds=bounds)
            interval = interval and hull([*interval, mean, iqm])
        figures = {"runs": len(runs), "mean": mean, "interval": interval, "iqm": iqm}
        summary.append({"settings": json.loads(settings), **figures})
    return summary


def summary_of(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Summarise a stored result from its rows, with this version's intervals."""
    summary, rows = result["summary"], result["rows"]
    keys, labels = summary[0]["settings"], takewhile("seed".__ne__, rows[0])
    return summarise(rows, result["metric"], list(keys), [key for key in labels if key not in keys])


def late_mean(values: Sequence[float] | np.ndarray) -> float | None:
    """Return the mean of the last tenth of a run's values of a metric."""
    return float(np.mean(values[-1 - len(values) // 10 :])) if len(values) else None


def interquartile_mean(scores: np.ndarray) -> float:
    """The mean of the middle half (Agarwal et al., 2021)."""
    cut = len(scores) // 4
    return float(np.sort(scores)[cut : len(scores) - cut].mean())


def by_task_and_seed(runs: Iterable[tuple[Hashable, Hashable, float]]) -> Scores:
    scores: Scores = {}
    for task, seed, score in runs:
        scores.setdefault(task, {}).setdefault(seed, []).append(score)
    return scores


def task_means(scores: Scores) -> dict[Any, float]:
    return {task: float(np.concatenate([*seeds.values()]).mean()) for task, seeds in scores.items()}


def seed_means(scores: Scores) -> dict[Hashable, float]:
    """Return the mean over the tasks for each seed that has them all.

    These are the independent samples. The runs of one seed are not, as they share random numbers.
    """
    tasks = list(scores.values())
    whole = [seed for seed in tasks[0] if all(seed in task for task in tasks)]
    return {seed: float(np.mean([np.mean(task[seed]) for task in tasks])) for seed in whole}

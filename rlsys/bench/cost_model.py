"""What each process spends on an iteration, and what that makes of runs with more workers."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
from scipy.optimize import least_squares, nnls

from rlsys.execution.block_pool import worker_groups

PROJECTED_WORKERS = (100, 300, 1000)
#: For each figure of a measured point, the counts that it is taken to be linear in. A waiting
#: process polls ten times a second, which is why `rounds` of shards count.
_TERMS = {
    "driver_cpu_s": ("fixed", "rounds", "direct_shards", "blocks", "block_shards"),
    "blocks_cpu_s": ("blocks", "block_shards"),
    "workers_cpu_s": ("shards",),
    "learner_s": ("fixed", "direct_shards", "blocks", "block_shards"),
}

Point = dict[str, Any]
Model = dict[str, Any]


def fit_model(points: Sequence[Point], lag: bool, cores: int | None) -> Model:
    """Fit the model on all points, and once more without the most workers, to predict those.

    Args:
        cores: Those that all processes shared, or None if each worker had its own.
    """
    model = _fit(points, lag, cores)
    for point in points:
        point["model_s"] = predict(model, point["workers"], point["shards"], cores)["iteration_s"]
    weak = [point for point in points if point["scaling"] == "weak"]
    last = weak[-1]
    model["added_worker"] = [
        {
            "from": point["workers"],
            "to": last["workers"],
            "driver_cpu_s": (last["driver_cpu_s"] - point["driver_cpu_s"])
            / (last["workers"] - point["workers"]),
        }
        for point in weak[-3:-1]
    ]
    known = [point for point in points if point["workers"] < last["workers"]]
    # Blocks cannot be predicted from runs that had none.
    if len(weak) > 2 and _has_blocks(known) == _has_blocks(points):
        guess = predict(_fit(known, lag, cores), last["workers"], last["shards"], cores)
        model["held_out"] = {
            "workers": last["workers"],
            "measured_overhead_s": last["iteration_s"] - model["shard_s"],
            "predicted_overhead_s": guess["iteration_s"] - model["shard_s"],
            "costs": {name: {"measured": last[name], "predicted": guess[name]} for name in _TERMS},
        }
    return model


def predict(model: Mapping[str, Any], workers: int, shards: int, cores: int | None) -> Point:
    """An iteration takes its shards' time, and that of the driver, one block and the learner.

    These three are taken to work one after another, except for a learner that lags. On shared
    cores the time is rather that which all processes need of them, if that is longer.
    """
    counts = _counts(workers, shards, model["blocks"])
    costs = {
        name: sum(each * counts[term] for term, each in terms.items())
        for name, terms in model["costs"].items()
    }
    driver, blocks, working, learner = (costs[name] for name in _TERMS)
    block = blocks * counts["largest_block"]
    waited = 0.0 if model["lag"] else learner
    waiting_workers = max(0, min(workers, shards) - (cores or workers))
    crowd = (driver + blocks + working * waiting_workers / shards) / cores if cores else 0.0
    overhead = model["latency_s"] + max(driver + block, model["crowding"] * crowd) + waited
    iteration_s = max(counts["rounds"] * model["shard_s"] + overhead, driver + learner)
    return {"iteration_s": iteration_s, **costs, "block_cpu_s": block}


def project(model: Mapping[str, Any]) -> dict[str, Any]:
    """Extend weak scaling to workers with cores of their own. These are not measurements."""
    alone, rows = predict(model, 1, 1, None)["iteration_s"], []
    for count in PROJECTED_WORKERS:
        guess = predict(model, count, count, None)
        efficiency = alone / guess["iteration_s"]
        rows.append(
            {"workers": count, "iteration_s": guess["iteration_s"], "efficiency": efficiency}
        )
    hidden = model["lag"] and guess["learner_s"] < model["shard_s"]
    who, seconds = max(
        ("the driver", guess["driver_cpu_s"]),
        ("a block's actor", guess["block_cpu_s"]),
        ("the learner", 0 if hidden else guess["learner_s"]),
        key=lambda pair: pair[1],
    )
    bottleneck = f"{who}, at {seconds * 1e3:,.0f} ms an iteration on {count:,} workers"
    if not model["blocks"]:
        bottleneck += ", without blocks, since too few workers were measured to see any"
    return {"projection": rows, "first_bottleneck": bottleneck}


def _fit(points: Sequence[Point], lag: bool, cores: int | None) -> Model:
    weak = [point for point in points if point["scaling"] == "weak"]
    counts = [_counts(point["workers"], point["shards"], True) for point in points]
    costs = {}
    for name, terms in _TERMS.items():
        table = np.array([[each[term] for term in terms] for each in counts], float)
        rates = nnls(table, np.array([point[name] for point in points]))[0]
        costs[name] = dict(zip(terms, rates.tolist(), strict=True))
    model = {"shard_s": weak[0]["shard_s"], "lag": lag, "blocks": _has_blocks(points)}

    def completed(free: np.ndarray) -> Model:
        return {**model, "costs": costs, "latency_s": float(free[0]), "crowding": float(free[1])}

    def errors(free: np.ndarray) -> list[float]:
        guesses = (predict(completed(free), p["workers"], p["shards"], cores) for p in weak)
        return [
            1e3 * (g["iteration_s"] - p["iteration_s"]) for g, p in zip(guesses, weak, strict=True)
        ]

    return completed(least_squares(errors, [1e-3, 1.0], bounds=(0, np.inf)).x)


def _counts(workers: int, shards: int, blocks: bool) -> dict[str, float]:
    groups = worker_groups(workers)
    direct = len(groups) == 1 or not blocks
    return {
        "fixed": 1,
        "rounds": ceil(shards / workers),
        "shards": shards,
        "direct_shards": shards * direct,
        "blocks": 0 if direct else len(groups),
        "block_shards": 0 if direct else shards,
        "largest_block": max(map(len, groups)) / workers,
    }


def _has_blocks(points: Sequence[Point]) -> bool:
    return any(len(worker_groups(point["workers"])) > 1 for point in points)

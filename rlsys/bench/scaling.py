"""Strong and weak scaling over worker counts, a cost model of them, and its projection."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from math import ceil
from typing import Any

import numpy as np
from scipy.optimize import nnls

from rlsys.bench.speed import hardware
from rlsys.bench.subject import PHASES, Subject
from rlsys.job.load import load_job, with_overrides
from rlsys.runtime.launch import session
from rlsys.runtime.preparation import Preparation
from rlsys.store.results import stamped

logger = logging.getLogger("rlsys")

PROJECTED_WORKERS = (100, 300, 1000)
_ITERATIONS = 3
#: An algorithm takes the size of its iterations from one of these.
_SIZES = ("rollout.episodes", "rollout.lanes")


def measure_scaling(
    name: str, overrides: Mapping[str, Any], *, seconds: float, workers: int, address: str | None
) -> dict[str, Any]:
    """Weak scaling gives each worker one shard an iteration. Strong scaling keeps the shards of
    the largest count, and starts from an eighth of it, since fewer workers only wait longer.
    """
    with closing(Preparation(load_job(name, overrides))) as prepared:
        job = prepared.job
    counts = sorted({*(2**k for k in range(workers.bit_length())), workers})
    plan = [("weak", count, count) for count in counts]
    plan += [("strong", count, workers) for count in counts[:-1] if 8 * count >= workers]
    subjects = [
        Subject(
            with_overrides(job, dict.fromkeys(_SIZES, shards * job.rollout.shard_size)),
            count,
            bool(address),
        )
        for _, count, shards in plan
    ]
    points: list[dict[str, Any]] = []
    with session(workers, address, [job]):
        for (kind, count, shards), subject in zip(plan, subjects, strict=True):
            speed = subject.train(seconds, _ITERATIONS if kind == "weak" else 1)
            iterations = subject.seconds["available"] / count / subject.iteration_s
            points.append(
                {
                    "scaling": kind,
                    "workers": count,
                    "shards": shards,
                    "steps_per_s": speed,
                    "iteration_s": subject.iteration_s,
                    "shard_s": sum(subject.seconds[phase] for phase in PHASES[:4])
                    / iterations
                    / shards,
                    "driver_cpu_s": subject.driver_cpu_s,
                }
            )
            logger.info(
                f"{kind} scaling, {count} workers: {subject.iteration_s:.3f} s an iteration."
            )
    for point in points:
        point["efficiency"] = point["steps_per_s"] / point["workers"] / points[0]["steps_per_s"]
    model = fit_model(points)
    largest = {**points[len(counts) - 1], "scaling": "strong"}
    return stamped(
        "scaling",
        {
            **hardware(workers),
            "job": name,
            "points": [*points, largest],
            "model": model,
            **project(model),
        },
    )


def fit_model(points: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Fit: iteration = rounds × shard + fixed + per_shard × shards.

    As a check, it is also fitted without the largest worker count, and predicts that one.
    """

    def overhead(point: dict[str, Any]) -> float:
        return point["iteration_s"] - ceil(point["shards"] / point["workers"]) * point["shard_s"]

    def fit(known: Sequence[dict[str, Any]], cost: Any = overhead) -> np.ndarray:
        return nnls(
            np.array([[1, p["shards"]] for p in known], float), np.array([*map(cost, known)])
        )[0]

    weak = [point for point in points if point["scaling"] == "weak"]
    fixed, per_shard = fit(weak)
    model = {
        "shard_s": weak[0]["shard_s"],
        "fixed_s": float(fixed),
        "per_shard_s": float(per_shard),
        "driver_cpu_per_shard_s": float(fit(weak, lambda point: point["driver_cpu_s"])[1]),
    }
    for point in points:
        point["model_s"] = (
            point["iteration_s"] - overhead(point) + float(fixed + per_shard * point["shards"])
        )
    if len(weak) > 2:
        last = weak[-1]
        predicted = float(fit(weak[:-1]) @ [1, last["shards"]])
        model["held_out"] = {
            "workers": last["workers"],
            "measured_overhead_s": overhead(last),
            "predicted_overhead_s": predicted,
        }
    return model


def project(model: Mapping[str, Any]) -> dict[str, Any]:
    """Extend weak scaling. These are predictions of the model, not measurements."""
    rows = []
    for count in PROJECTED_WORKERS:
        iteration_s = model["shard_s"] + model["fixed_s"] + model["per_shard_s"] * count
        efficiency = (model["shard_s"] + model["fixed_s"] + model["per_shard_s"]) / iteration_s
        rows.append({"workers": count, "iteration_s": iteration_s, "efficiency": efficiency})
    ceiling = 1 / max(model["driver_cpu_per_shard_s"], 1e-9)
    bottleneck = (
        f"the driver, which hands out every shard and can do so about {ceiling:,.0f} times a second"
        if model["per_shard_s"] * PROJECTED_WORKERS[-1] > model["fixed_s"]
        else "the fixed cost of an iteration: the learner's step and the snapshot's trip"
    )
    return {"projection": rows, "first_bottleneck": bottleneck}

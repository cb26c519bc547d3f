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
#: The same for the CPU time of each of several learner processes, and for their traffic. Every
#: process repeats some of the work on each minibatch, and there are more of those with more shards.
_LEARNER_TERMS = {
    "process_cpu_s": ("fixed", "shards", "own_shards", "peer_shards"),
    "exchanges": ("fixed", "shards"),
    "exchanged_bytes": ("fixed", "shards"),
}
#: The network of a projection, which gives each process a link of its own: 10 Gbit/s.
LINK = {"bytes_per_s": 1.25e9, "latency_s": 1e-4}
_LEARNER_PROCESSES = [2**k for k in range(9)]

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


def fit_learners(model: Model, points: Sequence[Point], cores: int | None) -> Model:
    """Fit the costs of learner processes, and predict the times of the points.

    No time of these points is fitted. Those with the most processes are also left out of the costs.
    """
    most = max(point["learner_processes"] for point in points)
    known = [point for point in points if point["learner_processes"] < most or most <= 2]
    held_out = {**model, "learners": {"costs": _learner_costs(known)}}
    for point in points:
        where = point["workers"], point["shards"], cores, point["learner_processes"]
        point["model_s"] = predict(held_out, *where, sleep_s=point["sleep_s"])["iteration_s"]
    return {"costs": _learner_costs(points), "points": points}


def predict(
    model: Mapping[str, Any],
    workers: int,
    shards: int,
    cores: int | None,
    processes: int = 0,
    *,
    sleep_s: float = 0.0,
    link: Mapping[str, float] | None = None,
) -> Point:
    """An iteration takes its shards' time, and that of the driver, one block and the learner.

    These three are taken to work one after another, except for a learner that lags. On shared
    cores the time is rather that which all processes need of them, if that is longer.

    Args:
        processes: Those of the learner, if its time is to come from `fit_learners`.
        sleep_s: What the learner sleeps for each shard.
        link: The network, unless it is the one that was measured.
    """
    counts = _counts(workers, shards, model["blocks"])
    costs = _applied(model["costs"], counts)
    driver, blocks, working, learner = (costs[name] for name in _TERMS)
    block, traffic = blocks * counts["largest_block"], dict.fromkeys(_LEARNER_TERMS, 0.0)
    if processes:
        traffic = _applied(model["learners"]["costs"], _learner_counts(shards, processes))
        crowding = max(1, processes / (cores or processes))
        learner = traffic["process_cpu_s"] * crowding + sleep_s * shards / processes
    to_workers_s, to_learner_s = _network_s(model, counts, processes, traffic, link)
    costs["learner_s"] = learner = learner + to_learner_s
    waited = to_workers_s + (0.0 if model["lag"] else learner)
    waiting_workers = max(0, min(workers, shards) - (cores or workers))
    crowd = (driver + blocks + working * waiting_workers / shards) / cores if cores else 0.0
    overhead = model["latency_s"] + max(driver + block, model["crowding"] * crowd) + waited
    iteration_s = max(counts["rounds"] * model["shard_s"] + overhead, driver + learner)
    network_s = to_workers_s + to_learner_s
    return {"iteration_s": iteration_s, **costs, "block_cpu_s": block, "network_s": network_s}


def project(model: Mapping[str, Any]) -> dict[str, Any]:
    """Extend weak scaling to processes with cores of their own. These are not measurements.

    Each count of workers gets the fewest learner processes that come within 1% of the best time.
    """
    alone, rows = predict(model, 1, 1, None)["iteration_s"], []
    for count in PROJECTED_WORKERS:
        choices = _LEARNER_PROCESSES if "learners" in model else [0]
        guesses = {n: predict(model, count, count, None, n, link=LINK) for n in choices}
        best_s = min(each["iteration_s"] for each in guesses.values())
        processes = min(n for n, each in guesses.items() if each["iteration_s"] <= 1.01 * best_s)
        guess = guesses[processes]
        taken_s = guess["iteration_s"]
        rows.append({"workers": count, "iteration_s": taken_s, "efficiency": alone / taken_s})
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
    largest = {**guess, "workers": count, "learner_processes": max(1, processes)}
    return {"projection": rows, "largest_projection": largest, "first_bottleneck": bottleneck}


def _fit(points: Sequence[Point], lag: bool, cores: int | None) -> Model:
    weak = [point for point in points if point["scaling"] == "weak"]
    counts = [_counts(point["workers"], point["shards"], True) for point in points]
    costs = {
        name: _rates(terms, counts, [p[name] for p in points]) for name, terms in _TERMS.items()
    }
    model = {"shard_s": weak[0]["shard_s"], "lag": lag, "blocks": _has_blocks(points)}
    model |= {name: weak[-1][name] for name in ("call_bytes", "result_bytes") if name in weak[-1]}

    def completed(free: np.ndarray) -> Model:
        return {**model, "costs": costs, "latency_s": float(free[0]), "crowding": float(free[1])}

    def errors(free: np.ndarray) -> list[float]:
        guesses = (predict(completed(free), p["workers"], p["shards"], cores) for p in weak)
        return [
            1e3 * (g["iteration_s"] - p["iteration_s"]) for g, p in zip(guesses, weak, strict=True)
        ]

    return completed(least_squares(errors, [1e-3, 1.0], bounds=(0, np.inf)).x)


def _learner_costs(points: Sequence[Point]) -> Model:
    def rates(name: str, chosen: Sequence[Point], figures: list[float]) -> dict[str, float]:
        counts = [_learner_counts(each["shards"], each["learner_processes"]) for each in chosen]
        return _rates(_LEARNER_TERMS[name], counts, figures)

    several = [point for point in points if point["learner_processes"] > 1]
    cpu_s = [point["learner_cpu_s"] / point["learner_processes"] for point in points]
    traffic = {
        name: rates(name, several, [point[name] for point in several])
        for name in ("exchanges", "exchanged_bytes")
    }
    return {"process_cpu_s": rates("process_cpu_s", points, cpu_s), **traffic}


def _rates(
    terms: Sequence[str], counts: Sequence[Mapping[str, float]], figures: Sequence[float]
) -> dict[str, float]:
    table = np.array([[each[term] for term in terms] for each in counts], float)
    return dict(zip(terms, nnls(table, np.array(figures))[0].tolist(), strict=True))


def _applied(costs: Mapping[str, Any], counts: Mapping[str, float]) -> dict[str, float]:
    return {
        name: sum(rate * counts[term] for term, rate in terms.items())
        for name, terms in costs.items()
    }


def _network_s(
    model: Mapping[str, Any],
    counts: Mapping[str, float],
    processes: int,
    traffic: Mapping[str, float],
    link: Mapping[str, float] | None,
) -> tuple[float, float]:
    """Return the network's time on the way to the workers and back, and in the learner's update.

    The driver sends a call to each block and a block to each worker. Results return by way of their
    block, and a learner process takes in its share of them, or a sum from each block.
    """
    if not link or "call_bytes" not in model:
        return 0.0, 0.0
    shards, blocks, peers = counts["shards"], counts["blocks"], max(0, processes - 1)
    call, result, own = model["call_bytes"], model["result_bytes"], shards * counts["largest_block"]
    sampling = (blocks + own) * call + own * result if blocks else shards * (call + result)
    taken = shards / max(1, processes) if model["lag"] or processes or not blocks else blocks
    learning = taken * result + peers * traffic["exchanged_bytes"]
    messages = 4 + bool(peers) * traffic["exchanges"]
    return (
        sampling / link["bytes_per_s"] + (4 if blocks else 2) * link["latency_s"],
        learning / link["bytes_per_s"] + messages * link["latency_s"],
    )


def _learner_counts(shards: int, processes: int) -> dict[str, float]:
    own, peers = shards / processes, processes - 1
    return {"fixed": 1, "shards": shards, "own_shards": own, "peer_shards": shards * peers}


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

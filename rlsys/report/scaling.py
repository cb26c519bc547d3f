"""What the terminal and a report both say of a scaling benchmark."""

from collections.abc import Iterator, Mapping
from typing import Any

#: The heading of each figure of a point.
COLUMNS = {
    "scaling": "measured scaling",
    "workers": "workers",
    "shards": "shards",
    "steps_per_s": "steps/s",
    "iteration_s": "iteration, s",
    "model_s": "by the model, s",
    "efficiency": "efficiency",
    "driver_cpu_s": "driver, CPU s",
    "blocks_cpu_s": "blocks, CPU s",
    "workers_cpu_s": "workers, CPU s",
    "learner_s": "learner, s",
}
_UNITS = {
    "fixed": "an iteration",
    "rounds": "a round of shards",
    "shards": "a shard",
    "direct_shards": "a shard without blocks",
    "blocks": "a block",
    "block_shards": "a shard in a block",
    "own_shards": "a shard of its own",
    "peer_shards": "a shard and other process",
}
_WHO = {
    "driver_cpu_s": "the driver",
    "blocks_cpu_s": "the blocks' actors",
    "workers_cpu_s": "the workers",
    "learner_s": "the learner",
    "overhead_s": "the overhead",
}


def jobs_of(result: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [result, *result.get("more", ())]


def findings(job: Mapping[str, Any]) -> Iterator[str]:
    model = job["model"]
    for name, terms in model.get("costs", {}).items():
        yield from _fitted(_WHO[name], terms)
    for step in model.get("added_worker", ()):
        yield (
            f"From {step['from']} to {step['to']} workers, each adds {_ms(step['driver_cpu_s'])} "
            "to the driver's CPU time for an iteration."
        )
    if check := model.get("held_out"):
        yield (
            f"Fitted without {check['workers']} workers, the model predicts their overhead as "
            f"{_ms(check['predicted_overhead_s'])}, and {_ms(check['measured_overhead_s'])} was "
            "measured."
        )
        for name, cost in check.get("costs", {}).items():
            predicted, measured = _ms(cost["predicted"]), _ms(cost["measured"])
            yield f"It predicts {predicted} for {_WHO[name]}, against {measured}."
    if learners := model.get("learners"):
        yield from _fitted("a learner process's CPU time", learners["costs"]["process_cpu_s"])
        for point in learners["points"]:
            yield (
                f"With {point['shards']} shards on {point['learner_processes']} sleeping learner "
                f"process(es), it predicts an iteration of {point['model_s']:.2f} s, against "
                f"{point['iteration_s']:.2f} s."
            )
    if last := job.get("largest_projection"):
        yield (
            f"The projection gives {last['workers']:,} workers {last['learner_processes']} learner "
            f"process(es), and counts {_ms(last['network_s'])} an iteration for the network."
        )
    yield f"The first bottleneck is {job['first_bottleneck']}."


def _fitted(who: str, terms: Mapping[str, float]) -> Iterator[str]:
    if parts := [f"{_ms(cost)} {_UNITS[term]}" for term, cost in terms.items() if cost]:
        yield f"Fitted for {who}: {', '.join(parts)}."


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms"

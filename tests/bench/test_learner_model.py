"""The cost model's learner processes and network, on points whose costs are known."""

import pytest

from rlsys.bench.cost_model import fit_learners, predict, project
from rlsys.report.scaling import findings

#: Nothing costs any time but shards of one second, and what a test adds.
FREE = {
    "costs": {name: {} for name in ("driver_cpu_s", "blocks_cpu_s", "workers_cpu_s", "learner_s")},
    "shard_s": 1.0,
    "latency_s": 0.0,
    "crowding": 0.0,
    "lag": True,
    "blocks": True,
    "call_bytes": 20_000,
    "result_bytes": 5_000,
}


def process_s(shards, processes):
    return shards * (0.0001 + 0.004 / processes + 0.00001 * (processes - 1))


def point(shards, processes):
    exchanges = shards * (processes > 1)
    return {
        **{"workers": 64, "shards": shards, "learner_processes": processes, "sleep_s": 0.1},
        "iteration_s": max(shards / 64, process_s(shards, processes) + 0.1 * shards / processes),
        "learner_cpu_s": processes * process_s(shards, processes),
        "exchanges": exchanges,
        "exchanged_bytes": 25_000 * exchanges,
    }


@pytest.fixture
def points():
    return [point(shards, processes) for shards in (64, 128) for processes in (1, 2, 4, 8)]


def test_the_points_with_the_most_processes_are_predicted_from_the_others(points):
    for each in points:
        each["learner_cpu_s"] *= 100 if each["learner_processes"] == 8 else 1
    fit_learners(FREE, points, None)
    assert [p["model_s"] for p in points] == pytest.approx([p["iteration_s"] for p in points])


def test_a_projection_takes_the_processes_that_it_needs_and_counts_their_traffic(points):
    model = {**FREE, "learners": fit_learners(FREE, points, None)}
    found = project(model)
    largest = found["largest_projection"]
    # Four processes would take 1.13 s before any traffic.
    assert largest["learner_processes"] == 8
    exchanging_s = 1004 * 1e-4 + (7 * 1000 * 25_000 + 125 * 5_000) / 1.25e9
    assert largest["learner_s"] == pytest.approx(process_s(1000, 8) + exchanging_s)
    sampling_s = 4e-4 + (64 * 20_000 + 32 * 5_000) / 1.25e9
    assert largest["iteration_s"] == pytest.approx(1 + sampling_s)
    assert predict(model, 1000, 1000, None, 8)["network_s"] == 0
    assert "1,000 workers 8 learner process(es)" in " ".join(findings({"model": model, **found}))

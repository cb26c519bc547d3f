"""That the benchmarks run and add up. How fast anything is, they measure, and no test does."""

import json
import subprocess
import sys

import pytest
from commands import SUPPORT

import rlsys
from rlsys.bench.cost_model import fit_model, project

pytestmark = pytest.mark.xdist_group("bench")


@pytest.fixture(scope="module")
def on_ray(tmp_path_factory):
    """The folder of one program, in which RLlib and the benchmarks share one Ray."""
    folder = tmp_path_factory.mktemp("on_ray")
    subprocess.run([sys.executable, str(SUPPORT / "with_rllib.py"), str(folder)], check=True)
    return folder


def test_the_speed_benchmark_reports_every_contender(on_ray):
    result = json.loads((on_ray / "speed.json").read_text())
    (row,) = result["jobs"]
    speeds = {who: found["median"] for who, found in row["steps_per_s"].items()}
    assert speeds.keys() == {"bare", "train", "evaluate", "play", "collect", "rllib"}
    assert row["ratios"]["train / rllib"]["median"] == pytest.approx(
        speeds["train"] / speeds["rllib"]
    )
    assert row["time_split"]["simulator"] > 0
    assert {path.name for path in (on_ray / "speed").iterdir()} == {"result.json", "plot.png"}


def test_the_scaling_benchmark_measures_each_count(on_ray):
    result = json.loads((on_ray / "scaling.json").read_text())
    steps = [point["steps_per_s"] * point["iteration_s"] for point in result["points"]]
    assert [count / steps[0] for count in steps] == pytest.approx([1, 2, 2, 2])
    found = [(point["scaling"], point["workers"], point["shards"]) for point in result["points"]]
    assert found == [("weak", 1, 1), ("weak", 2, 2), ("strong", 1, 2), ("strong", 2, 2)]


def known_point(workers, shards, blocks, learner_s):
    """The driver spends 1 ms on a shard or a block, and a block's actor 0.5 ms on a shard."""
    driver, actors = 0.002 + 0.001 * (blocks or shards), 0.0005 * shards * bool(blocks)
    return {
        "scaling": "weak" if workers == shards else "strong",
        "workers": workers,
        "shards": shards,
        "shard_s": 1,
        "iteration_s": shards / workers + 0.004 + driver + actors / (blocks or 1) + learner_s,
        "driver_cpu_s": driver,
        "blocks_cpu_s": actors,
        "workers_cpu_s": 0.002 * shards,
        "learner_s": learner_s,
    }


def test_the_cost_model_recovers_known_costs_and_holds_the_largest_run_out():
    sizes = [(1, 1, 0), (4, 4, 0), (16, 16, 0), (16, 64, 0), (32, 32, 2), (32, 64, 2), (64, 64, 4)]
    model = fit_model([known_point(*size, 0.003) for size in sizes], False, None)
    assert model["held_out"]["predicted_overhead_s"] == pytest.approx(0.021, rel=1e-3)
    assert [step["driver_cpu_s"] for step in model["added_worker"]] == pytest.approx(
        [-0.012 / 48, 0.002 / 32]
    )
    # There are 32 blocks, of up to 32 workers.
    assert project(model)["projection"][-1]["iteration_s"] == pytest.approx(1.057, rel=1e-4)
    assert project(model)["first_bottleneck"].startswith("the driver, at 34 ms")

    spoilt = [known_point(*size, 0.003 if size[0] < 64 else 0.5) for size in sizes]
    check = fit_model(spoilt, False, None)["held_out"]
    assert check["predicted_overhead_s"] == pytest.approx(0.021, rel=1e-3)
    assert check["measured_overhead_s"] == pytest.approx(0.518)


def test_a_learner_that_lags_counts_only_once_it_is_slower_than_the_shards():
    points = [known_point(n, n, n // 16 * (n > 16), 0.002 * n) for n in (1, 4, 16, 32, 64)]
    points.append(known_point(32, 64, 2, 0.128))
    for point in points:
        point["iteration_s"] -= point["learner_s"]
    found = project(fit_model(points, True, None))
    assert found["projection"][1]["efficiency"] > 0.96
    assert found["projection"][2]["iteration_s"] == pytest.approx(2.034, rel=1e-3)
    assert found["first_bottleneck"].startswith("the learner, at 2,000 ms")


def test_the_chaos_benchmark_ends_with_the_same_digest():
    result = rlsys.benchmark("cartpole", {"algorithm.name": "ppo"}, chaos=3, workers=1)
    assert result["digest"] == result["undisturbed_digest"]
    assert sum(result["faults"].values()) == 3


def test_rllib_trains_on_our_environments_wrapper_and_datasets(on_ray):
    assert json.loads((on_ray / "cloned.json").read_text()) == [1, 0]

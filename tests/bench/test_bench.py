"""That the benchmarks run and add up. How fast anything is, they measure, and no test does."""

import subprocess
import sys

import pytest
from commands import SUPPORT, run_json

from rlsys.bench.scaling import fit_model, project


def test_the_speed_benchmark_reports_every_contender(tmp_path):
    small = (
        "--set",
        "rollout.episodes=8",
        "--set",
        "rollout.shard_size=4",
        "--set",
        "rollout.horizon=20",
    )
    result = run_json(
        "bench",
        "bench-hopper",
        *small,
        "--seconds",
        0.1,
        "--repeats",
        1,
        "--workers",
        1,
        "--out",
        tmp_path,
    )
    (row,) = result["jobs"]
    speeds = {who: found["median"] for who, found in row["steps_per_s"].items()}
    assert speeds.keys() == {"bare", "train", "evaluate", "play", "collect", "rllib"}
    assert row["ratios"]["train / rllib"]["median"] == pytest.approx(
        speeds["train"] / speeds["rllib"]
    )
    assert row["time_split"]["simulator"] > 0
    assert {path.name for path in tmp_path.iterdir()} == {"result.json", "plot.png"}


def test_the_scaling_benchmark_measures_each_count(tmp_path):
    job = tmp_path / "job.toml"
    job.write_text('[env]\nid = "rlsys/Sleep-v0"\noptions.seconds = 0.02\n[rollout]\nsegment = 2')
    result = run_json("bench", job, "--scaling", "--workers", 2, "--seconds", 0.1)
    steps = [point["steps_per_s"] * point["iteration_s"] for point in result["points"]]
    assert [count / steps[0] for count in steps] == pytest.approx([1, 2, 2, 2])
    found = [(point["scaling"], point["workers"], point["shards"]) for point in result["points"]]
    assert found == [("weak", 1, 1), ("weak", 2, 2), ("strong", 1, 2), ("strong", 2, 2)]


def test_the_cost_model_recovers_known_costs():
    points = [
        {
            "scaling": "weak",
            "workers": n,
            "shards": n,
            "shard_s": 1,
            "iteration_s": 1.01 + n / 1000,
            "driver_cpu_s": n / 2000,
        }
        for n in (1, 2, 4, 8)
    ]
    model = fit_model(points)
    assert (model["fixed_s"], model["per_shard_s"]) == pytest.approx((0.01, 0.001))
    assert model["held_out"]["predicted_overhead_s"] == pytest.approx(0.018)
    assert project(model)["projection"][-1]["iteration_s"] == pytest.approx(2.01)
    assert "2,000 times a second" in project(model)["first_bottleneck"]


def test_the_chaos_benchmark_ends_with_the_same_digest():
    result = run_json("bench", "cartpole", "--set", "algorithm.name=ppo", "--chaos", 3)
    assert result["digest"] == result["undisturbed_digest"]
    assert sum(result["faults"].values()) == 3


def test_rllib_trains_on_our_environments_wrapper_and_datasets(tmp_path):
    subprocess.run([sys.executable, str(SUPPORT / "with_rllib.py"), str(tmp_path)], check=True)

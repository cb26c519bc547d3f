import pyarrow.parquet as pq
import pytest
from commands import run
from in_process import printed

import rlsys

TRAINING = {
    "steps": 16_000,
    "policy": {"body": "linear"},
    "algorithm": {"learning_rate": 0.03, "discount": 0.5},
    "rollout": {"episodes": 16, "shard_size": 16},
}
#: What is wrong in training, and how the real environment differs.
FAULTS = {
    "healthy": ({}, {}),
    "simulator": ({}, {"env.options.delay": 1}),
    "reward": ({"env.options.effort": 10.0}, {}),
    "algorithm": ({"algorithm.learning_rate": 0.0001}, {}),
}


@pytest.fixture
def trained(job_file, tmp_path):
    def train(fault, seed=0):
        overrides = {**FAULTS[fault][0], "seed": seed}
        return rlsys.train(
            job_file("toys:Steer-v0", TRAINING), overrides, workers=0, out=tmp_path / f"run{seed}"
        ).run

    return train


def log(policy, job, real, out, seed=0):
    rlsys.collect(
        policy, job, {**real, "seed": seed}, episodes=200, out=out, greedy=True, workers=0
    )
    return str(out)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_planted_fault_is_found_live_and_from_logs(fault, trained, tmp_path):
    policy, real, job = trained(fault), FAULTS[fault][1], tmp_path / "run0" / "job.toml"
    live = rlsys.diagnose(policy, expert="toys:gentle", real=real, measure="near", workers=0)
    assert live["verdict"] == fault
    if fault == "reward":
        assert live["terms"][0]["term"] == "effort"
    if fault == "simulator":
        assert live["parting"]["step"] <= 10
    flown = log(policy, job, real, tmp_path / "flown", seed=1)
    # An expert who is known only from logs flies as well for real as the simulator allows.
    expert = log("toys:gentle", job, {}, tmp_path / "expert", seed=2)
    logged = rlsys.diagnose(policy, expert=expert, policy_logs=flown, measure="near", workers=0)
    assert logged["verdict"] == fault
    assert not logged["checks"][0]["paired"]


def test_a_close_call_is_inconclusive(job_file):
    result = rlsys.diagnose(
        "random",
        job_file(stride=0.001),
        expert="toys:towards_zero",
        measure="near",
        margin=0.0045,
        max_scenarios=8,
        workers=0,
    )
    assert result["verdict"] == "inconclusive"


def test_the_helicopter_has_a_measure_of_its_own():
    words = (
        "diagnose",
        "lqr",
        "--job",
        "helicopter",
        "--expert",
        "stock",
        "--set",
        "evaluation.horizon=60",
    )
    result = printed(
        *words, "--real", "env.options.delay=2", "env.options.wind=0.1", "--workers", 0
    )
    assert (result["verdict"], result["measure"]) == ("simulator", "closeness")
    assert result["real"] == {"env.options.delay": 2, "env.options.wind": 0.1}


def test_mismatches_are_named(trained, job_file, tmp_path):
    policy = trained("algorithm")

    def refused(message, expert="toys:gentle", **options):
        with pytest.raises(rlsys.InputError, match=message):
            rlsys.diagnose(policy, expert=expert, workers=0, **options)

    refused("'nearr' is no entry.*Did you mean 'near'", measure="nearr")
    refused("stock flies the helicopter", "stock")
    refused("obs has 4 values", log("random", "cartpole", {}, tmp_path / "other"))
    logs = log("toys:gentle", tmp_path / "run0" / "job.toml", {}, tmp_path / "logs")
    refused("no column info_far", logs, measure="far")
    (tmp_path / "bare").mkdir()
    pq.write_table(pq.read_table(logs).drop_columns(["rewards"]), tmp_path / "bare" / "a.parquet")
    refused(r"lack the column\(s\) rewards", str(tmp_path / "bare"))
    _, err = run("compare", "random", policy, "--job", "cartpole", status=2)
    assert "Box(1,) observations, but CartPole-v1 has Box(4,)" in err

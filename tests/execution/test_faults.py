"""Faults on a private Ray. Starting again from zero would also give the right digest, so the
episodes that were played are counted too.
"""

import ipaddress
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pyarrow.parquet as pq
import pytest
from commands import descendants, finish, is_gone, run_json, sockets_of, start, wait_until
from toys import Control

import rlsys
from rlsys.commands.verify import verify
from rlsys.core.scenarios import Purpose
from rlsys.store.run import Run
from rlsys.training.trainer import GRACE_S


@pytest.fixture
def control(tmp_path):
    return Control(tmp_path / "control")


@pytest.fixture
def job(job_file, control):
    return job_file(control=str(control.folder), tables={"runtime": {"checkpoint_every_s": 0}})


@pytest.fixture
def undisturbed(job_file, tmp_path):
    result = rlsys.train(job_file(), workers=0, out=tmp_path / "undisturbed")
    return result.digest, Run.open(result.run).metrics()


def test_a_run_survives_every_fault_of_workers_and_learner_and_stays_private(
    undisturbed, job, control, tmp_path
):
    for scenario, fault in {12: "crash", 28: "raise", 50: "hang", 90: "hold"}.items():
        control.plant(scenario, fault)
    home = tmp_path / "home"
    home.mkdir()
    words = "train", job, "--out", tmp_path / "run", "--set", "runtime.shard_timeout_s=4", "--json"
    # With one worker nobody can take a second copy, so only the time limit ends the hang.
    driver = start(
        *words, "--workers", 1, env={**os.environ, "HOME": str(home), "RAY_ADDRESS": "127.0.0.1:9"}
    )
    # The hang leaves time to look around. The held shard must be let go within the time limit.
    wait_until(lambda: 50 in control.played(), driver)
    family = descendants(driver)
    sockets = sockets_of([psutil.Process(driver.pid), *family])
    (learner,) = descendants(driver, "ray::LearnerActor")
    family.append(psutil.Process(wait_until(control.held, driver)[0]))
    learner.kill()
    control.release()
    out, err = finish(driver)

    stored = Run.open(tmp_path / "run")
    assert (json.loads(out)["digest"], stored.metrics()) == undisturbed
    # The learner took its state with it, so its iteration is played again, less an audited shard.
    assert control.repeats() == dict.fromkeys([12, 13, 28, 29, 50, 51, *range(88, 94)], 1)
    assert "timed out after 4 s on scenarios 50 to 51 of iteration 7" in err
    assert sum(event["fault"] for event in stored.events()) == 4
    addresses = {ipaddress.ip_address(end.ip) for s in sockets for end in (s.laddr, s.raddr) if end}
    assert addresses
    assert all((getattr(a, "ipv4_mapped", None) or a).is_loopback for a in addresses), addresses
    assert not (home / ".ray").exists()
    wait_until(lambda: all(map(is_gone, family)), seconds=30)


@pytest.mark.parametrize("sign", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_driver_leaves_no_process_and_resumes_exactly(
    sign, undisturbed, job, control, tmp_path
):
    control.plant(60, "hold")
    every = 0 if sign == signal.SIGKILL else 3600
    words = (
        "train",
        job,
        "--out",
        tmp_path / "run",
        "--resume",
        "--set",
        f"runtime.checkpoint_every_s={every}",
    )
    driver = start(*words, "--workers", 1)
    wait_until(control.held, driver)
    family = descendants(driver)
    driver.send_signal(sign)
    _, err = finish(driver, -9 if sign == signal.SIGKILL else 1)
    assert "Traceback" not in err
    wait_until(lambda: all(map(is_gone, family)), seconds=60)
    assert run_json(*words, "--workers", 0)["digest"] == undisturbed[0]
    assert Run.open(tmp_path / "run").metrics() == undisturbed[1]
    assert control.repeats() == dict.fromkeys(range(56, 62), 1)


def test_ctrl_c_checkpoints_and_exits(undisturbed, job, control, tmp_path):
    control.plant(60, "hold")
    words = "train", job, "--out", tmp_path / "run", "--set", "runtime.checkpoint_every_s=3600"
    driver = start(*words, "--workers", 0)
    wait_until(control.held, driver)
    driver.send_signal(signal.SIGINT)
    assert "Add --resume" in finish(driver, 1)[1]
    assert Run.open(tmp_path / "run").metrics() == undisturbed[1][:7]


@pytest.mark.parametrize("writes", [24, 26, 28, 29, 30])
def test_a_driver_killed_in_mid_checkpoint_resumes_exactly(
    writes, undisturbed, job, control, tmp_path
):
    program = f"""
import itertools, os, rlsys
calls = itertools.count()
os.fsync = lambda _: next(calls) == {writes} and os.kill(os.getpid(), 9)
rlsys.train({str(job)!r}, workers=0, out={str(tmp_path / "run")!r})"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    assert rlsys.train(job, workers=0, out=tmp_path / "run", resume=True).digest == undisturbed[0]
    files = sorted(tmp_path.glob("run/metrics/*.jsonl"))
    assert [json.loads(line) for path in files for line in path.open()] == undisturbed[1]
    assert control.repeats().total() == 6  # One iteration, less its audited shard.


def test_any_stop_signal_stores_the_learners_latest_state_promptly(job_file, control, tmp_path):
    """PPO's optimiser and critic are in the learner's process. Each driver resumes the last."""
    tables = {"algorithm": {"name": "ppo", "epochs": 2}, "policy": {"hidden": [8]}}
    tables |= {"rollout": {"lanes": 2, "segment": 10}, "runtime": {"checkpoint_every_s": 3600}}
    job, out = job_file(tables=tables, control=str(control.folder)), tmp_path / "run"
    words = "train", job, "--out", out, "--resume", "--workers", 1, "--set", "steps=100000000"
    stops = (os.kill, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM)
    for kill, sign in stops:
        driver, goal = start(*words, start_new_session=True), len(control.played()) + 30
        wait_until(lambda goal=goal: len(control.played()) > goal, driver)
        family, began = descendants(driver), time.monotonic()
        kill(driver.pid, sign)
        _, err = finish(driver, 1)
        assert time.monotonic() - began < GRACE_S
        assert "Add --resume" in err and "Traceback" not in err
        # An iteration ends two episodes, and begins the next two. One iteration may have been under
        # way, and the next played ahead.
        assert Run.open(out).iteration() >= max(control.played()) // 2 - 2
        wait_until(lambda family=family: all(map(is_gone, family)), seconds=30)
    last = Run.open(out).iteration() + 3

    def enough(_, metrics):
        if metrics["iteration"] == last:
            raise rlsys.StopTraining

    resumed, whole = (
        rlsys.train(job, {"steps": 10**8}, workers=0, out=each, resume=True, on_iteration=enough)
        for each in (out, tmp_path / "whole")
    )
    assert (resumed.digest, Run.open(out).metrics()) == (
        whole.digest,
        Run.open(whole.run).metrics(),
    )


def test_a_dataset_holds_every_step_once_after_faults(job_file, control, tmp_path):
    rlsys.collect("random", job_file(), episodes=60, out=tmp_path / "calm", workers=0)
    job = job_file(
        control=str(control.folder),
        step_s=0.01,
        tables={"runtime": {"checkpoint_every_s": 0, "shard_timeout_s": 3}},
    )
    for scenario, fault in {5: "crash", 15: "hang", 50: "hold"}.items():
        control.plant(scenario, fault, purpose=Purpose.COLLECT)
    words = (
        "collect",
        "random",
        "--job",
        job,
        "--episodes",
        60,
        "--out",
        tmp_path / "data",
        "--resume",
    )
    driver = start(*words, "--workers", 1)
    wait_until(control.held, driver)
    driver.kill()
    finish(driver, -9)
    before = len(control.played(Purpose.COLLECT))
    assert run_json(*words, "--workers", 0)["steps"] == 600
    assert min(control.played(Purpose.COLLECT)[before:]) > 20
    assert pq.read_table(tmp_path / "data").equals(pq.read_table(tmp_path / "calm"))
    assert verify(tmp_path / "data")["ok"]

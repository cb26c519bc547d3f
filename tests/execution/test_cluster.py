"""Real Ray clusters of several nodes, attached to and submitted to."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from clusters import start_cluster
from commands import SUPPORT, finish, run, run_json, start, wait_until
from toys import Control

import rlsys
from rlsys.store.run import Run

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster():
    """Its nodes know nothing of the toy environments, which therefore must be uploaded."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH")
        # Or each of a job's processes would compile the uploaded rlsys.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        starting = start_cluster((1, 1), jobs_api=True)
        running = starting.__enter__()
    yield running
    starting.__exit__(None, None, None)


@pytest.fixture
def here(cluster, tmp_path):
    """The options that run a command in a user's folder, with their module beside the job."""
    shutil.copy(SUPPORT / "toys.py", tmp_path)
    return {"env": cluster.env, "cwd": tmp_path}


def test_a_submitted_run_has_the_digest_of_a_local_one(
    cluster, here, job_file, tmp_path, monkeypatch
):
    odd = "pay $(touch hacked) `id` ${HOME}; 'x'.txt"
    (tmp_path / odd).write_text("3")
    control, out = Control(tmp_path / "control"), tmp_path / "run; echo $HOME"
    job_file(payout=odd, control=str(control.folder))
    # Uploaded, this would take the place of Python's module in Ray's own processes.
    (tmp_path / "wave.py").write_text("raise SystemExit")
    words = (
        "submit",
        "--address",
        cluster.jobs_url,
        "--",
        "train",
        "job.toml",
        "--out",
        out,
        "--json",
    )
    stdout, log = run(*words, **here)
    assert "1,200 of 1,200 steps" in log
    assert "a module of the same name: wave.py" in log
    assert control.repeats().total() <= 8 < len(control.played())
    monkeypatch.chdir(tmp_path)
    assert json.loads(stdout)["digest"] == rlsys.train("job.toml", workers=0, out="local").digest
    assert json.loads(stdout)["run"] == str(out)
    # The job's own status comes back: the run is there already.
    assert "never overwritten" in run(*words, status=2, **here)[1]


def test_a_submitted_job_is_portable_on_nodes_that_were_not_started_so(cluster, here, job_file):
    job_file(tables={"portable": True, "steps": 100})
    words = ("train", "job.toml", "--out", here["cwd"] / "run", "--workers", 1, "--json")
    result = json.loads(run("submit", "--address", cluster.jobs_url, "--", *words, **here)[0])
    assert result["reproducible"], result["warnings"]
    assert Run.open(result["run"]).platform["cpu"] == "any x86-64 with AVX2"


def test_no_wait_gives_an_id_that_ray_accepts_and_an_own_algorithm_is_uploaded(
    cluster, here, job_file, tmp_path
):
    shutil.copy(SUPPORT / "own_algorithms.py", tmp_path)
    job = job_file(tables={"steps": 300, "algorithm": {"name": "own_algorithms:Evolution"}})
    words = "train", job, "--out", tmp_path / "run", "--workers", 0
    found = run_json("submit", "--address", cluster.jobs_url, "--no-wait", "--", *words, **here)
    ray = [
        Path(sys.executable).with_name("ray"),
        "job",
        "logs",
        "-f",
        "--address",
        cluster.jobs_url,
    ]
    log = subprocess.run(
        [*ray, found["job_id"]], capture_output=True, text=True, check=True, **here
    )
    assert rlsys.train(job, workers=0, out=tmp_path / "local").digest in log.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "cartpole"], "would vanish"),
        (["train", "cartpole", "--out", "runs/a"], "would vanish"),
        (["train", "cartpole", "--out", "/a", "--set", "env.id=Nope-v0"], "no environment"),
        (["trian"], "Did you mean 'train'"),
    ],
)
def test_submit_checks_the_command_here_first(words, message):
    with pytest.raises(rlsys.InputError, match=message):
        rlsys.submit(words, address="http://127.0.0.1:1")


@pytest.mark.parametrize("how", ["submit", "attach"])
def test_a_wrong_address_or_token_is_one_clear_error(how, cluster, tmp_path):
    def attempt(address, env):
        train = "train", "cartpole", "--out", tmp_path / "run"
        words = (
            ("submit", "--address", address, "--", *train)
            if how == "submit"
            else (*train, "--address", address)
        )
        _, err = run(*words, env=env, status=2)
        assert "Traceback" not in err
        return err

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "Cannot reach" in attempt(f"127.0.0.1:{unused.getsockname()[1]}", cluster.env)
    err = attempt(
        cluster.jobs_url if how == "submit" else cluster.address,
        {**cluster.env, "RAY_AUTH_TOKEN": "hush-hush"},
    )
    assert "refused the token" in err
    assert "hush-hush" not in err


def test_a_worker_that_fits_no_node_fails_in_bounded_time(cluster, here, job_file, tmp_path):
    job = job_file(tables={"runtime": {"cpus_per_worker": 2, "placement_timeout_s": 2}})
    _, err = run("train", job, "--address", cluster.address, "--workers", 8, status=1, **here)
    assert "8 rollout workers with 2 CPU each" in err
    assert "at most 1 on one node" in err


def test_a_run_takes_on_new_nodes_reports_odd_ones_and_outlives_lost_ones(
    cluster, here, job_file, tmp_path
):
    expected = rlsys.train(job_file(), {"steps": 800}, workers=0, out=tmp_path / "local").digest
    control = Control(tmp_path / "control")
    job = job_file(
        control=str(control.folder), tables={"steps": 800, "runtime": {"resources": {"spot": 1}}}
    )
    first = cluster.add_node(1, {"NODE": "first"}, {"spot": 1})
    control.plant(20, "hold")
    words = (
        "train",
        job,
        "--address",
        cluster.address,
        "--out",
        tmp_path / "run",
        "--resume",
        "--json",
    )
    driver = start(*words, "--workers", 2, **here)
    assert wait_until(control.held, driver)[1] == "first"
    cluster.remove_node(first)
    second = cluster.add_node(1, {}, {"spot": 1})
    out, err = finish(driver)
    assert "Starting with the 1 that fit" in err
    assert (json.loads(out)["digest"], json.loads(out)["reproducible"]) == (expected, True)
    assert control.repeats().total() <= 12

    cluster.remove_node(second)
    odd = cluster.add_node(1, {"SKEW": "0.001"}, {"spot": 1})
    out, err = run(*words, "--workers", 1, "--set", "steps=900", **here)
    cluster.remove_node(odd)
    assert "no longer promised" in err
    assert not json.loads(out)["reproducible"]
    assert "probe shard" in Run.open(tmp_path / "run").content["promise"]["broken"][0]


def test_a_folder_that_another_node_cannot_see_serves_only_a_run(cluster, here, job_file):
    # This path names each process's own working folder, as a local disk would each node's own.
    if not os.path.isdir("/proc/self/cwd"):  # noqa: PTH112
        pytest.skip("Needs Linux's /proc.")
    where = "--address", cluster.address, "--workers", 1, "--out"
    collect = "collect", "random", "--job", job_file(), "--episodes", 4
    assert "cannot reach" in run(*collect, *where, "/proc/self/cwd/data", status=2, **here)[1]
    run("train", job_file(tables={"steps": 80}), *where, "/proc/self/cwd/run", **here)
    assert Run.open(here["cwd"] / "run").iteration() == 1


def test_a_lost_head_is_reported_and_the_run_resumes_elsewhere(cluster, here, job_file, tmp_path):
    """This ends the cluster, so it comes last."""
    expected = rlsys.train(job_file(), workers=0, out=tmp_path / "local").digest
    control = Control(tmp_path / "control")
    control.plant(60, "hold")
    job = job_file(control=str(control.folder), tables={"runtime": {"checkpoint_every_s": 0}})
    train = "train", job, "--out", tmp_path / "run", "--resume"
    client = start("submit", "--address", cluster.jobs_url, "--", *train, "--workers", 1, **here)
    wait_until(control.held, client)
    cluster.kill_head()
    assert "Lost the cluster's head" in finish(client, 1)[1]
    assert len(Run.open(tmp_path / "run").timings()) == 7
    assert rlsys.train(job, workers=0, out=tmp_path / "run", resume=True).digest == expected

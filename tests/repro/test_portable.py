"""`portable = true` gives one digest, whatever kernels the processor would choose."""

import json
import os
import platform
import signal
import subprocess
import sys

import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
import toys
from commands import ROOT, descendants, finish, is_gone, run_json, start, wait_until

import rlsys
from rlsys.core.portable import VARIABLES, can_be_portable, is_portable
from rlsys.execution.connect import connect
from rlsys.repro.promise import check_promise, new_promise
from rlsys.store.run import Run

pytestmark = pytest.mark.skipif(
    not can_be_portable() or is_portable() or platform.system() != "Linux",
    reason="These start from a process with other kernels, on Linux with AVX2.",
)

DIGEST = "31b79316743e1e6452f6348d228ddac3c9efa13fb92464f33e1eebbe89c85b59"
QUICK = ["train", "cartpole", "--set", "portable=true", "--set", "steps=2000"]
#: Kernels that no processor with AVX2 would choose.
ELSEWHERE = {"OPENBLAS_CORETYPE": "Nehalem"}
ENDLESS = ["train", "cartpole", "--set", "portable=true", "--set", "steps=100000000"]


def test_the_readme_has_the_digest():
    readme = (ROOT / "README.md").read_text()
    assert DIGEST in readme
    assert f"rlsys {' '.join(QUICK)}" in readme


def test_other_kernels_change_the_digest_unless_the_job_is_portable(tmp_path):
    here = {"env": os.environ | ELSEWHERE, "cwd": tmp_path}
    assert run_json(*QUICK, "--workers", 0, **here)["digest"] == DIGEST
    assert run_json(*QUICK, "--set", "portable=false", "--workers", 0, **here)["digest"] != DIGEST


def test_an_emulated_haswell_begins_a_run_and_an_emulated_epyc_ends_it(tmp_path):
    # With the variables set, the work stays in the emulated process. A child would not be emulated.
    for cpu, more in (("Haswell", ["--set", "steps=1000"]), ("EPYC-Rome", ["--resume"])):
        command = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-m", "rlsys", *QUICK, *more]
        command += ["--workers", "0", "--out", str(tmp_path), "--json"]
        result = json.loads(subprocess.check_output(command, env=os.environ | VARIABLES))
    assert (result["digest"], result["reproducible"]) == (DIGEST, True)
    assert Run.open(tmp_path).platform["cpu"] == "any x86-64 with AVX2"


def test_a_program_that_loaded_numpy_is_told_why_it_cannot_work_in_its_own_process(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rlsys.core.portable.NUMPY_CAME_FIRST", True)
    with pytest.raises(rlsys.InputError, match=r"NumPy is already loaded.*OPENBLAS_CORETYPE="):
        rlsys.train("cartpole", {"portable": True}, workers=0)
    assert list(tmp_path.iterdir()) == []


def test_variables_that_come_too_late_make_no_process_portable():
    program = (
        f"import os, numpy; os.environ.update({VARIABLES}); "
        "from rlsys.core.portable import is_portable; print(is_portable())"
    )
    said = subprocess.check_output([sys.executable, "-c", program], env=os.environ | ELSEWHERE)
    assert said.split() == [b"False"]


def test_callbacks_logs_errors_and_streams_come_back_from_the_child(tmp_path, monkeypatch, caplog):
    class OnlyInThisProgram(toys.Walk):
        pass

    def stop(job, metrics, policy):
        metrics["action"] = policy(np.zeros(policy.spec.observation_space.shape))
        if metrics["iteration"] == 2:
            raise LookupError(job.portable, metrics["iteration"])

    monkeypatch.setattr("rlsys.core.portable.NUMPY_CAME_FIRST", False)
    keys = {"portable": True, "steps": 400, "env.id": OnlyInThisProgram}
    keys["env.wrappers"] = [lambda env: env]
    with pytest.raises(LookupError, match="True, 2"):
        rlsys.train("cartpole", keys, workers=0, out=tmp_path, on_iteration=stop)
    assert Run.open(tmp_path).iteration() == 2
    assert Run.open(tmp_path).metrics()[0]["action"] in (0, 1)
    assert "Interrupted. Add --resume" in caplog.text
    with pytest.raises(rlsys.InputError, match="--scenarios"):
        rlsys.evaluate(tmp_path, scenarios=0, workers=0)
    assert [each.scenario for each in rlsys.rollouts(tmp_path, episodes=3, workers=0)] == [0, 1, 2]
    del keys["portable"]  # The run says so itself.
    assert rlsys.train("cartpole", keys, workers=0, out=tmp_path, resume=True).reproducible
    verdict = rlsys.verify(tmp_path)
    assert (verdict["ok"], verdict["notes"], verdict["replayed"] > 0) == (True, [], True)
    for name in [name for name in gymnasium.registry if "OnlyInThisProgram" in name]:
        del gymnasium.registry[name]


def test_workers_of_a_ray_with_other_kernels_are_portable(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", ELSEWHERE["OPENBLAS_CORETYPE"])
    keys = {"portable": True, "steps": 2000}
    with connect(None, 1):
        result = rlsys.train("cartpole", keys, workers=1, out=tmp_path / "run")
        rlsys.sweep("cartpole", keys, seeds=1, workers=1, out=tmp_path / "sweep")
    assert (result.digest, result.reproducible) == (DIGEST, True)
    assert pq.read_table(tmp_path / "sweep/results.parquet")["digest"].to_pylist() == [DIGEST]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_child_ends_with_the_command(how, tmp_path):
    process = start(*ENDLESS, "--workers", 0, "--out", tmp_path)
    assert any("steps" in line for line in iter(process.stderr.readline, ""))
    (child,) = descendants(process)
    process.send_signal(how)
    _, said = finish(process, 1 if how == signal.SIGTERM else -how)
    wait_until(lambda: is_gone(child))
    if how == signal.SIGTERM:
        assert "Add --resume" in said
        assert Run.open(tmp_path).iteration() > 0


def test_the_message_about_another_cpu_names_the_key():
    promise = new_promise()
    for cpu in ("one", "another"):
        check_promise(promise, "A worker", {"cpu": cpu}, None)
    assert "portable = true" in promise["broken"][0]


def test_portability_is_not_swept(tmp_path):
    with pytest.raises(rlsys.InputError, match="Cannot sweep portable"):
        rlsys.sweep("cartpole", grid={"portable": [True, False]}, out=tmp_path)

"""An environment that follows the order of a set of strings, in programs with other orders."""

import json
import os
import subprocess
import sys

from commands import run_json

from rlsys.store.dataset import Dataset

PROGRAM = """
import json, sys, quirks, rlsys
job, out, theirs = sys.argv[1:]
ours = rlsys.train(job, workers=0, out=f"{out}/ours")
rlsys.collect(theirs, episodes=2, workers=0, out=f"{out}/data")
rlsys.evaluate(theirs, scenarios=2, workers=0)
quirks.Dial.pay = lambda _, right: 2 * right
changed = rlsys.train(job, {"env.id": "quirks:Dial-v0"}, workers=0, out=f"{out}/changed")
print(json.dumps([ours.digest, ours.warnings, changed.warnings, rlsys.verify(theirs)]))
"""


def hashed(seed):
    return {"env": os.environ | {"PYTHONHASHSEED": str(seed)}}


def test_the_command_gives_one_digest_and_a_program_is_told_why_it_does_not(job_file, tmp_path):
    job = job_file("quirks:Lettered-v0", {"steps": 200, "runtime": {"checkpoint_every_s": 0}})
    words = "train", job, "--workers", 0, "--resume", "--out"
    whole = run_json(*words, tmp_path / "whole", **hashed(1))
    run_json(*words, tmp_path / "parts", "--set", "steps=1", **hashed(2))
    parts = run_json(*words, tmp_path / "parts", **hashed("random"))
    assert (parts["digest"], parts["reproducible"]) == (whole["digest"], True)

    command = [sys.executable, "-c", PROGRAM, job, tmp_path, whole["run"]]
    done = subprocess.run(command, capture_output=True, text=True, check=True, **hashed(1))
    digest, (warning,), changed, verdict = json.loads(done.stdout)
    assert digest != whole["digest"]
    assert "PYTHONHASHSEED=0" in Dataset.open(tmp_path / "data").content["promise"]["broken"][0]
    assert "PYTHONHASHSEED=0" in warning
    assert done.stderr.count("PYTHONHASHSEED=0") == 3  # The evaluation says so too.
    assert changed == []
    assert verdict["ok"] and "PYTHONHASHSEED=0" in verdict["notes"][0]

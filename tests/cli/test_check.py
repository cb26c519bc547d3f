import json

import pytest
from typer.testing import CliRunner

import rlsys
from rlsys.cli import app


def test_it_describes_a_job_and_stores_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = ["check", "tiger", "--workers", "2", "--set", "rollout.horizon=3"]
    assert "found nothing wrong" in CliRunner().invoke(app, words, catch_exceptions=False).stdout
    found = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)
    assert (found["actions"], found["workers"], found["findings"]) == ("Discrete(3)", 2, [])
    assert {"step_s", "seconds", "memory_bytes"} <= found.keys()
    assert not list(tmp_path.iterdir())


def test_a_job_too_large_for_the_machine_is_only_estimated(job_file):
    rollout = {"lanes": 100_000, "segment": 10_000_000, "horizon": 4}
    job = job_file("Taxi-v3", {"algorithm": {"name": "ppo"}, "rollout": rollout})
    found = rlsys.check(job, workers=0)
    assert found["masks"]
    assert "more memory" in found["findings"][0]


def test_it_refuses_what_training_would():
    with pytest.raises(rlsys.InputError, match=r"no run at .*absent"):
        rlsys.check("cartpole", {"route.archive": "absent"})


def test_it_tells_what_the_environments_check_finds(job_file):
    found = rlsys.check(job_file("quirks:Unseeded-v0", after=4))
    assert not found["reproducible"]
    assert "Not reproducible" in found["findings"][0]
    wrapped = {"env": {"wrappers": ["NormalizeObservation"]}}
    with pytest.raises(rlsys.InputError, match="NormalizeObservation"):
        rlsys.check(job_file("CartPole-v1", wrapped))

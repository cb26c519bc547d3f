import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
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
    job = job_file("Taxi", {"algorithm": {"name": "ppo"}, "rollout": rollout})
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


@pytest.mark.parametrize(
    ("space", "show", "said"),
    [
        (spaces.Box(0, 1, (2,)), lambda x: np.float32([0.5, 3000]), "observation[1] is declared"),
        (
            spaces.Dict(gear=spaces.Discrete(3), load=spaces.Box(0, 1, (1, 2))),
            lambda x: {"gear": 2, "load": np.float32([[0.5, -7]])},
            "observation['load'][0][1] is declared from 0 to 1, but was -7",
        ),
        (spaces.Box(0, 0.1, (1,), np.float64), lambda x: np.float32([0.1]), None),
    ],
)
def test_it_reports_observations_outside_their_bounds(space, show, said):
    def make():
        return gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), show, space)

    small = {"env.id": make, "rollout.horizon": 3}
    findings = rlsys.check("cartpole", small, workers=0)["findings"]
    assert said in findings[0] if said else not findings

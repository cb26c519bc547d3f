"""What 0.2.0 and 0.3.0 stored."""

import shutil

import numpy as np
import pytest
from commands import ROOT
from small import places, replayed

import rlsys
from rlsys.core.trees import tree_from_bytes
from rlsys.exploring.stored import archive_of
from rlsys.store.run import Run

SAMPLES = ROOT / "tests" / "samples"


def resumed(name, out, **keys):
    shutil.copytree(SAMPLES / name, out)
    return rlsys.train(out / "job.toml", keys, workers=0, out=out, resume=True)


def test_its_policy_acts_as_it_did_also_on_an_outlier():
    policy = rlsys.load_policy(SAMPLES / "ppo-v2")
    actions = [policy(seen).item() for seen in ([1, 0, 0.5], [0, 1, 500.0])]
    assert actions == pytest.approx([-0.02550317347049713, -0.005368389189243317], rel=1e-5)


@pytest.mark.parametrize("name", ["ppo-v2", "turns-v2", "qlearning-v2"])
def test_it_verifies_and_resumes(name, tmp_path):
    assert rlsys.verify(SAMPLES / name)["ok"]
    before = Run.open(SAMPLES / name)
    result = resumed(name, tmp_path / "run", steps=2 * before.job.steps)
    rows = Run.open(result.run).metrics()
    assert rows[: before.iteration()] == before.metrics()
    assert [row["iteration"] for row in rows] == list(range(1, result.iterations + 1))
    assert result.digest != before.policy()[1].digest()
    assert rlsys.verify(result.run)["ok"]


def test_lanes_of_format_3_go_on_in_mid_episode(tmp_path):
    """Its learning rate is 0, so changes to the learner's arithmetic cannot show."""
    result = resumed("ppo-v3", tmp_path / "old", steps=280)
    new = rlsys.train(SAMPLES / "ppo-v3/job.toml", {"steps": 280}, workers=0, out=tmp_path / "new")
    old_returns, returns = (
        [row["return"] for row in Run.open(r.run).metrics()] for r in (result, new)
    )
    assert old_returns == returns
    assert "new episodes were started" not in str(result.warnings)
    assert any(returns)


def test_a_resumed_run_gains_none_of_the_later_additions(tmp_path):
    settings = Run.open(resumed("ppo-v3", tmp_path / "run", steps=280).run).job.algorithm.settings
    later = "refresh_steps", "critic_boost", "confident_entropy"
    assert [settings[key] for key in (*later, "segment_growth")] == [0, 0, 0, 1 / 8]


def test_a_stored_drift_adds_no_noise_to_a_run_that_had_none(tmp_path):
    result = resumed("ppo-v2", tmp_path / "run", steps=300)
    run = Run.open(result.run)
    assert run.job.algorithm.settings["drift"] == 1
    assert not any(place["drift"].any() for place in places(result.run))


def test_a_new_run_can_start_from_it(tmp_path):
    keys = {"env.id": "Pendulum-v1", "steps": 1, "policy.hidden": [4], "rollout.lanes": 1}
    (job := tmp_path / "job.toml").touch()
    result = rlsys.train(job, keys, workers=0, out=tmp_path / "run", init_from=SAMPLES / "ppo-v2")
    old, new = (rlsys.load_policy(run) for run in (SAMPLES / "ppo-v2", f"{result.run}@0"))
    assert old([0, 1, 500.0]) == new([0, 1, 500.0])


def test_the_resumed_learner_has_the_stored_critic_and_optimizer(tmp_path):
    run = Run.open(SAMPLES / "ppo-v2")
    stored = tree_from_bytes(run.read(run.content["checkpoints"][-1]["learner"]), "checkpoint", 2)[
        1
    ]
    learner = run.state().learner[""]
    assert np.array_equal(learner["critic"], stored["value_weights"])
    assert np.array_equal(learner["optimizer"]["moments"], [[-1], [1]] * stored["averages"])
    after = Run.open(resumed("ppo-v2", tmp_path / "run", steps=run.steps() + 1).run).state()
    assert after.learner[""]["updates"] == stored["updates"] + 1
    assert after.learner[""]["optimizer"]["steps"] > stored["adam_steps"] > 0


def test_lanes_that_were_stored_as_actions_go_on_where_they_are_now_restored(tmp_path):
    result = resumed("hopper-v2", tmp_path / "run", steps=120)
    assert result.episodes and "new episodes were started" not in str(result.warnings)
    assert replayed(SAMPLES / "hopper-v2") and not replayed(result.run)


def test_an_archive_of_format_1_goes_on_with_its_fixed_cells(tmp_path):
    before = archive_of(Run.open(out := shutil.copytree(SAMPLES / "archive-v1", tmp_path / "run")))
    found = rlsys.explore(out / "job.toml", {"steps": 600}, workers=0, out=out, resume=True)
    after = archive_of(Run.open(out))
    assert after.grid is None and {*before.keys} < {*after.keys}
    assert found["best_return"] >= 17 and "did not lead" not in str(found["warnings"])
    keys = {"steps": 1, "route.archive": str(out), "rollout.lanes": 1}
    assert rlsys.train("InvertedPendulum-v5", keys, workers=0, out=tmp_path / "new").steps


def test_a_route_of_format_1_is_trained_on_further(tmp_path):
    result = resumed("route-v1", tmp_path / "run", steps=120)
    run = Run.open(result.run)
    assert result.episodes and run.state().shaping["record"][0].any()
    assert archive_of(run).cells > 1

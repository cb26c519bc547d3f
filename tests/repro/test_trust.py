"""Audits, changed code, honest numbers and secrets, through the commands."""

import logging

import pytest
from projects import project  # noqa: F401
from small import train
from toys import Control

import rlsys
from rlsys.analysis.compare import compare_in
from rlsys.commands.playing import evaluated, find_players, playing
from rlsys.core.scenarios import Purpose, Scenario
from rlsys.report.page import write_report
from rlsys.repro.audit import Auditor, Repetition
from rlsys.store.dataset import Dataset
from rlsys.store.run import Run

SECRET = "sk-0a1b2c3d4e5f6g7h"
MODULE = """
import gymnasium, quirks
class Mine(quirks.Dial):
    def pay(self, right):
        return {} * right
gymnasium.registry.pop("Edited-v0", None)
gymnasium.register("Edited-v0", Mine)
"""


@pytest.mark.parametrize("audit_s", [0.01, 0.5, 1, 3])
def test_audits_recur_and_take_under_two_percent_of_the_time(audit_s, monkeypatch):
    spent = {"training": 0, "audits": 0}
    monkeypatch.setattr("rlsys.repro.audit.perf_counter", lambda: sum(spent.values()))

    def repeats():
        spent["audits"] += audit_s
        return True

    auditor = Auditor()
    for _ in range(2000):
        spent["training"] += 1
        if auditor.due(1):
            assert auditor.audit(Repetition("it", repeats)) is None
    assert 0.004 < spent["audits"] / spent["training"] < 0.02


def test_an_audit_in_mid_run_is_stored_with_the_next_checkpoint(monkeypatch, tmp_path):
    monkeypatch.setattr("rlsys.repro.audit.SHARE", 10)
    (warning, _) = train(tmp_path / "run", "Unseeded", "reinforce", 1000).warnings
    assert "of iteration 1 gave other bits" in warning


@pytest.mark.parametrize("kind", ["run", "sweep", "dataset"])
def test_changed_code_is_refused_on_resume_unless_it_is_meant(kind, project, tmp_path):  # noqa: F811
    job = 'steps = 1\n[env]\nid = "edited:Edited-v0"\n[rollout]\nlanes = 2\nsegment = 5'
    job, out = (
        project({"edited.py": MODULE.format(1), "job.toml": job}) / "job.toml",
        tmp_path / "o",
    )

    def go_on(steps, **runtime):
        keys, how = {"runtime": runtime}, {"workers": 0, "resume": True}
        if kind == "run":
            return rlsys.train(job, {**keys, "steps": steps}, out=out, **how)
        if kind == "sweep":
            return rlsys.sweep(job, keys, out=out, grid={"steps": [steps]}, seeds=1, **how)
        for part in out.glob("*.parquet"):
            part.unlink()
        return rlsys.collect("random", job, keys, episodes=2, out=out, **how)

    go_on(1)
    project({"edited.py": "# A comment changes nothing.\n" + MODULE.format(1)})
    go_on(20)
    project({"edited.py": MODULE.format(2)})
    with pytest.raises(rlsys.InputError, match=r"edited.*accept_changed_code"):
        go_on(30)
    go_on(30, accept_changed_code=True)
    if kind != "sweep":
        stored = (Run if kind == "run" else Dataset).open(out)
        assert stored.content["promise"]["broken"] == ["its code was changed before a resume"]


def test_the_best_policy_is_not_judged_on_the_scenarios_that_chose_it(job_file, tmp_path):
    control = Control(tmp_path / "control")
    tables = {"steps": 240, "evaluation": {"every": 1, "scenarios": 4}}
    run = rlsys.train(
        job_file(tables=tables, control=str(control.folder)), workers=0, out=tmp_path / "a"
    )
    assert set(control.played(Purpose.SELECT)) == {0, 1, 2, 3}
    assert control.played(Purpose.EVALUATE) == []
    rlsys.evaluate(f"{run.run}@best", None, {"evaluation.actions": "greedy"}, workers=0)
    assert control.played(Purpose.EVALUATE) == [0, 1, 2, 3]


@pytest.mark.parametrize("index", [2**30 - 1, 2**30, 2**30 + 2**28, 2**31 + 5, 2**40])
def test_training_never_reaches_the_seeds_of_another_purpose(index):
    start = Scenario(7, Purpose.TRAIN, 0).reset_seed
    assert (Scenario(7, Purpose.TRAIN, index).reset_seed - start) % 2**31 < 2**30
    for purpose in set(Purpose) - {Purpose.TRAIN}:
        assert (Scenario(7, purpose, index).reset_seed - start) % 2**31 >= 2**30


@pytest.mark.parametrize("crash", [0, 500])
def test_evaluate_and_compare_say_when_rare_crashes_decide_a_mean(crash, job_file, caplog):
    job = job_file("quirks:Lottery-v0", crash=crash)
    found = rlsys.evaluate("random", job, workers=0)
    assert ["rare, extreme" in warning for warning in found["warnings"]] == [True] * bool(crash)
    caplog.clear()
    loaded, players = find_players(["random", "toys:towards_zero"], job, None)
    with playing([loaded], [evaluated(loaded, each) for each in players], 100, 0, None) as arena:
        compare_in(arena, 100)
    assert ("rare, extreme" in caplog.text) == bool(crash)


def test_a_secret_is_never_stored_or_said(job_file, monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("THE_KEY", SECRET)
    caplog.set_level(logging.INFO)
    outage, run = tmp_path / "outage", tmp_path / "run"
    job = job_file("quirks:Remote-v0", api_key={"from_env": "THE_KEY"}, outage=str(outage))
    rlsys.collect("random", job, episodes=2, out=tmp_path / "data", workers=0)

    def fail(_, metrics):
        # A pool says this when a worker's call has raised.
        logging.getLogger("rlsys").warning("Worker 1 failed: %s", SECRET, extra={"fault": True})
        outage.touch()

    for command in (
        lambda: rlsys.train(job, workers=0, out=run, on_iteration=fail),
        lambda: rlsys.evaluate(run, workers=0),
        lambda: list(rlsys.rollouts(run, episodes=1, workers=0)),
        lambda: rlsys.collect(run, episodes=1, out=tmp_path / "more", workers=0),
    ):
        with pytest.raises(rlsys.RunError, match=r"401 for /v1\?key=\*\*\*") as failure:
            command()
        assert failure.value.__cause__ is None
    (row,) = rlsys.sweep(job, out=tmp_path / "sweep", grid={"steps": [1]}, seeds=1, workers=0)[
        "rows"
    ]
    assert "key=***" in row["error"]
    write_report([str(run)], str(tmp_path / "report.html"))
    assert "Worker 1 failed: ***" in str(Run.open(run).events())
    assert SECRET not in caplog.text
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []

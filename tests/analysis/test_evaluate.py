import pytest
from commands import ROOT
from toys import Control

import rlsys
from rlsys.commands import playing as matches
from rlsys.core.scenarios import Purpose
from rlsys.store.run import Run


class Started(Exception):
    pass


@pytest.mark.parametrize(("stride", "played", "way"), [(0.0, 32, "greedy"), (30.0, 8, "sampled")])
def test_the_trial_of_sampling_ends_early_only_if_it_is_clear(
    stride, played, way, job_file, tmp_path
):
    # Untrained, the likeliest action walks away for ever. With no stride, both ways tie.
    control = Control(tmp_path / "control")
    run = rlsys.train(
        job_file(), {"steps": 1, "algorithm.learning_rate": 0.0}, workers=0, out=tmp_path / "run"
    ).run
    options = {"control": str(control.folder), "stride": stride}
    found = rlsys.evaluate(run, None, {"env.options": options}, scenarios=2, workers=0)
    assert sorted(control.played(Purpose.SELECT)) == sorted([*range(played)] * 2)
    assert found["actions"] == way


def test_only_brief_work_on_stock_code_starts_no_workers_by_default(
    job_file, monkeypatch, tmp_path
):
    def refuse(*_):
        raise Started

    monkeypatch.setattr("rlsys.commands.launch.connect", refuse)
    monkeypatch.setattr(matches, "_BRIEF_S", 3600)
    few = {"job": "cartpole", "scenarios": 2}
    assert rlsys.evaluate("random", **few) == rlsys.evaluate("random", **few, workers=0)
    assert rlsys.collect("random", "cartpole", episodes=2, out=tmp_path / "data")["episodes"] == 2
    for policy, more in [
        ("random", {"workers": 1}),
        ("random", {"job": job_file()}),
        ("kinds.experts:balance", {}),
        ("random", {"scenarios": 10**6, "overrides": {"evaluation.horizon": 10**7}}),
    ]:
        with pytest.raises(Started):
            rlsys.evaluate(policy, **few | more)


def test_the_checkpoint_is_named_and_an_unfinished_run_is_told_of(job_file, tmp_path, caplog):
    control, out = Control(tmp_path / "control"), tmp_path / "run"
    job, how = job_file(control=str(control.folder)), {"scenarios": 2, "workers": 0}
    control.plant(0, "raise")
    with pytest.raises(rlsys.RunError):
        rlsys.train(job, {"steps": 300, "runtime.max_attempts": 1}, workers=0, out=out)
    found = rlsys.evaluate(out, **how)
    assert (found["iteration"], found["steps"]) == (0, 0)
    assert "did not finish" in found["warnings"][0] and "did not finish" in caplog.text
    both = rlsys.compare(out, "random", **how)
    assert (both["a"]["digest"], both["b"]["digest"]) == (found["digest"], None)
    assert "did not finish" in both["warnings"][0]

    run = rlsys.train(job, {"steps": 300}, workers=0, out=out, resume=True)
    found = rlsys.evaluate(out, **how)
    keys = "iteration", "steps", "digest", "warnings"
    assert [found[key] for key in keys] == [run.iterations, run.steps, run.digest, []]
    assert rlsys.evaluate(f"{out}@0", **how)["steps"] == 0
    best = rlsys.evaluate(f"{out}@best", **how)
    assert (
        best["steps"] == [0, *(row["steps"] for row in Run.open(out).metrics())][best["iteration"]]
    )


def test_a_run_that_reached_its_target_or_is_of_format_1_has_finished(job_file, tmp_path):
    keys = {"steps": 10**6, "stop_at_return": -1e9}
    run = rlsys.train(job_file(), keys, workers=0, out=tmp_path / "run")
    assert not rlsys.evaluate(run.run, scenarios=2, workers=0)["warnings"]
    old = ROOT / "tests" / "samples" / "run-v1"
    found = rlsys.evaluate(f"{old}@2", scenarios=2, workers=0)
    assert (found["steps"], found["warnings"]) == (Run.open(old).state(-2).steps, [])

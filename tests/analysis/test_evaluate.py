import pytest
from toys import Control

import rlsys
from rlsys.core.scenarios import Purpose
from rlsys.runtime import matches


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

    monkeypatch.setattr("rlsys.runtime.launch.connect", refuse)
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

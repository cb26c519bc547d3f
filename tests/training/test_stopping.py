from functools import partial

import numpy as np
import pytest
from tiny_runs import tiny

import rlsys
from rlsys.core import portable
from rlsys.store.run import Run


def recent(rows):
    """The mean return of the last rows that hold 64 episodes."""
    counts = np.diff([0, *(row["episodes"] for row in rows)])[::-1]
    needed = np.searchsorted(counts.cumsum(), 64) + 1
    returns = [row["return"] or 0 for row in rows[::-1]]
    return np.average(returns[:needed], weights=counts[:needed]) if counts.sum() >= 64 else -np.inf


@pytest.mark.parametrize("algorithm", ["ppo", "reinforce"])
def test_a_run_stops_at_its_return_however_it_is_resumed(algorithm, tmp_path):
    def train(out, **changes):
        settings = {"algorithm.name": algorithm, "stop_at_return": 30, **changes}
        return rlsys.train("cartpole", settings, workers=0, out=tmp_path / out, resume=True)

    whole = train("whole")
    rows = Run.open(whole.run).metrics()
    assert whole.stopped == "stop_at_return"
    assert recent(rows) >= 30 > max(recent(rows[:n]) for n in range(1, len(rows)))
    assert train("cut", steps=rows[-2]["steps"]).stopped is None
    for again in (train("cut"), train("whole")):
        assert (again.digest, again.stopped) == (whole.digest, "stop_at_return")
    assert train("cut", stop_at_return=45).digest == train("far", stop_at_return=45).digest
    with pytest.raises(rlsys.InputError, match="stop_at_return"):
        train("cut")


def test_only_raising_stop_training_ends_a_run(tmp_path):
    def enough(job, metrics):
        if metrics["iteration"] == 2:
            raise rlsys.StopTraining

    train = partial(rlsys.train, "cartpole", tiny("ppo", steps=80), workers=0, resume=True)
    answers = iter([True, False, "stop", 0])
    whole = train(out=tmp_path / "whole", on_iteration=lambda *_: next(answers))
    cut = train(out=tmp_path / "cut", on_iteration=enough)
    assert (whole.iterations, whole.stopped) == (4, None)
    assert (cut.iterations, cut.stopped, cut.reproducible) == (2, "on_iteration", True)
    assert Run.open(cut.run).policy()[1].digest() == cut.digest
    assert train(out=tmp_path / "cut").digest == whole.digest


@pytest.mark.skipif(not portable.can_be_portable(), reason="It needs an x86-64 CPU with AVX2.")
def test_a_portable_job_stops_in_its_child_process(tmp_path, monkeypatch):
    monkeypatch.setattr(portable, "NUMPY_CAME_FIRST", False)

    def enough(job, metrics):
        raise rlsys.StopTraining

    settings = tiny("ppo", portable=True)
    result = rlsys.train("cartpole", settings, workers=0, out=tmp_path / "r", on_iteration=enough)
    assert (result.iterations, result.stopped) == (1, "on_iteration")

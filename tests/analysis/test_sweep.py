import shutil

import pyarrow.parquet as pq
import pytest
from commands import ROOT
from toys import Control

import rlsys
from rlsys.commands.stored_trials import model_hash, trial_name
from rlsys.job.load import load_job
from rlsys.store.run import Run


def test_strata_are_summarised_together(job_file, tmp_path):
    cells = {"algorithm.learning_rate": [0.0, 0.05], "env.options.stride": [0.2, 0.3]}
    result = rlsys.sweep(
        job_file(
            tables={
                "rollout": {"shard_size": 8},
                "evaluation": {"scenarios": 16, "actions": "greedy"},
            }
        ),
        out=tmp_path / "sweep",
        grid=cells,
        seeds=3,
        metric="evaluation_return",
        across=["env.options.stride"],
        workers=0,
    )
    still, learning = result["summary"]
    assert (still["settings"], still["runs"]) == ({"algorithm.learning_rate": 0}, 6)
    assert still["interval"][1] < learning["interval"][0]


def test_a_trial_is_evaluated_as_the_command_would_and_an_archive_is_not(job_file, tmp_path):
    job = job_file(tables={"steps": 1, "evaluation": {"scenarios": 2}})
    how = {"seeds": 1, "metric": "evaluation_return", "workers": 0}
    (row,) = rlsys.sweep(job, {"steps": 50}, out=tmp_path / "sweep", **how)["rows"]
    alone = rlsys.evaluate(tmp_path / "sweep" / row["run"], workers=0)
    assert row["evaluation_return"] == alone["return"]

    with pytest.raises(rlsys.InputError, match="no policy to evaluate"):
        rlsys.sweep(job, {"algorithm.name": "explore"}, out=tmp_path / "explored", **how)
    assert not (tmp_path / "explored").exists()


def test_a_bad_cell_is_refused_before_any_trial(job_file, tmp_path):
    with pytest.raises(rlsys.InputError, match="episodes cannot be 0"):
        rlsys.sweep(job_file(), out=tmp_path / "sweep", grid={"rollout.episodes": [4, 0]}, seeds=1)
    assert not (tmp_path / "sweep").exists()


def test_a_trial_keeps_its_name_when_the_project_moves(tmp_path):
    names = []
    for place, model in (("here", b"one"), ("there", b"one"), ("retrained", b"two")):
        (tmp_path / place).mkdir()
        (tmp_path / place / "model.safetensors").write_bytes(model)
        path = tmp_path / place / "job.toml"
        path.write_text('[env]\nid = "CartPole-v1"\n[language]\nmodel = "model.safetensors"')
        names.append(trial_name(load_job(path), model_hash(load_job(path))))
    assert names[0] == names[1] != names[2]


def test_a_sweep_of_format_1_resumes_without_training_its_trials_again(tmp_path):
    out = tmp_path / "sweep"
    shutil.copytree(ROOT / "tests" / "samples" / "sweep-v1", out)
    (before,) = pq.read_table(out / "results.parquet").to_pylist()
    files = sorted((out / before["run"]).rglob("*"))
    # The sample had a learning rate of its own, which stands for a default that has changed.
    job = tmp_path / "job.toml"
    job.write_text('steps = 1\n[env]\nid = "CartPole-v1"\n[algorithm]\nname = "reinforce"')
    cells = {"algorithm.discount": [0.9, 0.8]}
    rows = rlsys.sweep(job, out=out, grid=cells, seeds=2, resume=True, workers=0)["rows"]
    assert rows[0] == {**before, "reproducible": None}
    assert sorted((out / before["run"]).rglob("*")) == files
    rates = [Run.open(out / row["run"]).job.algorithm.learning_rate for row in rows]
    assert rates[0] == rates[1] == 0.0123 != rates[2]
    assert rlsys.sweep(job, out=out, grid=cells, seeds=2, resume=True, workers=0)["rows"] == rows

    longer = rlsys.sweep(
        job, {"steps": before["steps"] + 1}, out=out, grid=cells, seeds=2, resume=True, workers=0
    )
    assert [row["run"] for row in longer["rows"]] == [row["run"] for row in rows]
    assert all(row["steps"] > before["steps"] for row in longer["rows"])
    assert Run.open(out / before["run"]).iteration() == 2
    with pytest.raises(rlsys.InputError, match=r"steps \(from \d+ to 1\)"):
        rlsys.sweep(job, out=out, grid=cells, seeds=2, resume=True, workers=0)


@pytest.fixture
def resumed(job_file, tmp_path):
    """Return what resumes one sweep, and what lists the episodes that all sweeps have played."""
    control = Control(tmp_path / "control")
    job = job_file(control=str(control.folder), tables={"steps": 1})

    def sweep(keys=None, out="sweep", seeds=2, **grid):
        how = {"out": tmp_path / out, "grid": grid, "seeds": seeds, "workers": 0}
        return rlsys.sweep(job, keys, resume=True, **how)

    return sweep, control.played


def test_more_steps_extend_each_trial_exactly(resumed):
    sweep, played = resumed
    runs = [row["run"] for row in sweep()["rows"]]
    sweep({"steps": 200, "runtime.max_attempts": 2})
    longer, cost = sweep({"steps": 400}), len(played())
    assert ([row["run"] for row in longer["rows"]], longer["earlier_rows"]) == (runs, [])
    assert sweep({"steps": 400})["rows"] == longer["rows"]
    fresh, total = sweep({"steps": 400}, "fresh"), len(played())
    # Each of the two extensions of the two trials also audits one shard, and repeats no more.
    assert cost <= (total - cost) + 2 * 2 * 2
    assert [r | {"run": 0} for r in fresh["rows"]] == [r | {"run": 0} for r in longer["rows"]]
    for keys in ({"steps": 1}, {"steps": 200}, {"steps": 400, "algorithm.discount": 0.5}):
        with pytest.raises(rlsys.InputError, match=rf"Cannot resume .*{[*keys][-1]} \(from"):
            sweep(keys)
    assert len(played()) == total


def test_rows_outside_a_resumed_grid_are_kept_and_told_of(resumed, caplog):
    sweep, played = resumed
    rows = sweep(steps=[1, 2])["rows"]
    other = sweep(steps=[2, 3], seeds=1)
    assert (other["rows"][0], other["earlier_rows"]) == (rows[2], [*rows[:2], rows[3]])
    assert "3 stored trial(s)" in caplog.text and "1 new trial(s)" in caplog.text
    cost = len(played())
    again = sweep(steps=[1, 2])
    assert (again["rows"], again["earlier_rows"], len(played())) == (rows, other["rows"][1:], cost)


def test_an_interrupted_extension_leaves_no_row_of_the_shorter_trial(resumed, tmp_path):
    sweep, _ = resumed
    sweep()

    def interrupt(*_):
        raise KeyboardInterrupt

    how = {"out": tmp_path / "sweep", "seeds": 2, "resume": True, "workers": 0}
    with pytest.raises(KeyboardInterrupt):
        rlsys.sweep(tmp_path / "job.toml", {"steps": 300}, on_progress=interrupt, **how)
    assert all(row["steps"] >= 300 for row in sweep({"steps": 300})["rows"])

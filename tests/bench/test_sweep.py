import pyarrow.parquet as pq
import pytest
from commands import run_json
from toys import Control

import rlsys
from rlsys.commands.sweep import grid_cells, run_sweep


def test_a_sweep_outlasts_failing_trials_and_resumes_only_those(job_file, tmp_path):
    controls = [Control(tmp_path / name) for name in ("calm", "raising", "crashing")]
    controls[1].plant(20, "raise")
    controls[2].plant(20, "crash")
    job = job_file(tables={"runtime": {"max_attempts": 1}})
    grid = f"env.options.control={[str(control.folder) for control in controls]}"
    words = "sweep", job, "--grid", grid, "--seeds", 2, "--out", tmp_path / "sweep", "--resume"
    first = run_json(*words, "--workers", 2)
    assert [row["runs"] for row in first["summary"]] == [2, 1, 1]
    assert "the toy broke" in first["rows"][2]["error"]
    played = len(controls[0].played())

    assert run_json(*words, "--workers", 0)["failed"] == 0
    assert len(controls[0].played()) == played
    rows = pq.read_table(tmp_path / "sweep" / "results.parquet").to_pylist()
    alone = rlsys.train(job, workers=0, out=tmp_path / "alone").digest
    assert [row["digest"] == alone for row in rows] == [True, False] * 3


def test_strata_are_summarised_together(job_file, tmp_path):
    cells = grid_cells({"algorithm.learning_rate": [0.0, 0.05], "env.options.stride": [0.2, 0.3]})
    result = run_sweep(
        job_file(),
        cells,
        2,
        tmp_path / "sweep",
        metric="evaluation_return",
        across=["env.options.stride"],
        workers=0,
    )
    still, learning = result["summary"]
    assert (still["settings"], still["runs"]) == ({"algorithm.learning_rate": 0}, 4)
    assert still["interval"][1] < learning["interval"][0]


def test_a_bad_cell_is_refused_before_any_trial(job_file, tmp_path):
    with pytest.raises(rlsys.InputError, match="episodes cannot be 0"):
        run_sweep(job_file(), grid_cells({"rollout.episodes": [4, 0]}), 1, tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()

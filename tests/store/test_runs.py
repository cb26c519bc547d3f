import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from commands import ROOT

import rlsys
from rlsys.commands.verify import verify
from rlsys.store.dataset import Dataset
from rlsys.store.default_out import default_out
from rlsys.store.run import Run

OFTEN = {"runtime.checkpoint_every_s": 0}


def train(job, out, overrides=None, **options):
    return rlsys.train(job, {**OFTEN, **(overrides or {})}, workers=0, out=out, **options)


def test_nothing_is_ever_overwritten(job_file, tmp_path):
    train(job_file(), tmp_path / "run")
    with pytest.raises(rlsys.InputError, match="--resume"):
        train(job_file(), tmp_path / "run")
    with pytest.raises(rlsys.InputError, match="holds other files"):
        train(job_file(), tmp_path, resume=True)


def test_runs_without_a_folder_get_a_new_one_each(job_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [train(job_file(), None, resume=resume).run for resume in (False, False, True)]
    assert names == ["runs/job", "runs/job-2", "runs/job-2"]


def test_runs_started_together_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lambda _: default_out("job", False), range(24)))) == 24
    (tmp_path / "runs" / "job-3" / "job.toml").touch()
    assert default_out("job", True).name == "job-3"


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"steps": 100}, {"algorithm.entropy": 0.5}, {"env.options.stride": 1.0}]
)
def test_a_resume_that_would_change_results_is_refused_by_name(change, job_file, tmp_path):
    train(job_file(), tmp_path / "run")
    with pytest.raises(rlsys.InputError, match=f"change with {next(iter(change))} "):
        train(job_file(), tmp_path / "run", change, resume=True)


def test_old_checkpoints_are_pruned_and_the_best_is_kept(job_file, tmp_path):
    train(job_file(), tmp_path / "run", {"algorithm.learning_rate": 0.0, "steps": 2400})
    run = Run.open(tmp_path / "run")
    # It takes four iterations to have 32 episodes, and the last of them names the policy.
    means = np.convolve([row["return"] for row in run.metrics()], np.ones(4), "valid")
    best = 3 + np.flatnonzero(np.isclose(means, means.max()))[-1]
    assert best < 28
    assert sorted(run.checkpoints()) == [best, 28, 29, 30]
    assert len(list((tmp_path / "run" / "checkpoints").iterdir())) == 7
    rlsys.load_policy(f"{tmp_path}/run@best")
    with pytest.raises(rlsys.InputError, match="no checkpoint of iteration 27"):
        rlsys.load_policy(f"{tmp_path}/run@27")


@pytest.mark.parametrize(
    ("pattern", "whole"), [("checkpoints/*learner*", 14), ("_manifests/*", 15)]
)
def test_a_cut_file_is_named_and_resume_goes_back_to_the_last_whole_checkpoint(
    pattern, whole, job_file, tmp_path, caplog
):
    """The last manifest only adds that the run has ended."""
    out = tmp_path / "run"
    digest, rows = train(job_file(), out).digest, Run.open(out).metrics()
    assert verify(out)["ok"]
    newest = max(out.glob(pattern))
    newest.write_bytes(newest.read_bytes()[:-20])
    assert newest.name in verify(out)["problems"][0]
    assert train(job_file(), out, resume=True).digest == digest
    assert f"last whole checkpoint is that of iteration {whole}" in caplog.text
    on_disk = [json.loads(line) for path in sorted(out.glob("metrics/*")) for line in path.open()]
    assert on_disk == rows
    assert verify(out)["ok"]


def test_verify_notices_an_environment_that_changed(job_file, tmp_path):
    (tmp_path / "payout").write_text("1")
    train(job_file(payout=str(tmp_path / "payout")), tmp_path / "run")
    assert verify(tmp_path / "run")["replayed"] == 8
    (tmp_path / "payout").write_text("2")
    assert "replays with return" in verify(tmp_path / "run")["problems"][0]


def test_a_full_disk_is_one_clear_error_and_loses_nothing_stored(job_file, tmp_path, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_disk(_, metrics):
        if metrics["iteration"] == 6:  # Its checkpoint follows the callback.
            monkeypatch.setattr(os, "fsync", refuse)

    with pytest.raises(rlsys.RunError, match="disk is full"):
        train(job_file(), tmp_path / "run", on_iteration=fill_disk)
    monkeypatch.undo()
    assert verify(tmp_path / "run")["ok"]
    assert Run.open(tmp_path / "run").state().iteration == 5
    assert (
        train(job_file(), tmp_path / "run", resume=True).digest
        == train(job_file(), tmp_path / "b").digest
    )


def test_an_unwritable_folder_is_refused(job_file):
    with pytest.raises(rlsys.InputError, match="Choose a writable folder"):
        train(job_file(), job_file() / "run")


def test_a_second_driver_finds_a_local_run_locked(job_file, tmp_path):
    def second_driver(*_):
        with pytest.raises(rlsys.InputError, match="Another driver"):
            train(job_file(), tmp_path / "run", {"steps": 1}, resume=True)

    assert (
        train(job_file(), tmp_path / "run", {"steps": 1}, on_iteration=second_driver).iterations
        == 1
    )


def test_the_stored_samples_of_format_1_still_open_whole(tmp_path):
    shutil.copytree(ROOT / "tests" / "samples" / "run-v1", tmp_path / "run")
    run, dataset = (
        Run.open(tmp_path / "run"),
        Dataset.open(ROOT / "tests" / "samples" / "dataset-v1"),
    )
    assert run.manifest.damage(run.folder) == dataset.manifest.damage(dataset.folder) == {}
    assert [row["iteration"] for row in run.metrics()] == [1, 2, 3]
    assert run.state().parameters.digest() == run.policy()[1].digest() == dataset.content["policy"]
    assert rlsys.load_policy(tmp_path / "run")([0, 0, 0.1, 0]) in (0, 1)
    for stored in (run, dataset):
        found = verify(stored.folder.location)
        assert (found["ok"], found["replayed"]) == (True, 0)
        assert "rlsys 0.1.0" in found["notes"][0]
        assert "hashes alone" in found["notes"][0]
    longer = rlsys.train(
        tmp_path / "run" / "job.toml", {"steps": 900}, workers=0, out=tmp_path / "run", resume=True
    )
    rows = Run.open(longer.run).metrics()
    assert [row["iteration"] for row in rows] == list(range(1, longer.iterations + 1))
    assert longer.iterations > 3
    assert verify(longer.run)["ok"]


def test_a_newer_format_is_refused(job_file, tmp_path):
    train(job_file(), tmp_path / "run", {"steps": 1})
    newest = max(tmp_path.glob("run/_manifests/*"))
    newest.write_text(json.dumps({**json.loads(newest.read_text()), "version": 99}))
    for opening in (rlsys.load_policy, verify, lambda out: train(job_file(), out, resume=True)):
        with pytest.raises(rlsys.InputError, match="newer rlsys"):
            opening(tmp_path / "run")


def test_a_lagged_run_of_format_1_keeps_its_step_limit_and_its_idle_keys(tmp_path):
    out = shutil.copytree(ROOT / "tests" / "samples" / "endless-v1", tmp_path / "run")
    (job := tmp_path / "job.toml").write_text(
        '[env]\nid = "toys:Endless-v0"\n[algorithm]\nbaseline = "value"\nstep_size = 0.3'
    )
    assert rlsys.evaluate(out, scenarios=2, workers=0)["length"] == 1000
    for file, steps in ((job, 4000), (out / "job.toml", 6000)):
        result = rlsys.train(file, {"steps": steps}, workers=0, out=out, resume=True)
        assert (result.steps, result.episodes) == (steps, steps // 1000)
    assert f"rlsys is {rlsys.__version__}, not 0.1.0" in " ".join(result.warnings)

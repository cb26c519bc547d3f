"""Watching runs: `status`, and what TensorBoard and a report see between checkpoints."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from commands import ROOT, wait_until
from in_process import printed
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import Control

import rlsys
from rlsys.commands.verify import verify
from rlsys.report.curves import Record
from rlsys.store import live
from rlsys.store.folder import Folder
from rlsys.store.run import Run

pytestmark = pytest.mark.usefixtures("no_fsync")
RARELY = {"runtime.checkpoint_every_s": 1e6}


def train(job, out, iterations, on_iteration=None, **keys):
    keys = {"steps": 20 * iterations, **keys}
    return rlsys.train(job, keys, workers=0, out=out, resume=True, on_iteration=on_iteration)


def states(folder):
    found = rlsys.status(folder)["runs"]
    return {run["run"].rpartition("/")[2]: (run["state"], run["steps"]) for run in found}


def raising(error, at=2):
    def callback(_, metrics):
        if metrics["iteration"] == at:
            raise error

    return callback


def steps_on(board):
    return [point.step for point in board.Reload().Scalars("return")]


@pytest.fixture
def beat(monkeypatch):
    """Return what makes the newest driver beat. No driver does so by itself."""
    drivers, init = [], live.Live.__init__
    monkeypatch.setattr(live, "BEAT_S", 1e6)
    monkeypatch.setattr(live.Live, "__init__", lambda *a: (drivers.append(a[0]), init(*a))[1])
    return lambda: drivers[-1].beat()


@pytest.mark.parametrize("on_disk", [True, False])
def test_each_way_of_ending_has_its_state(on_disk, bucket, tiny_job, tmp_path):
    root = str(tmp_path / "all") if on_disk else bucket.uri
    train(tiny_job, f"{root}/deep/er/whole", 3)
    train(tiny_job, f"{root}/reached", 99, stop_at_return=-1e9)
    train(tiny_job, f"{root}/asked", 3, raising(rlsys.StopTraining))
    for name, error in {"interrupted": KeyboardInterrupt(), "broken": KeyError("mine")}.items():
        with pytest.raises(type(error)):
            train(tiny_job, f"{root}/{name}", 3, raising(error))
    rlsys.collect("random", tiny_job, episodes=1, out=f"{root}/data", workers=0)
    assert states(root) == {
        "asked": ("stopped", 40),
        "broken": ("failed", 40),
        "whole": ("finished", 60),
        "interrupted": ("stopped", 40),
        "reached": ("finished", 640),
    }
    assert rlsys.status(f"{root}/broken")["runs"][0]["error"] == "KeyError: 'mine'"
    seen = []
    train(tiny_job, f"{root}/broken", 3, lambda *_: seen.append(states(root)["broken"][0]))
    assert (seen, states(root)["broken"]) == (["running"], ("finished", 60))


def test_the_return_and_the_speed_are_those_of_the_latest_iterations(tiny_job, tmp_path):
    run = Run.open(train(tiny_job, tmp_path / "run", 25, **{"rollout.lanes": 1}).run)
    (found,) = printed("status", tmp_path)["runs"]
    assert found["return"] == pytest.approx(sum(r["return"] for r in run.metrics()[-16:]) / 16)
    assert found["steps_per_s"] == pytest.approx(400 / sum(t["wall"] for t in run.timings()[-20:]))
    assert (found["total_steps"], found["env"], found["seed"]) == (500, "toys:Walk-v0", 0)


def test_earlier_versions_damage_and_loops_of_links_are_listed_rightly(tmp_path):
    samples = shutil.copytree(ROOT / "tests" / "samples", tmp_path / "samples")
    (samples / "loop").symlink_to(samples)
    (samples / "latest").symlink_to(samples / "ppo-v3")
    for path in samples.glob("turns-v2/_manifests/*"):
        path.write_text("spoilt")
    max(samples.glob("ppo-v2/_manifests/*")).unlink()
    before = sorted(samples.rglob("*"))
    found = states(samples)
    assert (found.pop("turns-v2"), found.pop("ppo-v2")) == (("failed", 0), ("stopped", 0))
    assert len(found) == 10
    for name in ("run-v1", "endless-v1", "qlearning-v2", "ppo-v3"):
        assert found[name] == ("finished", Run.open(samples / name).metrics()[-1]["steps"])
    assert sorted(samples.rglob("*")) == before
    with pytest.raises(rlsys.InputError, match="no folder of runs at"):
        rlsys.status(tmp_path / "absent")
    assert rlsys.status(samples / "ppo-v3" / "logs") == {"runs": []}


def test_rows_show_before_their_checkpoint_and_each_counts_once(beat, tiny_job, tmp_path):
    out = tmp_path / "run"
    board, seen = EventAccumulator(str(out / "tensorboard")), []

    def watch(job, metrics):
        if (number := metrics["iteration"]) % 2:
            beat()
        if number > 2:
            record = Record(Run.open(out))
            assert len(record.timings["wall"]) == len(record.rows)
            seen.append((record.total("steps"), states(out)["run"][1], steps_on(board)[-1]))

    train(tiny_job, out, 40, watch, **RARELY)
    # A callback hears of an iteration before the run records it.
    assert seen == [(40 + n // 2 * 40,) * 3 for n in range(38)]
    train(tiny_job, out, 42)
    fresh = EventAccumulator(str(out / "tensorboard"))
    assert steps_on(board) == steps_on(fresh) == list(range(20, 841, 20))
    files = {name for name in Folder(out).names(recursive=True) if name[:3] not in ("_dr", "_ma")}
    assert files == Run.open(out).manifest.files.keys()
    assert len(list(out.glob("tensorboard/*"))) < 15
    assert verify(out)["ok"]


def test_a_beat_that_cannot_be_written_stops_nothing_and_loses_no_point(bucket, beat, tiny_job):
    def refuse(verb, path):
        if verb == "write" and "tensorboard" in path:
            raise OSError("try later")

    def watch(job, metrics):
        bucket.before = refuse if metrics["iteration"] in (3, 6) else lambda *_: None
        beat()
        bucket.before = lambda *_: None

    train(tiny_job, f"{bucket.uri}/run", 6, watch, **RARELY)
    board = EventAccumulator(str(bucket.root / "run" / "tensorboard"))
    assert steps_on(board) == list(range(20, 121, 20))


def test_a_killed_run_is_stopped_and_its_resume_clears_what_it_showed(
    bucket, job_file, tmp_path, monkeypatch
):
    control, out = Control(tmp_path / "control"), bucket.root / "run"
    control.plant(8, "hang")
    job = job_file(control=str(control.folder), tables={"steps": 120, "rollout": {"episodes": 2}})
    program = "import rlsys, rlsys.store.live as live, sys; live.BEAT_S = 0.05\n"
    program += f"rlsys.train(sys.argv[1], {RARELY}, out=sys.argv[2], workers=0)"
    with subprocess.Popen([sys.executable, "-c", program, job, out]) as driver:
        try:
            # Only the thread can tell of the iterations before the one that hangs.
            wait_until(lambda: out.exists() and states(out) == {"run": ("running", 80)}, driver)
            driver.send_signal(signal.SIGSTOP)
            os.waitpid(driver.pid, os.WUNTRACED)
            beat_at = json.loads(min(out.glob("_drivers/*.json")).read_text())["content"]["time"]
            clock = SimpleNamespace(time=lambda: beat_at)
            monkeypatch.setattr(live, "time", clock)
            assert states(bucket.uri) == {"run": ("running", 80)}
        finally:
            driver.kill()
    assert states(out) == states(bucket.uri) == {"run": ("stopped", 0)}
    monkeypatch.setattr(live, "_machine", lambda: "another")
    assert states(bucket.uri) == {"run": ("running", 80)}
    clock.time = lambda: beat_at + live.SILENT_S + 1
    assert states(bucket.uri) == {"run": ("stopped", 0)}

    clock.time = time.time
    train(job, out, 6)
    assert steps_on(EventAccumulator(str(out / "tensorboard"))) == list(range(20, 121, 20))
    assert not list(out.glob("_live/*"))

import json
import os
import shutil

import pytest
import tomli_w
from filelock import FileLock
from in_process import printed
from toys import Control

import rlsys
from rlsys.store.folder import Folder
from rlsys.store.ledger import Ledger
from rlsys.store.manifest import latest
from rlsys.store.run import Run

SEARCH = {"algorithm.learning_rate": "log(1e-3,1)", "rollout.episodes": "log(1,2)"}
JOB = {"steps": 80, "env": {"id": "toys:Walk-v0"}, "algorithm": {"name": "reinforce"}}


@pytest.fixture(scope="module", autouse=True)
def no_fsync():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


def tune(out, keys=None, **options):
    options = {"search": SEARCH, "trials": 4, "seeds": 0, "workers": 0} | options
    return rlsys.tune(JOB, keys, out=out, resume=True, **options)


def outcome(result):
    return {key: result[key] for key in ("best", "digest", "trials", "judged", "steps")}


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned") / "calm"
    return out, tune(out)


def test_the_job_file_trains_the_winner_who_is_judged_on_fresh_seeds(calm, tmp_path):
    out, first = shutil.copytree(calm[0], tmp_path / "tuned"), calm[1]
    assert [row["steps"] for row in first["trials"]][:2] == [80, 20]
    assert first["steps"] == sum(Run.open(out / row["run"]).steps() for row in first["trials"])
    assert rlsys.train(out / "best.toml", workers=0, out=tmp_path / "r").digest == first["digest"]

    (job := tmp_path / "job.toml").write_text(tomli_w.dumps(JOB))
    words = [word for item in SEARCH.items() for word in ("--search", "=".join(item))]
    words += ["--trials", 4, "--seeds", 2, "--workers", 0]
    found = printed("tune", job, *words, "--out", out, "--resume")
    assert (found["trials"], found["digest"]) == (first["trials"], first["digest"])
    assert type(found["best"]["rollout.episodes"]) is int
    for side, keys in {"best": found["best"], "job": {}}.items():
        run = rlsys.train(JOB, keys | {"seed": 2}, workers=0, out=tmp_path / side).run
        assert found["judged"][side]["scores"][1] == Run.open(run).metrics()[-1]["return"]
    best, own = (found["judged"][side]["mean"] for side in ("best", "job"))
    assert found["interval"][0] < found["difference"] == best - own < found["interval"][1]
    rlsys.make_report(out, out=tmp_path / "report.html")
    assert found["verdict"][:20] in (tmp_path / "report.html").read_text()


class Killed(BaseException):
    pass


def test_a_search_that_is_killed_all_along_its_way_has_the_same_result(calm, tmp_path, monkeypatch):
    """After the kill, nothing more reaches the disk. Each life lasts three writes more."""
    left, kills, write = [0], 0, Folder.write

    def dying(*arguments, **options):
        left[0] -= 1
        if left[0] < 0:
            raise Killed
        write(*arguments, **options)

    monkeypatch.setattr(Folder, "write", dying)
    while True:
        left[0] = 3 * kills
        try:
            result = tune(tmp_path / "stormy")
            break
        except Killed:
            kills += 1
    assert kills > 8
    assert outcome(result) == outcome(calm[1])


def test_only_a_failure_of_the_job_itself_counts(calm, tmp_path, monkeypatch):
    control, out = Control(tmp_path / "control"), tmp_path / "tuned"
    keys = {"env.options.control": str(control.folder), "runtime.max_attempts": 2}
    control.plant(1, "raise")
    monkeypatch.setattr(FileLock, "acquire", _impatient(FileLock.acquire))
    with pytest.raises(KeyboardInterrupt):
        tune(out, keys, on_progress=lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
    held = Ledger(Folder(out / "runs" / "trial-0001"))  # As by the worker of a killed driver.
    with pytest.raises(rlsys.RunError, match=r"Another driver .* --resume"):
        tune(out, keys)
    held.release()
    assert outcome(tune(out, keys)) == outcome(calm[1])

    control.plant(0, "raise", once=False)
    with pytest.raises(rlsys.RunError, match=r"(?s)Every trial failed.*the toy broke"):
        tune(tmp_path / "broken", keys, trials=1)
    assert [run["state"] for run in rlsys.status(tmp_path / "broken")["runs"]] == ["failed"]
    control.plant(0, None)
    assert tune(tmp_path / "broken", keys, trials=1)["failed"] == 0


def _impatient(acquire):
    return lambda lock, timeout: acquire(lock, timeout=0)


def test_a_logged_cost_can_be_minimised(tmp_path):
    keys = {"env": {"id": "kinds.tolls:Toll-v0", "log_info": ["cost"]}, "steps": 8}
    how = {"search": {"env.options.toll": [3, 1, 2]}, "trials": 3, "minimize": True}
    found = tune(tmp_path / "t", keys, metric="evaluation_info_cost", **how)
    assert (found["best"], found["trials"][0]["scores"]) == ({"env.options.toll": 1}, [2] * 4)


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ({}, {"trials": 5, "minimize": True}, "change with --trials, --minimize"),
        ({}, {"search": {"rollout.episodes": [1, 2]}}, "change with --search"),
        ({"steps": 160}, {}, r"steps \(from 80 to 160\)"),
        ({}, {"search": {"algorithm.discount": "uniform(0,2)"}}, "discount cannot be 2"),
        ({}, {"search": {"algorithm.learning_rat": [1]}}, "Did you mean"),
        ({}, {"search": {}}, "Name from 1"),
        ({}, {"metric": "retrun"}, "Did you mean 'return'"),
        ({}, {"trials": 0}, "--trials cannot be 0"),
    ],
)
def test_bad_input_and_another_search_are_refused_before_any_work(calm, keys, options, message):
    before = sorted(calm[0].rglob("*"))
    with pytest.raises(rlsys.InputError, match=message):
        tune(calm[0], keys, **options)
    assert sorted(calm[0].rglob("*")) == before


def test_a_newer_format_is_refused(calm, tmp_path):
    out = shutil.copytree(calm[0], tmp_path / "tuned")
    assert json.loads((out / "result.json").read_text())["version"] == 1
    manifest = latest(Folder(out))
    manifest.content["search"]["version"] += 1
    max(out.glob("_manifests/*")).write_bytes(manifest.to_bytes())
    with pytest.raises(rlsys.InputError, match="newer rlsys"):
        tune(out)

import os
import shutil
from pathlib import Path

import pytest

from rlsys import InputError
from rlsys.job import data_files
from rlsys.job.data_files import DataFiles
from rlsys.job.load import build_job


def begin(content, tables, play=lambda: None, folder="project"):
    """Do what a command does before its work."""
    job = build_job({"env": {"id": "CartPole-v1"}}, Path(folder).absolute(), tables)
    with DataFiles(job) as data:
        play()
    return data, data.compare(content, "runs/a")


def append(name):
    with Path(name).open("a") as file:
        file.write("more")


@pytest.mark.parametrize(
    ("tables", "named"),
    [
        ({"env.options.table": "maps/a.csv"}, "maps/a.csv"),
        ({"env.options.table": "project/maps/a.csv"}, "project/maps/a.csv"),
        ({"env.options.levels": [{"files": ["./maps"]}]}, "maps/a.csv"),
        ({"env.wrappers": [{"id": "some:Wrapper", "table": "maps/a.csv"}]}, "maps/a.csv"),
        ({"algorithm.dataset": "maps"}, "maps/a.csv"),
        ({"runtime.files": ["maps"]}, "maps/a.csv"),
    ],
)
def test_an_edit_is_refused_by_name_wherever_the_job_names_the_file(project, tables, named):
    project({"maps/a.csv": "1,2", "maps/b.csv": "3"})
    begin(content := {}, tables)
    project({"maps/a.csv": "1,2", "maps/.swap": ""})
    assert not begin(content, tables)[1]
    project({"maps/a.csv": "1,23"})
    with pytest.raises(InputError, match=f"runs/a: the data in {named} has changed"):
        begin(dict(content, data=dict(content["data"])), tables)
    assert begin(content, {**tables, "runtime.accept_changed_code": True})[1]
    assert not begin(content, tables)[1]


def test_a_folder_may_move_but_not_gain_or_lose_a_file(project):
    tables = {"env.options.maps": "maps/"}
    folder = project({"maps/a": "1", "maps/b": "2", "maps/make.py": "X = 1"})
    (folder / "maps/circle").symlink_to(".")
    os.mkfifo(folder / "maps/pipe")
    begin(content := {}, tables)
    shutil.move(folder, "moved")
    project({"maps/make.py": "X = 1  # One.", "maps/run/_manifests/1.json": ""}, "moved")
    begin(content, tables, folder="moved")
    Path("moved/maps/b").rename("moved/maps/c")
    with pytest.raises(InputError, match="the data in maps/b, maps/c has"):
        begin(content, tables, folder="moved")


def test_a_word_names_a_folder_only_if_that_is_read_even_in_a_child(project):
    def play():
        if not (child := os.fork()):
            os.listdir("project/levels")  # noqa: PTH208
            os._exit(0)
        os.waitpid(child, 0)

    project({"train/notes": "", "levels/1": ""})
    odd = ["", "/", "x" * 5000, "a\0b", "~nobody-at-all/x", ".*"]
    tables = {"env.options": {"mode": "train", "levels": "levels", "odd": odd}}
    begin(content := {}, tables, play)
    project({"train/notes": "new", "levels/2": ""})
    with pytest.raises(InputError, match="the data in levels/2 has"):
        begin(content, tables, play)


@pytest.mark.parametrize("name", [".", "project/work/", "project/work/*.csv"])
def test_of_a_folder_that_has_other_uses_only_what_is_read_counts(project, name):
    def play():
        Path("project/work/a.csv").read_text()
        append("project/work/log")

    project({"work/a.csv": "1"})
    begin(content := {}, tables := {"env.options.folder": name}, play)
    project({"work/notes": "", "job.toml": ""})
    begin(content, tables, play)
    project({"work/a.csv": "12"})
    with pytest.raises(InputError, match=r"a\.csv has changed"):
        begin(content, tables, play)


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("name", ["project/out/log", "project/out"])
def test_what_the_environment_writes_never_counts(project, exists, late, name):
    def write():
        project({f"out/video{len(str(content))}": ""})
        append("project/out/log")

    project({"out/log" if exists else "other": ""})
    content = {}
    for _ in range(3):
        data, changed = begin(content, {"env.options.log": name}, *[write] * (not late))
        write()
        assert not changed and not data.review(content)
        write()


def test_an_input_that_is_edited_during_the_work_is_told_and_refused(project):
    read = (project({"a.csv": "1"}) / "a.csv").read_text
    data, _ = begin(content := {}, tables := {"env.options.table": "a.csv"}, read)
    project({"a.csv": "12"})
    assert data.review(content) == ["a.csv was changed during the run"]
    with pytest.raises(InputError, match=r"a\.csv has changed"):
        begin(content, tables, read)


def test_no_file_of_secrets_is_hashed(project, monkeypatch):
    monkeypatch.setenv("WHERE", str(project({"key": "hunter2"}) / "key"))
    options = {"password_file": "key", "login": {"from_env": "WHERE"}}
    begin(content := {}, {"env.options": options})
    assert content == {"data": {}}


def test_a_huge_file_is_sampled_and_a_huge_folder_is_cut_with_a_warning(
    project, monkeypatch, caplog
):
    monkeypatch.setattr(data_files, "MAX_ENTRIES", 3)
    folder = project(dict.fromkeys(["all/a", "all/b", "all/c"], ""))
    os.truncate(folder / "all/a", 2**38)
    begin(content := {}, tables := {"env.options.data": "all/"})
    assert list(content["data"]["all/"]["files"]) == ["a", "b"]
    assert "only up to" in caplog.text
    with (folder / "all/a").open("r+b") as file:
        file.write(b"x")
    with pytest.raises(InputError, match="all/a has changed"):
        begin(content, tables)

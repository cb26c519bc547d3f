"""Whatever a folder holds, rlsys removes or changes only what it wrote."""

import contextlib
import json
import shutil
import uuid
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rlsys
from rlsys.commands.launch import result_folder
from rlsys.commands.verify import verify
from rlsys.core.files import temporary_name
from rlsys.report.destination import MARK, check_destination, save
from rlsys.store.folder import Folder, entry_of
from rlsys.store.manifest import latest
from rlsys.store.results import write_result

pytestmark = pytest.mark.usefixtures("no_fsync")

NAMES = [
    "notes.txt",
    ".mine.tmp",
    f".{'0' * 32}.tmp",
    ".writable",
    "job.toml",
    "job-{tag}.toml",
    "result.json",
    "results.parquet",
    "part-000000.parquet",
    "part-000001.parquet",
    "checkpoints/mine.safetensors",
    "checkpoints/00000099-{tag}.policy.safetensors",
    "checkpoints/old/notes.txt",
    "metrics/00000099-00000099-{tag}.jsonl",
    "logs/{tag}-00000099.json",
    "tensorboard/events.out.tfevents.1.host",
    "runs/mine/job.toml",
    "_manifests/0-notes.json",
    "_manifests/000000abcd-00000001.json",
    "_manifests/999999ffff-00000001.json",
    "_drivers/000000abcd",
    "_drivers/zzz",
    "_drivers/.lock",
]
FOLDERS = ["checkpoints", "metrics", "logs", "tensorboard", "_manifests", "_drivers", "runs"]
WAYS = ["file", "link to a file", "link to a folder", "link to nothing"]


def act(command, job, out, again):
    options = {"workers": 0, "resume": True}
    if command == "train":
        rlsys.train(job, {"steps": 140 if again else 60}, out=out, **options)
    elif command == "collect":
        rlsys.collect("random", job, episodes=4, out=out, **options)
    elif command == "sweep":
        rlsys.sweep(job, {"steps": 20}, out=out, grid={}, seeds=1 + again, **options)
    else:
        write_result(result_folder(str(out)), {"kind": "bench"})


def look(path):
    return path.readlink() if path.is_symlink() else path.read_bytes()


def plant(path, way, outside):
    """Put something of the user's at `path`, in place of any file of ours. Return its paths."""
    target = outside / uuid.uuid4().hex
    path.parent.mkdir(parents=True, exist_ok=True)
    ours = path.read_bytes() if path.is_file() else b"mine"
    path.unlink(missing_ok=True)
    if way == "file":
        path.write_text("mine")
        return [path]
    path.symlink_to(target)
    if way == "link to nothing":
        return [path]
    if way == "link to a folder":
        target = target / "notes.txt"
        target.parent.mkdir()
    target.write_bytes(ours)
    return [path, target]


@settings(max_examples=40)
@given(
    command=st.sampled_from(["train", "train", "collect", "sweep", "result"]),
    begun=st.sampled_from([True, True, False]),
    things=st.dictionaries(
        st.sampled_from(NAMES) | st.integers(0, 40), st.sampled_from(WAYS), max_size=6
    ),
    linked=st.sets(st.sampled_from(FOLDERS), max_size=2),
)
@example("train", True, dict.fromkeys(NAMES[:-1], "file"), set())
@example("train", True, {}, set(FOLDERS))
@example("collect", True, dict.fromkeys(NAMES[:4], "file"), set())
@example("sweep", True, {"results.parquet": "file"}, set())
@example("result", False, {".writable": "file", "result.json": "link to nothing"}, set())
def check_nothing_of_the_users_is_touched(job, base, command, begun, things, linked):
    outside = base / uuid.uuid4().hex
    out, first = outside / "out", base / command
    if not first.exists():
        act(command, job, first, False)
    shutil.copytree(first, out) if begun else out.mkdir(parents=True)
    tag = next((path.name for path in first.glob("_drivers/" + "?" * 10)), "000001abcd")
    ours = sorted(path.relative_to(first) for path in first.rglob("*") if path.is_file())
    theirs = []
    for name in linked:
        # The folder of another copy of the run, say, all of whose files must stay.
        (out / name).mkdir(exist_ok=True)
        (out / name).rename(outside / name)
        (out / name).symlink_to(outside / name)
        if name != "runs":
            files = (outside / name).glob("[!.]*")
            theirs += [out / name, *filter(Path.is_file, files)]
    places = {
        out / (ours[name % len(ours)] if isinstance(name, int) else name.format(tag=tag)): way
        for name, way in things.items()
    }
    for path, way in places.items():
        theirs += plant(path, way, outside)
    before = {path: look(path) for path in theirs}

    with contextlib.suppress(rlsys.InputError, rlsys.RunError):
        act(command, job, out, True)
    # What stands in the place of a dataset's part is moved aside, so that the part can be mended.
    aside = {out / path.name[1:].rpartition(".")[0]: path for path in out.glob("_part-*")}
    assert {path: look(aside.get(path, path)) for path in before} == before


def test_no_command_removes_or_changes_what_rlsys_did_not_write(tiny_job, tmp_path):
    check_nothing_of_the_users_is_touched(tiny_job, tmp_path)


@pytest.mark.parametrize("command", ["train", "collect"])
def test_a_folder_that_lost_its_manifests_is_refused_and_kept(command, tiny_job, tmp_path):
    out = tmp_path / "out"
    act(command, tiny_job, out, False)
    shutil.rmtree(out / "_manifests")
    before = sorted(out.rglob("*"))
    with pytest.raises(rlsys.InputError, match="lost its _manifests"):
        act(command, tiny_job, out, False)
    assert sorted(out.rglob("*")) == before


def test_a_manifest_that_lists_a_file_outside_is_not_believed(tiny_job, tmp_path):
    out = tmp_path / "out"
    act("train", tiny_job, out, False)
    (tmp_path / "x").write_bytes(b"mine")
    manifest = latest(Folder(out))
    manifest.files["checkpoints/../../x"] = entry_of(b"mine")
    max(out.glob("_manifests/*")).write_bytes(manifest.to_bytes())
    act("train", tiny_job, out, True)
    assert (tmp_path / "x").read_bytes() == b"mine"


class Killed(BaseException):
    pass


@pytest.mark.parametrize("after", [2, 4, 6, 10, 12, 25])
def test_what_a_killed_driver_left_is_cleared(after, tiny_job, tmp_path, monkeypatch):
    out, left = tmp_path / "out", [after]

    def dying(real):
        def call(*arguments, **options):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return real(*arguments, **options)

        return call

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Folder, "write", dying(Folder.write))
        patch.setattr(Folder, "delete", dying(Folder.delete))
        act("train", tiny_job, out, True)
    (out / temporary_name()).write_text("half")
    act("train", tiny_job, out, True)
    found = {name for name in Folder(out).names(recursive=True) if not name.startswith("_")}
    assert found == latest(Folder(out)).files.keys()
    rows = [json.loads(path.read_text()) for path in sorted(out.glob("metrics/*"))]
    assert [row["iteration"] for row in rows] == list(range(1, 8))


def test_a_part_that_no_manifest_lists_yet_is_known_by_its_footer(unlist_parts, tiny_job, tmp_path):
    for name in ("a", "b"):
        act("collect", tiny_job, tmp_path / name, False)
        unlist_parts(tmp_path / name)
    shutil.copy(tmp_path / "a" / "part-000000.parquet", tmp_path / "b")
    act("collect", tiny_job, tmp_path / "a", True)
    assert verify(tmp_path / "a")["ok"]
    with pytest.raises(rlsys.InputError, match=r"part-000000\.parquet .* not replaced"):
        act("collect", tiny_job, tmp_path / "b", True)


def test_only_an_unedited_report_is_replaced(tmp_path):
    page, link, text = tmp_path / "a.html", tmp_path / "b.html", tmp_path / "c.html"
    for body in (b"first", b"second"):
        save(check_destination(page, [".html"]), b"<html>%s</html>\n<!-- %s -->" % (body, MARK))
    link.symlink_to(page)
    text.write_bytes(b"My notes on runs " + MARK)
    with pytest.raises(rlsys.InputError, match="not replaced"):
        check_destination(link, [".html"])
    page.write_bytes(page.read_bytes().replace(b"second", b"edited"))
    for path in (page, text):
        with pytest.raises(rlsys.InputError, match="not replaced"):
            check_destination(path, [".html"])

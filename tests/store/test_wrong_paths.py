"""A path that exists is never said to be missing."""

import shutil

import pytest
from commands import ROOT

import rlsys

USES = {
    "evaluate": lambda path: rlsys.evaluate(path, "cartpole"),
    "verify": rlsys.verify,
    "load": rlsys.load_policy,
    "report": lambda path: rlsys.make_report(path, out=path.with_name("report.html")),
    "logs": lambda path: rlsys.diagnose("random", "cartpole", expert_logs=path),
}


@pytest.mark.parametrize("use", USES)
def test_a_path_of_the_wrong_kind_is_named_for_what_it_is(use, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("a")
    (tmp_path / "link").symlink_to("moved")
    for name, said in [
        ("notes/a.txt", "is a file"),
        ("notes", "is a folder, .* holds a.txt"),
        ("link", "is a link to moved"),
    ]:
        with pytest.raises(rlsys.InputError, match=f"{said}.* Give "):
            USES[use](tmp_path / name)
    with pytest.raises(rlsys.InputError, match="There is no"):
        USES[use](tmp_path / "absent")


def test_a_part_of_a_run_or_a_folder_of_runs_points_to_the_run(tmp_path):
    run = shutil.copytree(ROOT / "tests" / "samples" / "run-v1", tmp_path / "runs" / "a")
    for path in (next((run / "checkpoints").iterdir()), run / "job.toml", run.parent):
        with pytest.raises(rlsys.InputError, match=f"Did you mean {run}\\?"):
            rlsys.load_policy(path)
    with pytest.raises(rlsys.InputError, match="is a file, and a sweep needs a folder"):
        rlsys.sweep("cartpole", out=run / "job.toml")

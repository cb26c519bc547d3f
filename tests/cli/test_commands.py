import json
import os
import pty
import subprocess
import sys

import pytest
import typer
from commands import run, run_json

from rlsys.cli import app


def leaves(command, path=()):
    if not hasattr(command, "commands"):
        yield " ".join(path), command
    for name, child in getattr(command, "commands", {}).items():
        yield from leaves(child, (*path, name))


def test_every_commands_help_has_an_example():
    commands = dict(leaves(typer.main.get_command(app)))
    assert len(commands) >= 15
    assert [name for name, command in commands.items() if f"rlsys {name}" not in command.help] == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train absent.toml", "no job file"),
        ("train cartpole --set rollout.episods=3", "Did you mean 'rollout.episodes'"),
        ("train cartpole --set steps=many", "steps cannot be 'many'"),
        ("train cartpole --set steps", "KEY=VALUE"),
        ("train montezuma --set env.options.task=99", "99"),
        ("train cartpole --workers -1", "--workers cannot be -1"),
        ("train cartpole --init-from absent", "no run at absent"),
        ("train cartpole --out ftp://host/run", "Cannot open"),
        ("evaluate random", "--job"),
        ("evaluate lrq --job helicopter", "no policy lrq"),
        ("evaluate toys:towards_zero --job helicopter", "spaces don't match"),
        ("evaluate lqr --job helicopter --scenarios 0", "--scenarios cannot be 0"),
        ("verify .", "no run or dataset"),
    ],
)
def test_bad_input_exits_2_with_the_cause_before_ray_starts(words, message, tmp_path):
    env = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    out, err = run(*words.split(), "--json", status=2, cwd=tmp_path, env=env)
    assert message in err
    assert "Traceback" not in err
    assert "| ray\n" not in err
    assert (out, list(tmp_path.iterdir())) == ("", [])


def test_json_is_all_that_standard_output_holds(job_file, tmp_path):
    out, err = run(
        "train", job_file(chatty=True), "--out", tmp_path / "run", "--workers", 0, "--json"
    )
    assert json.loads(out).keys() >= {
        "run",
        "iterations",
        "steps",
        "episodes",
        "successes",
        "digest",
    }
    assert "A line on standard output." in err
    assert "\x1b" not in err


def test_progress_is_a_bar_on_a_terminal(job_file, tmp_path):
    screen, terminal = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "rlsys",
        "train",
        job_file(),
        "--out",
        tmp_path / "run",
        "--workers",
        "0",
    ]
    subprocess.run(
        command, stderr=terminal, check=True, env={**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    )
    shown = os.read(screen, 65536).decode()
    assert "━" in shown
    assert "1,200 of 1,200 steps" in shown


def test_jobs_are_listed_and_completed():
    assert "bench-montezuma" in run_json("jobs")["jobs"]
    env = {
        **os.environ,
        "_RLSYS_COMPLETE": "complete_bash",
        "COMP_WORDS": "rlsys train cart",
        "COMP_CWORD": "2",
    }
    assert run(env=env)[0].split() == ["cartpole"]

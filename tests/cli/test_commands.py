import inspect
import json
import os
import pkgutil
import pty
import re
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import typer
from commands import ROOT, run
from in_process import printed

import rlsys
from rlsys.cli import app


def leaves(command, path=()):
    if not hasattr(command, "commands"):
        yield " ".join(path), command
    for name, child in getattr(command, "commands", {}).items():
        yield from leaves(child, (*path, name))


COMMANDS = dict(leaves(typer.main.get_command(app)))


def test_every_commands_help_has_an_example():
    assert len(COMMANDS) >= 15
    assert [name for name, command in COMMANDS.items() if f"rlsys {name}" not in command.help] == []


# Options that a function has under another name, or has no use for.
RENAMED = {"settings": "overrides", "words": "command", "no_wait": "wait", "more_real": "real"}
PRINTING = {"as_json"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_a_documented_function_with_all_its_options(name):
    page = (ROOT / "docs" / "python.md").read_text()
    ((called, listed),) = re.findall(rf"^\| `rlsys {name}` \| `(\w+)\((.*?)\)`", page, re.MULTILINE)
    function = getattr(rlsys, called)
    parameters = inspect.signature(function).parameters
    assert function.__doc__
    assert re.findall(r"\w+", listed) == list(parameters)
    options = {RENAMED.get(option.name, option.name) for option in COMMANDS[name].params}
    assert options - PRINTING <= parameters.keys()


def test_every_public_name_loads_and_is_no_subpackages():
    assert all(callable(getattr(rlsys, name)) for name in rlsys.__all__)
    assert not {module.name for module in pkgutil.iter_modules(rlsys.__path__)} & {*rlsys.__all__}


def test_functions_return_what_json_prints(tmp_path):
    def plain(result):
        return json.loads(json.dumps(result))

    assert rlsys.jobs() == printed("jobs")
    assert rlsys.plan("make coffee") == printed("plan", "make coffee")
    assert plain(rlsys.jobs("tiger", {"seed": 3})) == printed("jobs", "tiger", "--set", "seed=3")
    short, out = {"evaluation.horizon": 5}, tmp_path / "compared"
    compared = rlsys.compare("lqr", "stock", "helicopter", short, scenarios=2, out=out, workers=0)
    words = "--job", "helicopter", "--set", "evaluation.horizon=5", "--scenarios", 2, "--workers", 0
    assert plain(compared) == printed("compare", "lqr", "stock", *words)
    assert plain(compared) == json.loads((out / "result.json").read_text())


def test_a_programs_own_draws_between_episodes_are_not_taken_back():
    np.random.seed(0)  # noqa: NPY002
    drawn = [
        np.random.random()  # noqa: NPY002
        for _ in range(2)
        for _ in rlsys.rollouts("random", "cartpole", episodes=2, workers=0)
    ]
    assert drawn == np.random.RandomState(0).random(4).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rlsys.benchmark("cartpole", repeats=0), "--repeats cannot be 0"),
        (lambda: rlsys.benchmark(seconds=float("nan")), "--seconds cannot be nan"),
        (lambda: rlsys.start_cluster(nodes=17).__enter__(), "Give from 1 to 16"),
        (lambda: rlsys.diagnose("lqr", expert="stock", aggregate="max"), "Give sum or mean"),
        (lambda: rlsys.sweep("cartpole", grid={"steps": 5}, out="s"), "Cannot sweep steps"),
        (lambda: rlsys.benchmark_reward(tasks=[4, 16], out="b"), "no task '16'"),
        (lambda: rlsys.start_planner("none://", queue=0), "--queue cannot be 0"),
        (lambda: rlsys.fit_reward(seed=-1), "--seed cannot be -1"),
        (lambda: rlsys.score_reward("go left", moves=["LEFT", "LFET"]), "Did you mean 'LEFT'"),
        (lambda: rlsys.submit("train cartpole --ot x", address="none://"), "No such option"),
        (lambda: rlsys.submit([], address="none://"), "no command"),
    ],
)
def test_functions_check_what_the_parser_would(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rlsys.InputError, match=message):
        call()


BAD_INPUT = {
    "train absent.toml": "no job file",
    "train cartpole --set rollout.episods=3": "Did you mean 'rollout.episodes'",
    "train cartpole --set steps=many": "steps cannot be 'many'",
    "train cartpole --set steps": "KEY=VALUE",
    "train montezuma --set env.options.task=99": "99",
    "train cartpole --workers -1": "--workers cannot be -1",
    "train cartpole --init-from absent": "no run at absent",
    "train cartpole --out ftp://host/run": "Cannot open",
    "evaluate random": "--job",
    "evaluate lrq --job helicopter": "no policy lrq",
    "evaluate toys:towards_zero --job helicopter": "spaces don't match",
    "evaluate lqr --job helicopter --scenarios 0": "--scenarios cannot be 0",
    "verify .": "no run or dataset",
}
# Each command line runs in a fork, so that they share the imports that all of them need.
FORKING = """
import os, sys
import rlsys.cli, rlsys.commands.evaluate, rlsys.commands.train
for number, words in enumerate(sys.argv[1:]):
    os.mkdir(str(number))
    if not os.fork():
        for stream in (1, 2):
            os.dup2(os.open(f"{number}.{stream}", os.O_WRONLY | os.O_CREAT), stream)
        os.chdir(str(number))
        sys.argv[1:] = [*words.split(), "--json"]
        rlsys.cli.main()
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
assert "ray" not in sys.modules
"""


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    """Each bad command line's status, working folder, standard output and standard error."""
    root, env = tmp_path_factory.mktemp("bad"), {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    command = [sys.executable, "-c", FORKING, *BAD_INPUT]
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, check=True)
    return {
        words: (int(status), root / str(n), *((root / f"{n}.{s}").read_text() for s in (1, 2)))
        for n, (words, status) in enumerate(zip(BAD_INPUT, done.stdout.split(), strict=True))
    }


@pytest.mark.parametrize(("words", "message"), BAD_INPUT.items())
def test_bad_input_exits_2_with_the_cause_before_ray_starts(words, message, refusals):
    status, folder, out, err = refusals[words]
    assert status == 2
    assert message in err
    assert "Traceback" not in err
    assert "| ray\n" not in err
    assert (out, list(folder.iterdir())) == ("", [])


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
    words = "train", job_file(), "--out", tmp_path / "run", "--workers", "0"
    env, data = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}, b""
    with subprocess.Popen(
        [sys.executable, "-m", "rlsys", *words], stderr=terminal, env=env
    ) as done:
        os.close(terminal)
        with suppress(OSError):  # Which is how Linux tells of the end.
            while more := os.read(screen, 65536):
                data += more
    shown = data.decode()
    assert done.returncode == 0
    assert "━" in shown
    assert "1,200 of 1,200 steps" in shown


def test_jobs_are_listed_and_completed():
    assert "bench-montezuma" in printed("jobs")["jobs"]
    env = {
        **os.environ,
        "_RLSYS_COMPLETE": "complete_bash",
        "COMP_WORDS": "rlsys train cart",
        "COMP_CWORD": "2",
    }
    assert run(env=env)[0].split() == ["cartpole"]

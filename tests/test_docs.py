"""The manual's commands parse, and those of the README and the tutorials also run."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib

import pytest
import typer
from commands import ROOT, finish, run, run_json, start

import rlsys
from rlsys.cli import app
from rlsys.commands.jobs import reference

PAGES = [ROOT / "README.md", ROOT / "cluster" / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "(?:sh|bash)")).replace("\\\n", " ").splitlines()
    words = [shlex.split(line.partition(" > ")[0], comments=True) for line in lines]
    return [line[1:] for line in words if line[:1] == ["rlsys"]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for words in commands(page):
        found = typer.main.get_command(app)
        while hasattr(found, "commands"):
            found = found.commands[words.pop(0)]
        found.make_context("rlsys", words)
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_job_reference_is_current():
    assert (ROOT / "docs" / "jobs.md").read_text() == reference(), "Run `make reference`."


def test_the_architecture_lists_the_folders_in_the_enforced_order():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    rows = re.findall(r"^\| (`\w+/`.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    layers = [" | ".join(re.findall(r"\w+", row)) for row in rows]
    assert layers == [layer.replace(":", "|") for layer in contracts["contracts"][0]["layers"]]


def test_the_algorithm_on_its_page_learns(tmp_path):
    (tmp_path / "plain_gradient.py").write_text(blocks("docs/your-algorithm.md", "python")[0])
    job, returns = tmp_path / "job.toml", []
    job.write_text(
        'env.id = "CartPole-v1"\nalgorithm.name = "plain_gradient:Plain"\nsteps = 10_000'
    )
    options = {"workers": 0, "out": tmp_path / "run"}
    rlsys.train(job, **options, on_iteration=lambda _, row: returns.append(row["return"]))
    assert returns[-1] > 1.5 * returns[0]


def test_the_readmes_commands_run(tmp_path):
    (tmp_path / "job.toml").write_text(blocks("README.md", "toml")[0])
    digests, steps = [], iter([6000, 2000, 6000])
    for words in commands("README.md"):
        extra = ["--scenarios", 2] if words[0] == "evaluate" else []
        extra += ["--set", f"steps={next(steps)}"] if words[0] == "train" else []
        extra += ["--workers", 0] if words[0] in ("train", "evaluate") else []
        result = run_json(*words, *extra, cwd=tmp_path)
        assert result
        digests += [result["digest"]] if words[0] == "train" else []
    assert digests[0] == digests[2] != digests[1]


def test_the_demo_names_a_report_with_replays(tmp_path):
    out, _ = run("demo", "--set", "steps=500", "--workers", 1, cwd=tmp_path)
    assert "stock controller" in out
    assert (tmp_path / out.split()[-1]).read_text().count("data:image/gif") == 3


def test_the_tutorial_needs_no_other_code(tmp_path):
    page = "docs/your-environment.md"
    (tmp_path / "steer.py").write_text(blocks(page, "python")[0])
    (tmp_path / "steer.toml").write_text(blocks(page, "toml")[0])
    server = start("cluster", "--json")
    try:
        cluster, results = json.loads(server.stdout.readline()), {}
        env = {**os.environ, "RAY_AUTH_TOKEN_PATH": cluster["token_path"]}
        for words in commands(page):
            words = [word.replace("$PWD", str(tmp_path)) for word in words]
            words = [word.replace("http://127.0.0.1:8265", cluster["jobs_url"]) for word in words]
            extra = ["--workers", 0] if words[0] in ("train", "evaluate", "collect") else []
            results[words[0]] = run_json(*words, *extra, cwd=tmp_path, env=env)
    finally:
        server.send_signal(signal.SIGINT)
        finish(server)
    assert results["train"]["steps"] >= 40_000
    assert results["evaluate"]["success_rate"] > 0.9
    assert results["collect"]["steps"] == 4000
    assert results["submit"]["steps"] >= 20_000
    assert "steer-1" in (tmp_path / "steer.html").read_text()


def test_the_python_example_runs(tmp_path):
    (program,) = blocks("docs/python.md", "python")
    out = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert float(out.split()[1]) > 20

"""Do the planner's plans do what was asked? Scores a file of tasks with the steps that each needs.

Example: python -m rlsys.bench.understanding benchmarks/planner/house.jsonl
"""

import json
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import typer

from rlsys.core.files import write_atomically
from rlsys.planning.domains import load_domain
from rlsys.planning.planner import Planner
from rlsys.planning.request import Models, Request


def verdict(case: dict[str, Any], steps: Sequence[str]) -> str:
    """Return "right", "declined" or "wrong". benchmarks/planner/README.md describes a case."""
    if not steps:
        return "declined" if case["possible"] else "right"
    if not case["possible"] or any(_matches(step, case["forbidden"]) for step in steps):
        return "wrong"
    return "right" if any(_follows(way, list(steps)) for way in case["ways"]) else "wrong"


def _follows(way: dict[str, Any], steps: list[str]) -> bool:
    def has(chain: list[str]) -> bool:
        remaining = iter(steps)
        return all(step in remaining for step in chain)

    def since(step: str) -> list[str]:
        return steps[len(steps) - steps[::-1].index(step) :]

    extra = Counter(steps) - Counter(way["needs"])
    return (
        all(map(has, [*([step] for step in way["needs"]), *way["order"]]))
        and not any(_matches(later, [b]) for a, b in way["not_after"] for later in since(a))
        and all(_matches(step, way["allowed"]) for step in extra)
    )


def _matches(step: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(step, pattern) for pattern in patterns)


def main(
    tasks: Path,
    files: Annotated[
        Path | None,
        typer.Option(help="A folder of actions.txt, examples.txt, domain.pddl and problem.pddl."),
    ] = None,
    pddl: Annotated[bool, typer.Option(help="Let the planner see the PDDL that judges.")] = True,
    model: str | None = None,
    out: Annotated[Path | None, typer.Option(help="A file for every answer, as JSON.")] = None,
) -> None:
    truth = domain = load_domain()
    if files is not None:
        lists = files / "actions.txt", files / "examples.txt"
        truth = load_domain(files / "domain.pddl", *lists, files / "problem.pddl")
        domain = truth if pddl else load_domain("none", *lists)
    planner, rows = Planner(Models.choose(model)), []
    for case in map(json.loads, tasks.read_text("utf-8").splitlines()):
        began = time.process_time()
        answer = planner.plan(Request(case["task"], domain))
        cpu_s, runs = time.process_time() - began, truth.run(answer.steps, truth.world.start)
        result = verdict(case, answer.steps) if runs is not None else "wrong"
        rows.append({"kind": case["kind"], "verdict": result, "cpu_s": cpu_s, **answer._asdict()})
    for kind in (*dict.fromkeys(row["kind"] for row in rows), "all"):
        counts = Counter(row["verdict"] for row in rows if kind in (row["kind"], "all"))
        print(f"{kind}:", ", ".join(f"{counts[v]} {v}" for v in ("right", "declined", "wrong")))
    ordered = sorted(row["cpu_s"] for row in rows)
    print(
        f"CPU seconds: median {statistics.median(ordered):.2f}, nine in ten under "
        f"{ordered[len(rows) * 9 // 10]:.2f}, most {ordered[-1]:.1f} (with loading)"
    )
    if out is not None:
        write_atomically(out, json.dumps(rows, indent=1).encode())


if __name__ == "__main__":
    typer.run(main)

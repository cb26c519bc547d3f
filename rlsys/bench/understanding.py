"""Do the planner's plans do what was asked? Scores a file of tasks with the steps that each needs.

Example: python -m rlsys.bench.understanding benchmarks/planner/house.jsonl
"""

import json
import re
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any
from typing import Literal as Choice

import typer

from rlsys.core.files import write_atomically
from rlsys.pddl.search import states_along
from rlsys.pddl.syntax import Literal
from rlsys.planning.domain import Domain
from rlsys.planning.domains import load_domain
from rlsys.planning.pddl import PddlWorld
from rlsys.planning.planner import Planner
from rlsys.planning.request import Answer, Models, Request
from rlsys.planning.wording import plain


def verdict(case: dict[str, Any], steps: Sequence[str]) -> str:
    """Return "right", "declined" or "wrong". benchmarks/planner/README.md describes a case."""
    if not steps:
        return "declined" if case["possible"] and case.get("expect") != "either" else "right"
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


def fact_verdict(case: dict[str, Any], world: PddlWorld, states: Sequence[int] | None) -> str:
    """Judge a request with facts, by the first state and that after each step of its plan."""
    if states is not None and len(states) == 1:
        return "declined" if case["expect"] == "plan" else "right"
    if states is None or case["expect"] == "decline":
        return "wrong"

    def truth(text: str) -> list[bool]:
        fact = tuple(re.findall(r"[^\s()]+", text.removeprefix("(not ")))
        mask = world.mask([Literal(fact, not text.startswith("(not "))])
        return [mask is not None and not mask & ~state for state in states]

    pairs = [[truth(text) for text in pair] for pair in case.get("order", ())]
    is_right = (
        all(truth(text)[-1] for text in case.get("goal", ()))
        and all(all(truth(text)) for text in case.get("keep", ()))
        and all(any(p) and any(q) and p.index(True) < q.index(True) for p, q in pairs)
    )
    return "right" if is_right and case.get("goal") else "wrong"


def _states(truth: Domain, answer: Answer, is_listed: bool) -> list[Any] | None:
    """Carry a plan out in the true world. Return None if a step is not possible."""
    world, states = truth.world, [truth.world.start]
    if isinstance(world, PddlWorld) and not is_listed:
        operators = {str(operator): operator for operator in world.task.operators}
        return states_along(world.task, world.start, [operators[step] for step in answer.pddl])
    for step in answer.steps:
        if (state := world.after(states[-1], plain(step))) is None:
            return None
        states.append(state)
    return states


def score(planner: Planner, tasks: Path, files: Path | None, given: str) -> list[dict[str, Any]]:
    """Return each answer with its verdict and the CPU seconds that it took."""
    truth = domain = load_domain()
    if files is not None:
        rules, problem = files / "domain.pddl", files / "problem.pddl"
        actions, examples = (
            None if given == "pddl" else files / f"{name}.txt" for name in ("actions", "examples")
        )
        truth = load_domain(rules, actions, examples, problem=problem)
        domain = load_domain("none", actions, examples) if given == "lists" else truth
    rows = []
    for case in map(json.loads, tasks.read_text("utf-8").splitlines()):
        began = time.process_time()
        answer = planner.plan(Request(case["task"], domain))
        cpu_s, states = time.process_time() - began, _states(truth, answer, given != "pddl")
        if "possible" in case:
            result = "wrong" if states is None else verdict(case, answer.steps)
        else:
            assert isinstance(truth.world, PddlWorld)
            result = fact_verdict(case, truth.world, states)
        kind = case.get("kind") or case["expect"]
        rows.append({"kind": kind, "verdict": result, "cpu_s": cpu_s, **answer._asdict()})
    return rows


def main(
    tasks: Annotated[
        list[Path],
        typer.Argument(help="Files of tasks. One beside a domain.pddl is for that domain."),
    ],
    given: Annotated[
        Choice["pddl", "lists", "both"],
        typer.Option(help="What the planner sees: the PDDL, the actions and examples, or both."),
    ] = "pddl",
    model: str | None = None,
    out: Annotated[Path | None, typer.Option(help="A file for every answer, as JSON.")] = None,
) -> None:
    planner, rows = Planner(Models.choose(model)), []
    planner.load()
    for file in tasks:
        rows += score(
            planner, file, file.parent if file.with_name("domain.pddl").exists() else None, given
        )
    for kind in (*dict.fromkeys(row["kind"] for row in rows), "all"):
        counts = Counter(row["verdict"] for row in rows if kind in (row["kind"], "all"))
        print(f"{kind}:", ", ".join(f"{counts[v]} {v}" for v in ("right", "declined", "wrong")))
    for name, has_steps in (("A plan", True), ("A decline", False)):
        if times := sorted(row["cpu_s"] for row in rows if bool(row["steps"]) == has_steps):
            print(
                f"{name}: a median of {statistics.median(times):.2f} CPU s, at most {times[-1]:.1f}"
            )
    if out is not None:
        write_atomically(out, json.dumps(rows, indent=1).encode())


if __name__ == "__main__":
    typer.run(main)

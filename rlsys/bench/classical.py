"""Plan published PDDL problems, and have an independent validator judge the plans.

Example: python -m rlsys.bench.classical ipc/*/problem.pddl llm-p/tasks.jsonl
"""

import json
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import typer

from rlsys.planning.domains import load_domain
from rlsys.planning.planner import Planner
from rlsys.planning.request import OWN_GOAL, Request


def validity(domain: Path, problem: Path, steps: Sequence[str]) -> str:
    """Return unified-planning's verdict: "valid", "invalid", or "unread" for files it refuses."""
    from unified_planning.engines import SequentialPlanValidator
    from unified_planning.environment import get_environment
    from unified_planning.io import PDDLReader

    get_environment().error_used_name = False  # Real files give a type and a predicate one name.
    reader, validator = PDDLReader(), SequentialPlanValidator()
    validator.skip_checks = True
    with warnings.catch_warnings(action="ignore"):
        try:
            task = reader.parse_problem(str(domain), str(problem))
        except Exception:  # It raises its own errors, pyparsing's and Python's.
            return "unread"
        plan = reader.parse_plan_string(task, "\n".join(steps))
        return "valid" if validator.validate(task, plan).status.name == "VALID" else "invalid"


def _cases(files: Sequence[Path]) -> Iterator[tuple[str, Path, Path]]:
    for file in files:
        if file.suffix != ".jsonl":
            yield OWN_GOAL, file.with_name("domain.pddl"), file
            continue
        for case in map(json.loads, file.read_text("utf-8").splitlines()):
            yield case["text"], file.parent / case["domain"], file.parent / case["problem"]


def main(files: list[Path]) -> None:
    """Each file is a problem beside its domain.pddl, or lines with a text, a domain and a problem.

    A text is planned without its problem's goal, which then judges the plan.
    """
    planner = Planner()
    with tempfile.TemporaryDirectory() as folder:
        for task, domain, problem in _cases(files):
            text, given = problem.read_text("utf-8"), Path(folder, "problem.pddl")
            given.write_text(
                text if task == OWN_GOAL else text[: text.lower().index("(:goal")] + ")"
            )
            began = time.process_time()
            answer = planner.plan(Request(task, load_domain(domain, problem=given)))
            cpu_s = time.process_time() - began
            verdict = validity(domain, problem, answer.pddl) if answer.steps else answer.reason
            size = f"{len(answer.steps)} steps{', optimal' * bool(answer.optimal)}"
            print(f"{problem.parent.name}/{problem.name}: {verdict}, {size}, {cpu_s:.1f} CPU s")


if __name__ == "__main__":
    typer.run(main)

"""Compare planning methods on tasks that are held out of a list of example plans.

Example: python -m rlsys.bench.plans actions.json examples.json --out plans --method combined
"""

import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from rlsys.core.files import write_atomically
from rlsys.core.intervals import mean_interval
from rlsys.planning.domain import Domain, Example, Plan
from rlsys.planning.domains import own_domain
from rlsys.planning.lists import read_actions, read_examples
from rlsys.planning.overlap import overlap
from rlsys.planning.planner import Planner
from rlsys.planning.request import Models, Request
from rlsys.planning.wording import plain

_REPORTED_TASKS = 40
# A new salt draws a new split, for a design that has seen this one.
_SALT = "0.2 "
_HELD_OUT_TOGETHER = 11


def split_tasks(examples: Sequence[Example]) -> tuple[list[str], list[str]]:
    """Return the tasks to tune on and the tasks to report on, in the order of their hashes."""
    tasks = sorted(
        {plain(example.task) for example in examples},
        key=lambda task: hashlib.sha256((_SALT + task).encode()).hexdigest(),
    )
    cut = min(_REPORTED_TASKS, len(tasks) // 2)
    return tasks[cut:], tasks[:cut]


def held_out(
    actions: Sequence[str], examples: Sequence[Example], tasks: Sequence[str]
) -> Iterator[tuple[str, Domain, list[Plan]]]:
    """Yield each task with a domain that has none of its plans, and with those plans."""
    for first in range(0, len(tasks), _HELD_OUT_TOGETHER):
        hidden = tasks[first : first + _HELD_OUT_TOGETHER]
        domain = own_domain(
            "household", actions, [e for e in examples if plain(e.task) not in hidden]
        )
        for task in hidden:
            plans = {tuple(map(plain, e.steps)) for e in examples if plain(e.task) == task}
            yield task, domain, sorted(plans)


def compare(
    planner: Planner,
    actions: Sequence[str],
    examples: Sequence[Example],
    tasks: Sequence[str],
    methods: Sequence[str],
) -> dict[str, list[dict]]:
    """Return each method's plan for each task, with its scores and the CPU seconds it took."""
    rows: dict[str, list[dict]] = {method: [] for method in methods}
    for task, domain, references in held_out(actions, examples, tasks):
        for method in methods:
            began = time.process_time()
            steps = planner.plan(Request(task, domain, method)).steps
            cpu_s, plan = time.process_time() - began, [plain(step) for step in steps]
            rows[method].append(
                {
                    "task": task,
                    "steps": steps,
                    "lcs": max(overlap(plan, reference) for reference in references),
                    "cpu_s": cpu_s,
                }
            )
    return rows


def summarise(rows: Sequence[dict]) -> str:
    scores = np.array([row["lcs"] for row in rows if row["steps"]])
    declined = f"{len(rows) - len(scores)} of {len(rows)} declined"
    if not (interval := mean_interval(scores)):
        return declined
    low, high = interval
    return (
        f"{declined}; of the rest, LCS {scores.mean():.3f} [{low:.3f}, {high:.3f}]; "
        f"median CPU {np.median([row['cpu_s'] for row in rows]):.2f} s"
    )


def main(
    actions: Path,
    examples: Path,
    out: Annotated[Path, typer.Option(help="A folder for each method's plans, as JSON.")],
    method: Annotated[list[str], typer.Option(help="Repeatable. nearest always runs.")],
    tasks: Annotated[int | None, typer.Option(min=2, help="Use only the first N tasks.")] = None,
    model: str | None = None,
) -> None:
    known = read_examples(examples)
    planner, methods = Planner(Models.choose(model)), list(dict.fromkeys(["nearest", *method]))
    rows = compare(planner, read_actions(actions), known, split_tasks(known)[1][:tasks], methods)
    for name, plans in rows.items():
        write_atomically(out / f"{name}.json", json.dumps(plans, indent=1).encode())
        print(f"{name}: {summarise(plans)}")


if __name__ == "__main__":
    typer.run(main)

"""`rlsys status`."""

from collections import Counter
from typing import Annotated

import typer

import rlsys
from rlsys.cli.output import Json, emit, table


def command(
    folder: Annotated[str, typer.Argument(help="A folder or URI with runs at any depth.")] = "runs",
    as_json: Json = False,
) -> None:
    """List runs with their state, progress, speed and return.

    Example: rlsys status sweeps/rate
    """
    result = rlsys.status(folder)
    runs = result["runs"]
    rows = [
        (
            run["run"],
            run["state"],
            f"{run['steps']:,}",
            run["total_steps"] and f"{min(100, 100 * run['steps'] // run['total_steps'])}%",
            run["steps_per_s"],
            run["return"],
        )
        for run in runs
    ]
    header = ("run", "state", "steps", "progress", "steps/s", "return")
    counts = Counter(run["state"] for run in runs)
    lines = [table(header, rows), ", ".join(f"{n:,} {state}" for state, n in counts.items())]
    for run in filter(lambda run: run["error"], runs):
        first, *rest = run["error"].splitlines()
        lines.append(f"{run['run']} failed: {' '.join([first, *rest[-2:]])}")
    emit(result, "\n\n".join(lines) if runs else "There are no runs in this folder.", as_json)

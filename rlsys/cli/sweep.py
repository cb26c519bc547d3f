"""`rlsys sweep`."""

from typing import Annotated

import typer

import rlsys
from rlsys.cli import options
from rlsys.cli.output import Json, emit, table
from rlsys.report.progress import Progress

Metric = Annotated[
    str,
    typer.Option(
        help="return, success_rate, length or info_NAME (of the last tenth of training), "
        "successes, evaluation_return, evaluation_success_rate or evaluation_info_NAME."
    ),
]


def command(
    job: options.JobArgument,
    out: Annotated[str, typer.Option(help="The sweep's folder or URI.")],
    grid: Annotated[
        list[str] | None, typer.Option(metavar="KEY=[A,B]", help="A key and its values to try.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="Seeds for each setting, from the job's on.")] = 3,
    metric: Metric = "return",
    across: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A key of the grid, such as a task, to summarise over."),
    ] = None,
    resume: options.Resume = False,
    settings: options.Settings = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: Json = False,
) -> None:
    """Train a grid of settings and seeds, and summarise it.

    Example: rlsys sweep cartpole --grid algorithm.learning_rate=[0.003,0.01] --out sweeps/rate
    """
    with Progress("trials") as progress:
        given = options.arguments(locals())
        given.update(grid=options.overrides_of(grid), across=across or ())
        result = rlsys.sweep(**given, on_progress=progress.update)
    summary = result["summary"]
    header = (*summary[0]["settings"], "runs", f"mean {metric}", "95% interval", "IQM")
    rows = [
        (*row["settings"].values(), row["runs"], row["mean"], row["interval"], row["iqm"])
        for row in summary
    ]
    failed = f"{result['failed']} trial(s) failed; --resume tries them again. " * bool(
        result["failed"]
    )
    emit(result, f"{table(header, rows)}\n\n{failed}Table: {result['table']}", as_json)
    if result["failed"] == len(result["rows"]):
        raise typer.Exit(1)

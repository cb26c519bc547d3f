"""`rlsys sweep`."""

from typing import Annotated

import typer

import rlsys
from rlsys.cli.options import Address, JobArgument, Resume, Settings, Workers, overrides_of
from rlsys.cli.output import Json, emit, table


def command(
    job: JobArgument,
    out: Annotated[str, typer.Option(help="The sweep's folder or URI.")],
    grid: Annotated[
        list[str] | None, typer.Option(metavar="KEY=[A,B]", help="A key and its values to try.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="Seeds for each setting, from the job's on.")] = 3,
    metric: Annotated[
        str,
        typer.Option(
            help="return (of the last tenth of training), successes, evaluation_return or "
            "evaluation_success_rate."
        ),
    ] = "return",
    across: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A key of the grid, such as a task, to summarise over."),
    ] = None,
    resume: Resume = False,
    settings: Settings = None,
    workers: Workers = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Train a grid of settings and seeds, and summarise it.

    Example: rlsys sweep cartpole --grid algorithm.learning_rate=[0.003,0.01] --out sweeps/rate
    """
    from rlsys.report.progress import Progress

    with Progress("trials") as progress:
        result = rlsys.sweep(
            job,
            overrides_of(settings),
            out=out,
            grid=overrides_of(grid),
            seeds=seeds,
            metric=metric,
            across=across or (),
            resume=resume,
            workers=workers,
            address=address,
            on_progress=progress.update,
        )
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

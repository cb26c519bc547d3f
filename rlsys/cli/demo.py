"""`rlsys demo`."""

from typing import Annotated

import typer

import rlsys
from rlsys.cli import options
from rlsys.cli.output import Json, emit, table
from rlsys.report.progress import Progress


def command(
    out: Annotated[str | None, typer.Option(help="Default: a new folder under runs/.")] = None,
    settings: options.Settings = None,
    workers: options.Workers = None,
    as_json: Json = False,
) -> None:
    """Train a helicopter and Montezuma's Revenge, beside their baselines, and write a report.

    Example: rlsys demo
    """
    with Progress() as progress:
        result = rlsys.demo(
            **options.arguments(locals()),
            on_iteration=lambda job, metrics: progress.trained(job.steps, metrics),
            on_trained=progress.next_stage,
        )
    figures = table(("", "", "rlsys", "baseline", ""), result["rows"])
    where = f"Runs: {result['runs']}\nReport, with curves and replays: {result['report']}"
    emit(result, f"\n{figures}\n\n{where}", as_json)

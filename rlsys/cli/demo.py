"""`rlsys demo`."""

from pathlib import Path
from typing import Annotated

import typer

from rlsys.cli.options import Settings, Workers, overrides_of
from rlsys.cli.output import Json, emit, table


def command(
    out: Annotated[Path | None, typer.Option(help="Default: a new folder under runs/.")] = None,
    settings: Settings = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Train a helicopter and Montezuma's Revenge, beside their baselines, and write a report.

    Example: rlsys demo
    """
    from rlsys.commands.demo import run_demo
    from rlsys.execution.crew import count_workers
    from rlsys.report.progress import Progress
    from rlsys.store.default_out import default_out

    with Progress() as progress:
        result = run_demo(
            out or default_out("demo", resume=False),
            overrides_of(settings),
            count_workers(workers, None, 2),
            lambda job, metrics: progress.trained(job.steps, metrics),
        )
    figures = table(("", "", "rlsys", "baseline", ""), result["rows"])
    where = f"Runs: {result['runs']}\nReport, with curves and replays: {result['report']}"
    emit(result, f"\n{figures}\n\n{where}", as_json)

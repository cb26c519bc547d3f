"""`rlsys train`."""

from dataclasses import asdict
from typing import Annotated

import typer

import rlsys
from rlsys.cli import options
from rlsys.cli.output import Json, emit
from rlsys.report.progress import Progress


def command(
    job: options.JobArgument,
    out: Annotated[
        str | None, typer.Option(help="The run's folder or URI. Default: a new one under runs/.")
    ] = None,
    resume: options.Resume = False,
    init_from: Annotated[
        str | None,
        typer.Option(
            help="A run to start from or to distil, or a dataset, a CSV or Parquet table, "
            "or minari:ID to clone."
        ),
    ] = None,
    settings: options.Settings = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: Json = False,
) -> None:
    """Train a policy.

    Example: rlsys train helicopter --set seed=1 --out runs/hover
    """
    with Progress() as progress:
        result = rlsys.train(
            **options.arguments(locals()),
            on_iteration=lambda job, metrics: progress.trained(job.steps, metrics),
        )
    lines = [
        f"Trained for {result.steps:,} steps, in {result.episodes:,} episodes and "
        f"{result.iterations:,} iterations. The simulator took {result.simulator_steps:,} steps, "
        "with checks and replays."
    ]
    if result.stopped:
        lines.append(f"The recent episodes reached {result.stopped}.")
    if result.successes:
        lines.append(f"{result.successes:,} episodes succeeded.")
    if result.dropped:
        lines.append(
            f"{result.dropped:,} episodes were dropped: not finite, or by env.drop_errors."
        )
    if result.fixed_return is not None:
        lines.append(
            f"Return: {result.fixed_return:.5g} on the fixed scenarios, "
            f"{result.unseen_return:.5g} on unseen ones."
        )
    lines += [f"{name}: {value}" for name, value in result.summary.items()]
    # The other warnings have been logged.
    lines += [warning for warning in result.warnings if warning.startswith("Not reproducible")]
    lines += [f"Digest: {result.digest}", f"Run: {result.run}"]
    emit(asdict(result), "\n".join(lines), as_json)

"""`rlsys train`."""

from dataclasses import asdict
from typing import Annotated

import typer

import rlsys
from rlsys.cli.options import Address, JobArgument, Resume, Settings, Workers, overrides_of
from rlsys.cli.output import Json, emit


def command(
    job: JobArgument,
    out: Annotated[
        str | None, typer.Option(help="The run's folder or URI. Default: a new one under runs/.")
    ] = None,
    resume: Resume = False,
    init_from: Annotated[
        str | None,
        typer.Option(
            help="A run whose weights to start from, or a dataset, a CSV or Parquet table, "
            "or minari:ID to clone."
        ),
    ] = None,
    settings: Settings = None,
    workers: Workers = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Train a policy.

    Example: rlsys train helicopter --set seed=1 --out runs/hover
    """
    from rlsys.report.progress import Progress

    with Progress() as progress:
        result = rlsys.train(
            job,
            overrides_of(settings),
            workers=workers,
            out=out,
            resume=resume,
            init_from=init_from,
            address=address,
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
    lines += [*result.warnings, f"Digest: {result.digest}", f"Run: {result.run}"]
    emit(asdict(result), "\n".join(lines), as_json)

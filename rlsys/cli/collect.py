"""`rlsys collect`."""

from typing import Annotated

import typer

import rlsys
from rlsys.cli import options
from rlsys.cli.output import Json, emit
from rlsys.report.progress import Progress


def command(
    policy: options.PolicyArgument,
    episodes: Annotated[int, typer.Option(help="How many episodes to write.")],
    out: Annotated[str, typer.Option(help="The dataset's folder or URI.")],
    job: options.JobOption = None,
    greedy: Annotated[
        bool, typer.Option("--greedy", help="Take the most likely actions instead of sampling.")
    ] = False,
    agent: Annotated[
        str | None, typer.Option(help="In a game, the agent or policy id to record. Default: each.")
    ] = None,
    resume: options.Resume = False,
    settings: options.Settings = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: Json = False,
) -> None:
    """Write a policy's episodes as a Parquet dataset.

    Example: rlsys collect lqr --job helicopter --episodes 1000 --out data/lqr
    """
    with Progress("episodes") as progress:
        result = rlsys.collect(**options.arguments(locals()), on_progress=progress.update)
    text = (
        f"{result['dataset']} holds {result['episodes']:,} episodes and {result['steps']:,} steps, "
        f"in {result['files']:,} file(s) of {result['bytes'] / 1e6:,.1f} MB in all."
    )
    if result["dropped"]:
        text += f"\n{result['dropped']:,} episodes were dropped for not being finite."
    emit(result, text, as_json)

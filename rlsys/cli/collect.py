"""`rlsys collect`."""

from typing import Annotated

import typer

import rlsys
from rlsys.cli.options import (
    Address,
    JobOption,
    PolicyArgument,
    Resume,
    Settings,
    Workers,
    overrides_of,
)
from rlsys.cli.output import Json, emit


def command(
    policy: PolicyArgument,
    episodes: Annotated[int, typer.Option(help="How many episodes to write.")],
    out: Annotated[str, typer.Option(help="The dataset's folder or URI.")],
    job: JobOption = None,
    greedy: Annotated[
        bool, typer.Option("--greedy", help="Take the most likely actions instead of sampling.")
    ] = False,
    resume: Resume = False,
    settings: Settings = None,
    workers: Workers = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Write a policy's episodes as a Parquet dataset.

    Example: rlsys collect lqr --job helicopter --episodes 1000 --out data/lqr
    """
    from rlsys.report.progress import Progress

    with Progress("episodes") as progress:
        result = rlsys.collect(
            policy,
            job,
            overrides_of(settings),
            episodes=episodes,
            out=out,
            greedy=greedy,
            resume=resume,
            workers=workers,
            address=address,
            on_progress=progress.update,
        )
    text = (
        f"{result['dataset']} holds {result['episodes']:,} episodes and {result['steps']:,} steps, "
        f"in {result['files']:,} file(s) of {result['bytes'] / 1e6:,.1f} MB in all."
    )
    if result["dropped"]:
        text += f"\n{result['dropped']:,} episodes were dropped for not being finite."
    emit(result, text, as_json)

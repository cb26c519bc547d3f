"""`rlsys explore`."""

from typing import Annotated

import typer

import rlsys
from rlsys.cli.options import Address, JobArgument, Resume, Settings, Workers, arguments
from rlsys.cli.output import Json, emit, table
from rlsys.report.progress import Progress


def command(
    job: JobArgument,
    out: Annotated[
        str | None, typer.Option(help="The archive's folder or URI. Default: one under runs/.")
    ] = None,
    resume: Resume = False,
    settings: Settings = None,
    workers: Workers = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Find routes through an environment, by returning to what was reached and going on.

    Example: rlsys explore montezuma-explore --out runs/archive
    """
    with Progress() as progress:
        found = rlsys.explore(
            **arguments(locals()),
            on_iteration=lambda job, metrics: progress.trained(job.steps, metrics),
        )
    columns = ("deed", "steps", "return")
    deeds = table(columns, ([deed[key] for key in columns] for deed in found["deeds"]))
    lines = [
        f"Explored for {found['steps']:,} steps, and reached {found['cells']:,} cells.",
        deeds if found["deeds"] else "No route has earned a reward or ended an episode yet.",
        *found["warnings"],
        f"Digest: {found['digest']}",
        f"Run: {found['run']}",
    ]
    emit(found, "\n".join(lines), as_json)

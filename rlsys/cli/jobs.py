"""`rlsys jobs`."""

from typing import Annotated

import typer

from rlsys.cli.options import Settings, complete_job, overrides_of
from rlsys.cli.output import Json, emit, table


def command(
    job: Annotated[
        str | None, typer.Argument(help="A job to print in full.", autocompletion=complete_job)
    ] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """List the shipped jobs, or print one with all its defaults, ready to edit.

    Example: rlsys jobs helicopter > my-job.toml
    """
    from rlsys.commands.jobs import in_full, jobs

    if job:
        loaded, text = in_full(job, overrides_of(settings))
        emit(loaded.model_dump(), text.rstrip(), as_json)
        return
    result = jobs()
    emit(result, table(("job", "purpose"), result["jobs"].items()), as_json)

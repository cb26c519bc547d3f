"""`rlsys report`."""

from pathlib import Path
from typing import Annotated

import typer

import rlsys
from rlsys.cli.output import Json, emit


def command(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...",
            help="Runs, results such as a sweep's or a comparison's, or folders of those.",
        ),
    ],
    out: Annotated[
        str,
        typer.Option(help="An .html file, or a .png, .pdf or .svg file for the first plot alone."),
    ] = "report.html",
    replays: Annotated[bool, typer.Option("--replays", help="Embed a replay of each run.")] = False,
    as_json: Json = False,
) -> None:
    """Write one HTML page, which needs no network, about runs and results.

    Example: rlsys report runs/hover runs/hover-2 --replays
    """
    result = rlsys.make_report(paths, out=out, replays=replays)
    emit(result, f"Wrote {Path(result['out']).absolute()}", as_json)

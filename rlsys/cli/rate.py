"""`rlsys rate`."""

from typing import Annotated

import typer

import rlsys
from rlsys.cli import options
from rlsys.cli.output import Json, emit, table


def command(
    policies: Annotated[
        list[str], typer.Argument(help="Runs or functions. One run stands for its checkpoints.")
    ],
    job: options.JobOption = None,
    scenarios: options.Scenarios = None,
    out: options.ResultOut = None,
    settings: options.Settings = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: Json = False,
) -> None:
    """Have policies play each other in a competitive game, and give their Elo ratings.

    Example: rlsys rate runs/a runs/b runs/b@best
    """
    result = rlsys.rate(**options.arguments(locals()))
    ratings = table(
        ("policy", "rating", "95% interval", "score"),
        ([*row.values()] for row in result["ratings"]),
    )
    keys = "a", "b", "wins", "draws", "losses"
    games = table(("A", "B", *keys[2:]), ([row[key] for key in keys] for row in result["matches"]))
    emit(result, f"{ratings}\n\n{games}", as_json)

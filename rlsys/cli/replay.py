"""`rlsys replay`."""

from typing import Annotated

import typer

import rlsys
from rlsys.cli import options
from rlsys.cli.output import Json, emit, table


def command(
    policy: options.PolicyArgument,
    job: options.JobOption = None,
    scenario: Annotated[
        str | None,
        typer.Option(metavar="N|best|worst", help="The episode to show. Default: the first."),
    ] = None,
    beside: Annotated[
        str | None, typer.Option(metavar="POLICY", help="A second policy, on the same scenario.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="POLICY", help="In a competitive game, the opponent.")
    ] = None,
    training: Annotated[
        bool, typer.Option("--training", help="Show an episode that the checkpoint trained on.")
    ] = False,
    out: Annotated[str, typer.Option(help="A .gif or .mp4 file.")] = "replay.gif",
    start: Annotated[int, typer.Option(help="The first step to show.")] = 0,
    stop: Annotated[int | None, typer.Option(help="The last step to show.")] = None,
    frames: Annotated[int, typer.Option(help="The most frames. More steps are sped up.")] = 300,
    scenarios: options.Scenarios = None,
    settings: options.Settings = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: Json = False,
) -> None:
    """Compute an episode again from its scenario, as a GIF or an MP4.

    Example: rlsys replay runs/hover --scenario worst --beside stock --out hover.gif
    """
    made = rlsys.replay(**options.arguments(locals()))
    columns = ("policy", "return", "length", "success")
    sides = filter(None, [made.summary, made.summary["beside"]])
    rows = table(columns, ([side[key] for key in columns] for side in sides))
    emit(made.summary, f"{made.caption}\n{rows}\nWrote {made.summary['out']}", as_json)

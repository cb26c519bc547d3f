"""`rlsys tune`."""

from typing import Annotated

import typer

import rlsys
from rlsys.cli import options
from rlsys.cli.output import Json, emit, table
from rlsys.cli.sweep import Metric
from rlsys.report.progress import Progress

_SHOWN = 5


def command(
    job: options.JobArgument,
    out: Annotated[str, typer.Option(help="The search's folder or URI.")],
    search: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUES",
            help="A key, with log(LOW,HIGH), uniform(LOW,HIGH), int(LOW,HIGH) or [A,B].",
        ),
    ] = None,
    trials: Annotated[
        int, typer.Option(help="Settings to try, for the steps of a third as many full runs.")
    ] = 30,
    seeds: Annotated[int, typer.Option(help="Fresh seeds on which the winner is judged.")] = 3,
    metric: Metric = "return",
    minimize: Annotated[bool, typer.Option("--minimize", help="Lower is better.")] = False,
    resume: options.Resume = False,
    settings: options.Settings = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: Json = False,
) -> None:
    """Search for a job's best settings, and write them as a job file.

    Example: rlsys tune cartpole --search 'algorithm.learning_rate=log(1e-3,0.1)' --out tuned
    """
    with Progress("pieces of training") as progress:
        given = options.arguments(locals())
        given.update(search=options.overrides_of(search))
        result = rlsys.tune(**given, on_progress=progress.update)
    rows = [
        (row["trial"], *map(str, row["settings"].values()), f"{row['steps']:,}", row["scores"][-1])
        for row in result["trials"][:_SHOWN]
    ]
    parts = [table(("trial", *result["best"], "steps", metric), rows)]
    if judged := result["judged"]:
        names = {"best": "the winner", "job": "the job's own settings"}
        sides = [(names[side], row["mean"], row["interval"]) for side, row in judged.items()]
        sides.append(("difference", result["difference"], result["interval"]))
        parts.append(table((f"on {seeds} fresh seed(s)", f"mean {metric}", "95% interval"), sides))
    runs = result["steps"] / result["rungs"][-1]
    lines = [
        result["verdict"],
        f"The search took {result['steps']:,} steps, as {runs:.1f} full runs would. "
        f"{result['failed']} of its {len(result['trials'])} trials failed.",
        *["Not every trial is reproducible. Their reports say why."] * (not result["reproducible"]),
        f"Digest: {result['digest']}",
        f"Job file: {result['job_file']}",
        f"Or: {result['command']}",
    ]
    emit(result, "\n\n".join([*parts, "\n".join(lines)]), as_json)

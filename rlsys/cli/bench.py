"""`rlsys bench`."""

from typing import Annotated, Any

import typer

import rlsys
from rlsys.cli.options import Address, Settings, complete_job, overrides_of
from rlsys.cli.output import Json, emit, table


def command(
    job: Annotated[
        list[str] | None,
        typer.Argument(
            help="Jobs to measure. Default: the shipped ones.", autocompletion=complete_job
        ),
    ] = None,
    scaling: Annotated[
        bool, typer.Option("--scaling", help="Measure scaling over worker counts, up to --workers.")
    ] = False,
    chaos: Annotated[int, typer.Option(metavar="N", help="Strike one run with N faults.")] = 0,
    race: Annotated[
        bool, typer.Option("--race", help="Time a helicopter from launch to a good hover.")
    ] = False,
    rllib: Annotated[bool, typer.Option(help="Include RLlib, if it is installed.")] = True,
    seconds: Annotated[float, typer.Option(help="Length of each measurement.")] = 3.0,
    repeats: Annotated[int, typer.Option(help="Turns that each contender gets.")] = 3,
    out: Annotated[str | None, typer.Option(help="A folder for result.json and a plot.")] = None,
    settings: Settings = None,
    workers: Annotated[
        int | None, typer.Option(help="Rollout actors. Default: 2, or 32 with --scaling.")
    ] = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Measure speed against the bare simulator and RLlib, scaling, or the cost of faults.

    Example: rlsys bench bench-helicopter --out results/bench
    """
    result = rlsys.benchmark(
        job,
        overrides_of(settings),
        scaling=scaling,
        chaos=chaos,
        race=race,
        rllib=rllib,
        seconds=seconds,
        repeats=repeats,
        out=out,
        workers=workers,
        address=address,
    )
    emit(result, _TEXTS[result["kind"]](result), as_json)
    if result.get("same_digest") is False:
        raise typer.Exit(1)


def _speed(result: dict[str, Any]) -> str:
    parts = []
    for row in result["jobs"]:
        figures = [(f"{who}, steps/s", found) for who, found in row["steps_per_s"].items()]
        lines = [
            (name, s["median"], s["low"], s["high"])
            for name, s in [*figures, *row["ratios"].items()]
        ]
        split = ", ".join(f"{phase} {share:.1%}" for phase, share in row["time_split"].items())
        memory = ", ".join(f"{who} {mib:,.0f} MiB" for who, mib in row["memory_mib"].items())
        learning = row["learning"]
        parts.append(
            f"{table((row['job'], 'median', 'lowest', 'highest'), lines)}\nTime: {split}.\n"
            f"Memory: {memory}.\nReturn: from {learning['first_return']:.4g} to "
            f"{learning['last_return']:.4g} in {learning['steps']:,} steps."
        )
    return "\n\n".join(parts)


def _scaling(result: dict[str, Any]) -> str:
    keys = ("scaling", "workers", "shards", "iteration_s", "model_s", "efficiency")
    measured = table(keys, [[point[key] for key in keys] for point in result["points"]])
    projected = table(
        ("workers", "iteration_s", "efficiency"), [list(r.values()) for r in result["projection"]]
    )
    model = result["model"]
    return (
        f"Measured:\n{measured}\n\nModel: an iteration costs its shards' time, "
        f"{model['fixed_s'] * 1e3:.1f} ms, and {model['per_shard_s'] * 1e3:.2f} ms a shard.\n\n"
        f"Projected, not measured:\n{projected}\n"
        f"The first bottleneck is {result['first_bottleneck']}."
    )


def _chaos(result: dict[str, Any]) -> str:
    return (
        f"{table(('fault', 'count'), result['faults'].items())}\n\nAfter {result['steps']:,} steps "
        f"the digest is {'the same as' if result['same_digest'] else 'NOT'} the undisturbed run's. "
        f"Each fault cost {result['lost_per_fault_s']:.2f} s."
    )


def _race(result: dict[str, Any]) -> str:
    keys = ("seed", "first_iteration_s", "seconds", "steps", "cost")
    rows = [
        (who, *(run[key] for key in keys)) for who, runs in result["runs"].items() for run in runs
    ]
    return table(("", *keys), rows)


_TEXTS = {"bench": _speed, "scaling": _scaling, "chaos": _chaos, "race": _race}

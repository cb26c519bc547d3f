"""`rlsys bench`."""

from typing import Annotated, Any

import typer

import rlsys
from rlsys.cli import options
from rlsys.cli.output import Json, emit, table


def command(
    job: Annotated[
        list[str] | None,
        typer.Argument(
            help="Jobs, or ids of environments for PPO. Default: the shipped ones.",
            autocompletion=options.complete_job,
        ),
    ] = None,
    scaling: Annotated[
        bool, typer.Option("--scaling", help="Measure scaling over worker counts, up to --workers.")
    ] = False,
    chaos: Annotated[int, typer.Option(metavar="N", help="Inject N faults into one run.")] = 0,
    race: Annotated[
        bool, typer.Option("--race", help="Time a job from launch to a target return.")
    ] = False,
    rllib: Annotated[bool, typer.Option(help="Include RLlib, if it is installed.")] = True,
    only: Annotated[
        str | None,
        typer.Option(
            help="What to measure beside training, with commas: collect, sb3, sbx, rl_games, "
            "rllib, or in a race also sb3-tuned, sbx-default and the like. With train, "
            "nothing else."
        ),
    ] = None,
    target: Annotated[
        float | None, typer.Option(help="The return that ends a race. Default: the task's own.")
    ] = None,
    limit: Annotated[
        float, typer.Option(help="Seconds after which a contender is stopped.")
    ] = 300.0,
    margin: Annotated[
        float, typer.Option(help="Stop a racing peer at this multiple of rlsys's time.")
    ] = 10.0,
    seconds: Annotated[float, typer.Option(help="Length of each measurement.")] = 3.0,
    repeats: Annotated[int, typer.Option(help="Measurements of each contender.")] = 3,
    out: Annotated[str | None, typer.Option(help="A folder for result.json and a plot.")] = None,
    settings: options.Settings = None,
    workers: Annotated[
        int | None, typer.Option(help="Rollout actors. Default: 2, or 32 with --scaling.")
    ] = None,
    address: options.Address = None,
    as_json: Json = False,
) -> None:
    """Measure speed against the bare simulator and peers, scaling, or the cost of faults.

    Example: rlsys bench bench-helicopter --out results/bench
    """
    result = rlsys.benchmark(**options.arguments(locals()))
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
        steps, first, last = row["learning"].values()
        learned = "no episode ended" if first is None else f"from {first:.4g} to {last:.4g}"
        parts.append(
            f"{table((row['job'], 'median', 'lowest', 'highest'), lines)}\nTime: {split}.\n"
            f"Memory: {memory}.\nReturn: {learned} in {steps:,} steps.{_fastest(row['peers'])}"
        )
    return "\n\n".join(parts)


def _scaling(result: dict[str, Any]) -> str:
    from rlsys.report.scaling import findings, jobs_of

    keys = ("scaling", "workers", "shards", "iteration_s", "model_s", "efficiency", "driver_cpu_s")
    parts = []
    for job in jobs_of(result):
        measured = table(keys, [[point[key] for key in keys] for point in job["points"]])
        rows = [list(row.values()) for row in job["projection"]]
        projected = table(("workers", "iteration_s", "efficiency"), rows)
        parts += [f"{job['job']}, measured:\n{measured}", f"Projected, not measured:\n{projected}"]
        parts.append("\n".join(findings(job)))
    return "\n\n".join(parts)


def _chaos(result: dict[str, Any]) -> str:
    return (
        f"{table(('fault', 'count'), result['faults'].items())}\n\nAfter {result['steps']:,} steps "
        f"the digest is {'the same as' if result['same_digest'] else 'NOT'} the undisturbed run's. "
        f"Each fault cost {result['lost_per_fault_s']:.2f} s."
    )


def _race(result: dict[str, Any]) -> str:
    keys = ("seed", "first_iteration_s", "seconds", "stopped_s", "steps", "return")
    rows = [
        (who, *(run[key] for key in keys)) for who, runs in result["runs"].items() for run in runs
    ]
    ratios = "".join(
        f"\n{name}: {'at least ' * s['at_least']}{s['median']:.2f} "
        f"({s['low']:.2f} to {s['high']:.2f})."
        for name, s in result["ratios"].items()
    )
    return table((f"to {result['target']:g}", *keys), rows) + ratios + _fastest(result["peers"])


def _fastest(peers: dict[str, Any]) -> str:
    return "".join(
        f"\nFastest for {who}: {', '.join(f'{k} {n}' for k, n in found['way'].items())}."
        for who, found in peers.items()
    )


_TEXTS = {"bench": _speed, "scaling": _scaling, "chaos": _chaos, "race": _race}

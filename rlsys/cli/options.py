"""The arguments and options that several commands share."""

from typing import Annotated, Any

import typer


def complete_job(incomplete: str) -> list[str]:
    from rlsys.job.load import shipped_jobs

    return [name for name in shipped_jobs() if name.startswith(incomplete)]


POLICY_HELP = (
    "A run's folder (RUN@best or RUN@120 for another checkpoint), random, stock, lqr, or "
    "module:function."
)
JobArgument = Annotated[
    str,
    typer.Argument(
        help="A job file, a shipped job's name, or an environment's id.",
        autocompletion=complete_job,
    ),
]
PolicyArgument = Annotated[str, typer.Argument(help=POLICY_HELP)]
JobOption = Annotated[
    str | None,
    typer.Option(
        "--job", help="Where to play. By default the run's job.", autocompletion=complete_job
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override one dotted key of the job."),
]
Workers = Annotated[
    int | None,
    typer.Option(
        "--workers",
        help="Rollout actors. 0 runs in one process, without Ray. Default: one a core, or 0 for a "
        "brief evaluation or collection.",
    ),
]
Address = Annotated[
    str | None, typer.Option("--address", help="An existing Ray cluster's HOST:PORT, or auto.")
]
Scenarios = Annotated[
    int | None, typer.Option("--scenarios", help="Episodes. Default: evaluation.scenarios.")
]
ResultOut = Annotated[
    str | None, typer.Option("--out", help="A folder to store the result in, for `rlsys report`.")
]
Resume = Annotated[
    bool, typer.Option("--resume", help="Continue what is in --out, or start if there is nothing.")
]


def arguments(parameters: dict[str, Any]) -> dict[str, Any]:
    """Turn a command's parameters into the arguments of its function, which has the same names."""
    given = {k: v for k, v in parameters.items() if k not in ("settings", "as_json", "progress")}
    return {**given, "overrides": overrides_of(parameters["settings"])}


def overrides_of(settings: list[str] | None) -> dict[str, Any]:
    from rlsys.job.load import parse_overrides

    return parse_overrides(settings)

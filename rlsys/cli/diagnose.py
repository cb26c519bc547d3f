"""`rlsys diagnose`."""

from typing import Annotated, Any, Literal

import typer

import rlsys
from rlsys.cli import options
from rlsys.cli.output import Json, emit, table


def command(
    policy: options.PolicyArgument,
    more_real: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    expert: Annotated[
        str | None, typer.Option(help="A policy that does well, or a dataset of its real episodes.")
    ] = None,
    real: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="How the real environment differs from the job's."),
    ] = None,
    policy_logs: Annotated[
        str | None, typer.Option(help="A dataset of the policy's real episodes.")
    ] = None,
    expert_logs: Annotated[
        str | None, typer.Option(help="A dataset of the expert's real episodes.")
    ] = None,
    measure: Annotated[
        str | None,
        typer.Option(metavar="INFO_KEY", help="A per-step info value where higher is better."),
    ] = None,
    aggregate: Annotated[
        Literal["sum", "mean"] | None,
        typer.Option(
            help="An episode's score. Default: the sum, or the mean of a negative measure."
        ),
    ] = None,
    margin: Annotated[
        float | None,
        typer.Option(help="How far under the expert's score is still good. Default: 10% of it."),
    ] = None,
    max_scenarios: Annotated[int, typer.Option(help="The most scenarios for one check.")] = 1024,
    job: options.JobOption = None,
    out: options.ResultOut = None,
    settings: options.Settings = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: Json = False,
) -> None:
    """Find whether a bad policy is the fault of the simulator, the reward or the algorithm.

    Example: rlsys diagnose runs/hover --expert stock --real env.options.delay=2
    """
    given = options.arguments(locals())
    given["real"] = options.overrides_of([*(real or ()), *(given.pop("more_real") or ())])
    result = rlsys.diagnose(**given)
    emit(result, _explain(result), as_json)


def _explain(result: dict[str, Any]) -> str:
    answers = {True: "yes", False: "no", None: "undecided"}
    keys = ("policy", "expert", "interval", "margin", "scenarios")
    rows = [(c["check"], answers[c["holds"]], *(c[key] for key in keys)) for c in result["checks"]]
    parts = [
        f"Verdict: {result['verdict']}. Doing well is judged by an episode's "
        f"{result['aggregate']} of {result['measure']}.",
        table(("the policy", "", "policy", "expert", "difference", "margin", "scenarios"), rows),
    ]
    if parting := result.get("parting"):
        names = ", ".join(entry["name"] for entry in parting["observations"])
        parts.append(
            f"Real and simulated trajectories part at step {parting['step']}, in: {names}."
        )
    if terms := result.get("terms"):
        ahead = [(t["term"], t["policy"], t["expert"]) for t in terms if t["policy"] > t["expert"]]
        parts.append(table(("terms on which the policy wins", "policy", "expert"), ahead))
    return "\n\n".join([*parts, result["advice"]])

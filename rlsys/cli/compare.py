"""`rlsys compare`."""

from typing import Annotated, Any

import typer

import rlsys
from rlsys.cli import options
from rlsys.cli.output import Json, emit, table


def command(
    a: Annotated[str, typer.Argument(help=options.POLICY_HELP)],
    b: Annotated[str, typer.Argument(help="The policy to compare it with.")],
    job: options.JobOption = None,
    scenarios: options.Scenarios = None,
    out: options.ResultOut = None,
    settings: options.Settings = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: Json = False,
) -> None:
    """Play two policies on the same scenarios, and report A's return less B's.

    In a competitive game they play each other, in every seat.

    Example: rlsys compare lqr stock --job helicopter
    """
    result = rlsys.compare(**options.arguments(locals()))
    names = result["policies"]
    if "wins" in result:
        emit(result, f"A: {names[0]}\nB: {names[1]}\n\n{games_table(result)}", as_json)
        return
    rows = [
        (f"A: {names[0]}", result["a"]["return"], result["a"]["interval"]),
        (f"B: {names[1]}", result["b"]["return"], result["b"]["interval"]),
        ("A − B, paired", result["difference"], result["interval"]),
        ("A − B, unpaired", result["difference"], result["unpaired_interval"]),
    ]
    saved = "The difference is the same in every scenario."
    if result["episodes_saved"] is not None:
        saved = (
            f"Pairing {result['scenarios']} scenarios saved {result['episodes_saved']:,} episodes."
        )
    widest = [(row["scenario"], row["a"], row["b"]) for row in result["largest_differences"]]
    parts = [table(("", "return", "95% interval"), rows), saved]
    infos = [(k, result["a"][k], result["b"][k], *v.values()) for k, v in result["info"].items()]
    parts += [table(("", "A", "B", "A − B, paired", "95% interval"), infos)] if infos else []
    keys = ("iteration", "steps", "digest")
    played = [(s.upper(), *(result[s][key] for key in keys)) for s in "ab" if result[s]["digest"]]
    parts += [table(("checkpoint of", *keys), played)] if played else []
    parts.append("They differ most in:\n" + table(("scenario", "A", "B"), widest))
    emit(result, "\n\n".join(parts), as_json)


def games_table(result: dict[str, Any]) -> str:
    keys = "wins", "draws", "losses"
    rows = [(", ".join(seat["agents"]), *map(seat.get, keys)) for seat in result["seats"]]
    games = table(("A plays", *keys), [*rows, ("in all", *map(result.get, keys))])
    return f"{games}\n\n" + table(
        ("A's score", "95% interval"), [(result["score"], result["score_interval"])]
    )

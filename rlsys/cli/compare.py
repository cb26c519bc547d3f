"""`rlsys compare`."""

from typing import Annotated

import typer

from rlsys.cli.options import (
    POLICY_HELP,
    Address,
    JobOption,
    ResultOut,
    Scenarios,
    Settings,
    Workers,
    overrides_of,
)
from rlsys.cli.output import Json, emit, table


def command(
    a: Annotated[str, typer.Argument(help=POLICY_HELP)],
    b: Annotated[str, typer.Argument(help="The policy to compare it with.")],
    job: JobOption = None,
    scenarios: Scenarios = None,
    out: ResultOut = None,
    settings: Settings = None,
    workers: Workers = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Play two policies on the same scenarios, and report A's return less B's.

    Example: rlsys compare lqr stock --job helicopter
    """
    from rlsys.analysis.compare import compare_in
    from rlsys.runtime.launch import result_folder
    from rlsys.runtime.matches import check_count, evaluated, find_players, playing
    from rlsys.store.results import stamped, write_result

    loaded, players = find_players([a, b], job, overrides_of(settings))
    count = check_count(
        "--scenarios", loaded.evaluation.scenarios if scenarios is None else scenarios, 2
    )
    matches, folder = [evaluated(loaded, player) for player in players], result_folder(out)
    names = [player.name for player in players]
    with playing([loaded], matches, count, workers, address) as arena:
        result = stamped("comparison", {"policies": names, **compare_in(arena, count)})
    if folder:
        write_result(folder, result)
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
    parts.append("They differ most in:\n" + table(("scenario", "A", "B"), widest))
    emit(result, "\n\n".join(parts), as_json)

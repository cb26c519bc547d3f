"""`rlsys compare`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlsys.analysis.compare import compare_in
from rlsys.commands.launch import result_folder
from rlsys.commands.playing import (
    PolicySource,
    count_scenarios,
    evaluated,
    find_players,
    lineups_of,
    playing,
)
from rlsys.job.load import JobSource
from rlsys.store.results import stamped, write_result


def compare(
    a: PolicySource,
    b: PolicySource,
    job: JobSource | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    scenarios: int | None = None,
    out: str | Path | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Play two policies on the same scenarios. The `difference` is a's return less b's.

    In a competitive game they play each other, in every seat, and a's `wins` are counted.
    """
    loaded, players = find_players([a, b], job, overrides)
    count = count_scenarios(loaded, scenarios)
    lineups, folder = lineups_of(loaded, players), result_folder(out)
    if lineups and lineups.teams:
        from rlsys.commands.head_to_head import compare_in_game

        found = compare_in_game(loaded, lineups, players[0], players[1], count, workers, address)
    else:
        evaluations = [evaluated(loaded, lineups.alone(p) if lineups else p) for p in players]
        with playing([loaded], evaluations, count, workers, address) as evaluators:
            found = compare_in(evaluators, count)
    result = stamped("comparison", {"policies": [player.name for player in players], **found})
    if folder:
        write_result(folder, result)
    return result

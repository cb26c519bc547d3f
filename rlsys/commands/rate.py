"""`rlsys rate`."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import Any

from rlsys.agents.results import rating_table
from rlsys.commands.head_to_head import head_to_head
from rlsys.commands.launch import result_folder
from rlsys.commands.playing import PolicySource, count_scenarios, find_players, lineups_of, open_run
from rlsys.core.errors import InputError
from rlsys.job.load import JobSource, with_overrides
from rlsys.store.results import stamped, write_result
from rlsys.store.run import split_checkpoint

#: Every pair plays, so the work grows with the square of this.
MAX_POLICIES = 32


def rate(
    policies: PolicySource | Sequence[PolicySource],
    job: JobSource | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    scenarios: int | None = None,
    out: str | Path | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Have policies play each other and `random` in a competitive game, and return Elo ratings.

    Args:
        policies: As for `compare`. One run alone stands for the checkpoints that it keeps.
    """
    given = [policies] if isinstance(policies, str | PathLike) or callable(policies) else policies
    names = [name for name in dict.fromkeys(given) if str(name) != "random"]
    if len(names) == 1 and not callable(only := names[0]):
        run = open_run(only)
        if run and split_checkpoint(only)[0] == str(only):
            names = [f"{only}@{iteration}" for iteration in sorted(run.checkpoints())]
    if not 0 < len(names) <= MAX_POLICIES:
        raise InputError(f"Name from 1 to {MAX_POLICIES} policies to rate, beside random.")
    loaded, players = find_players([*names, "random"], job, overrides)
    if loaded.evaluation.actions == "auto":  # A rating is of one way to play, against everyone.
        loaded = with_overrides(loaded, {"evaluation.actions": "sampled"})
    lineups, count = lineups_of(loaded, players), count_scenarios(loaded, scenarios)
    if not (lineups and lineups.teams):
        raise InputError(
            f"{loaded.env.id} is no competitive game, so nobody wins it. Use `rlsys compare`, or "
            "if it is one, add --set agents.competitive=true."
        )
    folder, pairs = result_folder(out), list(combinations(range(len(players)), 2))
    opposed = [(players[a], players[b]) for a, b in pairs]
    matches = head_to_head(loaded, lineups, opposed, count, workers, address)
    shown = [player.name for player in players]
    table = rating_table(
        shown, {pair: match for pair, (match, _) in zip(pairs, matches, strict=True)}
    )
    games = [
        {"a": shown[a], "b": shown[b], **match.summary(), "actions": actions}
        for (a, b), (match, actions) in zip(pairs, matches, strict=True)
    ]
    result = stamped("ratings", {"ratings": table, "matches": games, "scenarios": count})
    if folder:
        write_result(folder, result)
    return result

"""`rlsys evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlsys.commands.playing import check_count, evaluated, find_players, playing
from rlsys.core.errors import InputError
from rlsys.sampling.players import Routes


def evaluate(
    policy: str | Path,
    job: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    scenarios: int | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Play a policy on unseen scenarios, and return what `rlsys evaluate --json` prints.

    Args:
        policy: A run's folder, a built-in name, or `module:function`.
        job: Where to play it. By default the job of the run.
    """
    loaded, (player,) = find_players([policy], job, overrides)
    if isinstance(player, Routes):
        raise InputError(
            f"{player.name} holds routes, which work under one seed and so say nothing of unseen "
            "scenarios. Watch one with `rlsys replay`, or train along one with route.archive."
        )
    count = loaded.evaluation.scenarios if scenarios is None else scenarios
    count = check_count("--scenarios", count, 2)
    with playing([loaded], [evaluated(loaded, player)], count, workers, address) as evaluators:
        return evaluators.summarise(0, evaluators.episodes(0, 0, count))

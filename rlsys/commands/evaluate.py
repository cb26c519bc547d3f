"""`rlsys evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlsys.commands.playing import count_scenarios, evaluated, find_players, playing
from rlsys.job.schema import no_policy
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
        raise no_policy(
            player.name,
            "It holds routes, which work under one seed and so say nothing of unseen scenarios. "
            "Watch one with `rlsys replay`, or train along one with route.archive.",
        )
    count = count_scenarios(loaded, scenarios)
    with playing([loaded], [evaluated(loaded, player)], count, workers, address) as evaluators:
        return evaluators.summarise(0, evaluators.episodes(0, 0, count))

"""`rlsys evaluate`."""

from collections.abc import Mapping
from typing import Any

from rlsys.commands.playing import (
    PolicySource,
    count_scenarios,
    evaluated,
    find_players,
    lineups_of,
    playing,
)
from rlsys.job.load import JobSource
from rlsys.job.schema import no_policy
from rlsys.sampling.players import Routes


def evaluate(
    policy: PolicySource,
    job: JobSource | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    scenarios: int | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Play a policy on unseen scenarios, and return what `rlsys evaluate --json` prints.

    Args:
        policy: A run's folder, a built-in name, `module:function`, a function from one
            observation to one action, or a policy from `load_policy` or `on_iteration`.
        job: Where to play it. By default the job of the run.
        workers: By default 0 for a function or a policy that is given as an object.
    """
    if callable(policy) and workers is None and not address:
        workers = 0
    loaded, (player,) = find_players([policy], job, overrides)
    if isinstance(player, Routes):
        raise no_policy(
            player.name,
            "It holds routes, which work under one seed and so say nothing of unseen scenarios. "
            "Watch one with `rlsys replay`, or train along one with route.archive.",
        )
    count = count_scenarios(loaded, scenarios)
    if lineups := lineups_of(loaded, [player]):
        from rlsys.commands.head_to_head import evaluate_game

        return evaluate_game(loaded, lineups, player, count, workers, address)
    with playing([loaded], [evaluated(loaded, player)], count, workers, address) as evaluators:
        return evaluators.summarise(0, evaluators.episodes(0, 0, count))

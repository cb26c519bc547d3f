"""The functions behind `rlsys.evaluate` and `rlsys.load_policy`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlsys.analysis.evaluate import play_match, summarise
from rlsys.policies.policy import Policy
from rlsys.rollout.episodes import Match
from rlsys.runtime.matches import check_count, find_players, playing
from rlsys.store.run import Run, split_checkpoint


def load_policy(run: str | Path) -> Policy:
    """Load a run's last policy, or with RUN@best or RUN@120 another. This needs no Ray."""
    location, which = split_checkpoint(run)
    spec, parameters = Run.open(location).policy(which)
    policy = Policy(spec)
    policy.load(parameters)
    policy.reset()
    return policy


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
    count = loaded.evaluation.scenarios if scenarios is None else scenarios
    match = Match.of(loaded, player)
    with playing([match], check_count("--scenarios", count, 2), workers, address) as pool:
        return summarise(play_match(pool, 0, match, 0, count))

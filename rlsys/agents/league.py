"""The opponent pool of self-play, as plain data in the algorithm's state.

Opponents are drawn by prioritised fictitious self-play (Vinyals et al., 2019): the less often the
present policy beats one, the more often they meet.
"""

from typing import Any

import numpy as np

from rlsys.agents.ratings import TALLY, points_of, rating_against
from rlsys.core.data import Parameters

League = dict[str, Any]
#: The numbers of opponents: the present policy, uniformly random play, and then the pool's.
SELF, RANDOM, FIRST_SNAPSHOT = 0, 1, 2

# The share of games against the pool.
_POOL_SHARE = 0.4
# Random play leads to positions that good players avoid, but pulls a policy away from equilibrium.
# So its share falls from the first of these to the second, by half at this many steps.
_RANDOM_SHARES, _RANDOM_STEPS = (0.25, 1 / 32), 300_000
# A snapshot is taken whenever the run has grown by this share.
_SNAPSHOT_GROWTH = 0.08
# Results fade over about this many later games.
_REMEMBERED_GAMES = 1000


def new_league() -> League:
    """The ratings and tallies have an entry for random play, and then one for each snapshot."""
    return {"snapshots": [], "ratings": [0.0], "tallies": [np.zeros(TALLY)], "due": 0}


def shares(league: League, steps: int) -> np.ndarray:
    """Return the share of games against each opponent, by its number."""
    most, least = _RANDOM_SHARES
    random = max(least, most / (1 + (steps / _RANDOM_STEPS) ** 2))
    weights = (1 - _scores(league)[1:]) ** 2
    pool = _POOL_SHARE * weights / weights.sum() if len(weights) else weights
    return np.array([1 - random - pool.sum(), random, *pool])


def with_results(league: League, tallies: np.ndarray) -> League:
    """Add the present policy's games against all but itself."""
    kept = np.exp(-tallies[:, 0].sum() / _REMEMBERED_GAMES)
    return league | {"tallies": list(kept * np.array(league["tallies"]) + tallies)}


def metrics(league: League) -> dict[str, float | None]:
    """Random play has the Elo rating 0, and a snapshot keeps the one that it had."""
    tallies = np.array(league["tallies"])
    points, games = points_of(tallies), tallies[:, 0]
    rating = rating_against(np.array(league["ratings"]), points, games) if games.any() else None
    return {"rating": rating} | {
        f"score_against_{name}": points[rows].sum() / games[rows].sum()
        if games[rows].any()
        else None
        for name, rows in (("random", slice(1)), ("pool", slice(1, None)))
    }


def with_snapshot(
    league: League, policy: Parameters, steps: int, size: int, least_steps: int
) -> League:
    """Add the policy if that is due. In a full pool it replaces the one that it beats most."""
    if steps < max(league["due"], least_steps) or (own := metrics(league)["rating"]) is None:
        return league
    new = {"snapshots": policy, "ratings": own, "tallies": np.zeros(TALLY)}
    place = int(_scores(league)[1:].argmax()) if len(league["snapshots"]) >= size else size
    grown: League = {"due": steps + max(least_steps, int(_SNAPSHOT_GROWTH * steps))}
    for key, value in new.items():
        at = place + (key != "snapshots")
        grown[key] = [*league[key][:at], value, *league[key][at + 1 :]]
    return grown


def _scores(league: League) -> np.ndarray:
    tallies = np.array(league["tallies"])
    return (points_of(tallies) + 1) / (tallies[:, 0] + 2)

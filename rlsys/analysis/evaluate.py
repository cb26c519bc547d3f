"""A policy's value on scenarios that training never sees."""

from typing import Any

from rlsys.analysis.intervals import mean_interval
from rlsys.rollout.episodes import Episodes, EpisodeWorker, Match
from rlsys.rollout.pool import Pool


def play_match(pool: Pool, which: int, match: Match, first: int, count: int) -> Episodes:
    """Play evaluation scenarios with the match that the pool's workers hold at `which`."""
    work = EpisodeWorker.work(which, match, first, count)
    return Episodes.join(pool.map(work)).checked(match.job, work.label)


def summarise(episodes: Episodes) -> dict[str, Any]:
    return {
        "return": float(episodes.returns.mean()),
        "interval": mean_interval(episodes.returns),
        "success_rate": episodes.success_rate,
        "length": float(episodes.lengths.mean()),
        "reward_per_step": float(episodes.returns.sum() / episodes.lengths.sum()),
        "scenarios": len(episodes.returns),
        "dropped": episodes.dropped,
    }

"""Where a diagnosis gets its episodes: from workers that play more on demand, or from logs."""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from rlsys.analysis.evaluate import play_match
from rlsys.core.scenarios import Purpose, Scenario
from rlsys.rollout.episodes import Episodes, Match
from rlsys.rollout.pool import Pool, Work

#: How many episodes, and how many of their first steps, show where trajectories part.
TRACED_EPISODES, TRACED_STEPS = 32, 200


class Traces(NamedTuple):
    """The observations after the first steps of some episodes, in any order."""

    t: np.ndarray
    observations: np.ndarray


class Flights(Protocol):
    def episodes(self, count: int) -> Episodes:
        """Return `count` episodes, or all that there are. `scenarios` holds their reset seeds."""

    def traces(self) -> Traces: ...


class Played:
    def __init__(self, pool: Pool, which: int, match: Match) -> None:
        self._pool = pool
        self._which = which
        self._match = match
        self._parts: list[Episodes] = []
        self._count = 0

    def episodes(self, count: int) -> Episodes:
        if count > self._count:
            more = play_match(
                self._pool, self._which, self._match, self._count, count - self._count
            )
            seed = self._match.job.seed
            seeds = [
                Scenario(seed, Purpose.EVALUATE, i).reset_seed for i in more.scenarios.tolist()
            ]
            self._parts.append(replace(more, scenarios=np.array(seeds)))
            self._count = count
        return Episodes.join(self._parts)

    def traces(self) -> Traces:
        shards = self._match.shards(0, TRACED_EPISODES)
        parts = self._pool.map(Work("trace", (self._which, TRACED_STEPS), shards, "the diagnosis"))
        return Traces(*map(np.concatenate, zip(*parts, strict=True)))

"""Where a diagnosis gets its episodes: from workers that play more on demand, or from logs."""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from rlsys.analysis.evaluate import EvaluationPool
from rlsys.core.scenarios import Purpose, Scenario
from rlsys.execution.pool import Work
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.evaluator import PlayRequest

#: How many episodes, and how many of their first steps, show where trajectories part.
TRACED_EPISODES, TRACED_STEPS = 32, 200


class Traces(NamedTuple):
    """The observations after the first steps of some episodes, in any order."""

    t: np.ndarray
    observations: np.ndarray


class EpisodeSource(Protocol):
    def episodes(self, count: int) -> Episodes:
        """Return `count` episodes, or all that there are. `scenarios` holds their reset seeds."""

    def traces(self) -> Traces: ...


class Played:
    def __init__(self, evaluators: EvaluationPool, which: int) -> None:
        self._evaluators, self._which, self._evaluation = (
            evaluators,
            which,
            evaluators.evaluations[which],
        )
        self._parts: list[Episodes] = []
        self._count = 0

    def episodes(self, count: int) -> Episodes:
        if count > self._count:
            more = self._evaluators.episodes(
                self._which, self._count, count - self._count, detail=True
            )
            seed, indices = self._evaluation.seed, more.scenarios.tolist()
            seeds = [Scenario(seed, Purpose.EVALUATE, index).reset_seed for index in indices]
            self._parts.append(replace(more, scenarios=np.array(seeds)))
            self._count = count
        return Episodes.join(self._parts)

    def traces(self) -> Traces:
        request = PlayRequest(
            self._which, self._evaluators.greedy(self._which), most_steps=TRACED_STEPS
        )
        shards = self._evaluation.shards(0, TRACED_EPISODES)
        work = Work("trace", request, shards, "the diagnosis", rows=shards[0].rows)
        return Traces(*map(np.concatenate, zip(*self._evaluators.pool.map(work), strict=True)))

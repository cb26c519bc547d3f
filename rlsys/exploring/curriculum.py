"""A start-state curriculum: it pays for progress along a route, and starts where that fails."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlsys.core.scenarios import Stream, stream
from rlsys.envs.batch import BatchEnv
from rlsys.envs.batch_wrapper import until
from rlsys.exploring.route import Route
from rlsys.exploring.route_env import (
    BEFORE,
    COST,
    FAILED,
    FURTHEST,
    GAINED,
    CurriculumStage,
    Reached,
    RouteEnv,
)
from rlsys.job.route import RouteConfig
from rlsys.sampling.guide import Guide, Shaping, Stretch
from rlsys.sampling.statistics import EpisodeStatistics

# The number of start states that are drawn for each iteration.
_DRAWS = 64
# The least cost of failing, in waypoints. With less, the last ones before a death would pay for it.
_LEAST_COST = 2
# The attempts that a waypoint's record remembers, and the pseudo-count of failures it begins with.
_MEMORY, _PRIOR_FAILURES = 50, 0.25
# This many expected failures on the way to a waypoint halve its weight as a start. The weight falls
# with their square, so the far end of a long route takes little of the training.
_FAILURES_TO_HALVE = 5
# The most waypoints by which an episode starts before the one that it is meant to train on.
_RUN_UP = 10
# The share of starts that are the route's own, where there is also one that the policy reached.
_ORIGINAL = 0.4
# The share of starts that are the beginning of the last new life before the waypoint.
_NEW_LIVES = 0.15


@dataclass(frozen=True)
class RouteCurriculum(Guide):
    route: Route
    config: RouteConfig
    seed: int
    #: A cache, in each process.
    stage: CurriculumStage = field(default_factory=CurriculumStage, compare=False)
    chooses_starts = True

    def starts(self, state: dict[str, Any]) -> Sequence[Any]:
        return state["lessons"]

    def begin(self, starts: Any) -> None:
        stage = self.stage
        stage.draws, stage.heights, stage.costs = starts or self.first_state()["lessons"][0]
        stage.reached = {}

    def counts(self) -> dict[str, Any]:
        found, self.stage.reached = self.stage.reached, {}
        return {"reached": Reached({}).merge(Reached(found))}

    def training_env(self, env: BatchEnv) -> BatchEnv:
        return RouteEnv(env, self.route, self.config, self.stage)

    def evaluation_env(self, env: BatchEnv) -> BatchEnv:
        return until(env, self.route.until)

    def shape(self, stretch: Stretch, discount: float) -> Shaping:
        events, mask, size = stretch.events, stretch.mask, len(self.route)
        assert events is not None
        bonus = self.config.scale * (events[..., GAINED] - events[..., COST])
        before, furthest = (events[mask][:, column].astype(int) for column in (BEFORE, FURTHEST))
        left = np.bincount(before, minlength=size) - np.bincount(furthest, minlength=size)
        failed = np.bincount(furthest[events[mask][:, FAILED] > 0], minlength=size)
        counts: dict[str, Any] = {"record": np.array([left.cumsum(), failed])}
        return Shaping(bonus, np.zeros(mask.shape), counts, np.zeros((mask.shape[1], 1)))

    def first_state(self) -> dict[str, Any]:
        """Under "lessons" are the stages of this iteration and the next."""
        record = np.zeros((2, len(self.route)))
        stages = [self._draw_stage(record, {}, number) for number in (0, 1)]
        return {"record": record, "reached": {}, "lessons": stages, "drawn": 2}

    def update(
        self, state: dict[str, Any], statistics: EpisodeStatistics
    ) -> tuple[dict[str, Any], dict[str, float]]:
        """What is learned here counts from the iteration after next, which may not have begun."""
        record = state["record"] + statistics.counts.get("record", 0)
        record *= _MEMORY / np.maximum(record.sum(axis=0), _MEMORY)
        found: Any = statistics.counts.get("reached", Reached({}))
        reached = state["reached"] | {at: start for at, (_, start) in found.starts.items()}
        stages = [state["lessons"][1], self._draw_stage(record, reached, state["drawn"])]
        passed, failed = record[:, :-1]
        tried = passed + failed
        failures = float(np.divide(failed, tried, np.ones(len(tried)), where=tried > 0).sum())
        state = {
            "record": record,
            "reached": reached,
            "lessons": stages,
            "drawn": state["drawn"] + 1,
        }
        return state, {"route_failures": failures}

    def _draw_stage(
        self, record: np.ndarray, reached: dict[int, Any], number: int
    ) -> tuple[Any, ...]:
        """Return the `draws`, `heights` and `costs` of a `CurriculumStage`."""
        passed, failed = record
        failing = ((failed + _PRIOR_FAILURES) / (passed + failed + _PRIOR_FAILURES))[:-1]
        generator = stream(self.seed, Stream.START, number)
        weights = failing / (1 + (failing.cumsum() / _FAILURES_TO_HALVE) ** 2)
        aims = generator.choice(len(failing), _DRAWS, p=weights / weights.sum())
        possible = np.array(sorted({0, *self.route.starts, *(at for at in reached if at >= 0)}))
        wanted = np.maximum(aims - generator.integers(_RUN_UP + 1, size=_DRAWS), 0)
        starts = possible[np.searchsorted(possible, wanted, "right") - 1].tolist()
        draws = [
            (at, None if original and at in self.route.starts else reached.get(at))
            for at, original in zip(starts, generator.random(_DRAWS) < _ORIGINAL, strict=True)
        ]
        lives = sorted(~key for key in reached if key < 0)
        for draw, aim in enumerate(aims[: int(_NEW_LIVES * _DRAWS)].tolist()):
            if before := bisect(lives, aim):
                draws[draw] = lives[before - 1], reached[~lives[before - 1]]
        # Getting past a hard place must pay well, or the policy would rather stand still.
        hardness = failed / (passed + failed + 1)
        heights = np.append(0, (1 + self.config.caution * hardness[:-1]).cumsum())
        # Failing is cheap until the policy has found a way past, and expensive afterwards.
        return draws, heights, _LEAST_COST + self.config.caution * passed / (passed + failed + 1)

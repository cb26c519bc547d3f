"""The learner: it combines an iteration's results in a fixed order and takes one numbered step."""

from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from rlsys.core.errors import RunError
from rlsys.core.moments import deviation
from rlsys.core.tree import combine
from rlsys.learning.reinforce import Reinforce
from rlsys.learning.search import Search
from rlsys.learning.setup import Setup
from rlsys.rollout.episodes import non_finite
from rlsys.store.checkpoint import State

MAX_EMPTY_ITERATIONS = 20


def algorithm_of(setup: Setup) -> type[Reinforce] | type[Search]:
    return Search if setup.job.algorithm.name == "pegasus" else Reinforce


@dataclass(frozen=True)
class Update:
    state: State
    metrics: dict[str, Any]
    #: Time spent by the workers and the learner, by phase.
    seconds: dict[str, float]


class Learner:
    def __init__(self, setup: Setup, state: State) -> None:
        self._job = setup.job
        self._algorithm = algorithm_of(setup)(setup, state)
        self._last = Update(state, {}, {})

    def apply(self, iteration: int, *results: Any) -> Update:
        """Take the step after `iteration` earlier ones. A repeated call gives the same answer."""
        state = self._last.state
        if iteration == state.iteration - 1 and self._last.metrics:
            return self._last
        if iteration != state.iteration:
            raise ValueError(f"Update {iteration} is out of turn: {state.iteration} is next.")
        started = perf_counter()
        total = combine(results)
        tally, where = total.tally, f"iteration {iteration + 1}"
        if tally.fault and self._job.rollout.non_finite == "stop":
            raise non_finite(tally.fault, where)
        metrics: dict[str, Any] = {"return": None}
        if tally.kept:
            with np.errstate(all="ignore"):
                state, own = self._algorithm.update(state, total)
            if not state.is_finite():
                raise RunError(
                    f"Stopped by non-finite weights, after {where}. Lower "
                    "algorithm.learning_rate, or make the rewards smaller."
                )
            metrics = {
                "return": tally.outcomes[1, 0],
                "return_std": deviation(tally.outcomes)[0],
                "length": tally.outcomes[1, 1],
                **own,
            }
            if "successes" in tally.counts:
                metrics["success_rate"] = tally.counts["successes"] / tally.kept
            state = replace(state, updates=state.updates + 1, empty=0)
        elif state.empty + 1 < MAX_EMPTY_ITERATIONS:
            state = replace(state.followed_by(state.snapshots[-1]), empty=state.empty + 1)
        else:
            raise RunError(
                f"Every episode of the last {MAX_EMPTY_ITERATIONS} iterations was dropped, in "
                f"{where} for a {tally.fault}. Fix its cause."
            )
        totals = {
            name: getattr(state, name) + int(tally.counts.get(name, 0))
            for name in ("steps", "episodes", "successes", "dropped")
        }
        state = replace(state, iteration=iteration + 1, **totals)
        metrics = {key: value if value is None else float(value) for key, value in metrics.items()}
        seconds = {**tally.seconds, "learner": perf_counter() - started}
        self._last = Update(state, {"iteration": state.iteration, **totals, **metrics}, seconds)
        return self._last

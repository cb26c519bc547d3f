"""Pegasus policy search (Ng and Jordan, 2000): CMA-ES on the mean return of fixed scenarios."""

import logging
import warnings
from dataclasses import dataclass, replace
from math import log
from typing import Any, Self

import numpy as np

from rlsys.core.moments import merge_moments
from rlsys.core.scenarios import Stream, stream
from rlsys.job.schema import AlgorithmConfig, Job
from rlsys.learning.setup import Setup
from rlsys.learning.tally import Tally
from rlsys.policies.policy import Policy
from rlsys.policies.spec import Parameters
from rlsys.rollout.pool import Work
from rlsys.store.checkpoint import Snapshot, State

logger = logging.getLogger("rlsys")


def population_size(config: AlgorithmConfig, weights: int) -> int:
    return config.population or 4 + int(3 * log(weights))


def candidates_per_shard(job: Job) -> int:
    return max(1, job.rollout.shard_size // job.algorithm.scenarios)


@dataclass(frozen=True)
class Candidates:
    """A shard of search. Candidate 0 is the policy itself, whose value is only reported."""

    first: int
    count: int

    def __str__(self) -> str:
        return f"candidates {self.first} to {self.first + self.count - 1}"


@dataclass(frozen=True)
class Values:
    #: Each candidate's mean return, or −inf if one of its episodes was dropped.
    values: np.ndarray
    tally: Tally

    def merge(self, other: Self) -> Self:
        values = np.concatenate([self.values, other.values])
        return type(self)(values, self.tally.merge(other.tally))


class Search:
    """The `cma` package can save itself only by pickling. So the state holds where the search
    began and the ranking of every generation since, and telling those again restores it exactly.
    """

    def __init__(self, setup: Setup, state: State) -> None:
        self._setup = setup
        self._start(state.arrays["origin"], state.values)
        for ranks in state.arrays["ranks"]:
            self._tell(ranks)
        self._faithful = np.array_equal(self._candidates(), state.snapshots[-1].candidates)

    @staticmethod
    def first_state(setup: Setup, policy: Policy, parameters: Parameters) -> State:
        config, size = setup.job.algorithm, policy.body_size
        population = population_size(config, size)
        arrays = {
            "origin": parameters.weights[:size].astype(float),
            "ranks": np.zeros((0, population), np.int32),
        }
        values = {"step_size": config.step_size, "population": population, "restarts": 0}
        state = State((Snapshot(*parameters),), arrays, values)
        candidates = Search(setup, state)._candidates()
        return replace(state, snapshots=(Snapshot(*parameters, candidates=candidates),))

    @staticmethod
    def work(setup: Setup, snapshot: Snapshot, iteration: int) -> Work:
        each = candidates_per_shard(setup.job)
        total = len(snapshot.candidates)
        shards = [Candidates(first, min(each, total - first)) for first in range(0, total, each)]
        return Work("search", snapshot, shards, f"iteration {iteration + 1}")

    def update(self, state: State, total: Values) -> tuple[State, dict[str, Any]]:
        latest, values = state.snapshots[-1], state.values
        # Ties keep their order, which is that of the random draws.
        ranks = np.argsort(np.argsort(-total.values[1:], kind="stable")).astype(np.int32)
        if self._faithful:
            self._tell(ranks)
        else:
            logger.warning("This machine's arithmetic differs, so search restarts from its mean.")
        arrays = {**state.arrays, "ranks": np.vstack([state.arrays["ranks"], ranks])}
        spread = float(self._strategy.stds.max())
        if not self._faithful or not 1e-7 < spread / values["step_size"] < 1e5:
            mean = self._candidates()[0] if self._faithful else latest.candidates[0]
            arrays = {"origin": mean.astype(float), "ranks": arrays["ranks"][:0]}
            values = {**values, "restarts": values["restarts"] + 1}
            self._start(arrays["origin"], values)
        candidates = self._candidates()
        weights = np.concatenate([candidates[0], latest.weights[candidates.shape[1] :]])
        # Statistics are taken once. From then on the value is a fixed function of the weights.
        moments = latest.moments
        if not moments[0].any():
            moments = merge_moments(moments, total.tally.inputs)
        own = float(total.values[0])
        metrics = {
            "fixed_return": own if np.isfinite(own) else None,
            "step_size": float(self._strategy.sigma),
        }
        snapshot = Snapshot(weights, moments, candidates=candidates)
        return replace(state.followed_by(snapshot), arrays=arrays, values=values), metrics

    def _start(self, origin: np.ndarray, values: dict[str, float]) -> None:
        from cma import CMAEvolutionStrategy

        job = self._setup.job
        generator = stream(job.seed, Stream.CANDIDATES, int(values["restarts"]))
        diagonal = len(origin) > job.algorithm.diagonal_above
        options = {
            "popsize": int(values["population"]),
            "CMA_diagonal": diagonal,
            # Learning each weight's scale apart from the covariance saves many generations.
            "CMA_diagonal_decoding": float(not diagonal),
            "CMA_mirrors": 0,  # Mirrored candidates would be drawn from NumPy's global generator.
            "AdaptSigma": _path_length_control(),
            "randn": lambda *shape: generator.standard_normal(shape),
            "seed": np.nan,
            "verbose": -9,
        }
        self._strategy = CMAEvolutionStrategy(origin.copy(), values["step_size"], options)
        self._asked = self._strategy.ask()
        self._faithful = True

    def _tell(self, ranks: np.ndarray) -> None:
        with warnings.catch_warnings(action="ignore"):
            self._strategy.tell(self._asked, ranks.astype(float).tolist())
            self._asked = self._strategy.ask()

    def _candidates(self) -> np.ndarray:
        return np.array([self._strategy.result.xfavorite, *self._asked], np.float32)


def _path_length_control() -> Any:
    """The step-size rule that needs no extra candidates, which `cma` drops for large problems."""
    from cma.sigma_adaptation import CMAAdaptSigmaCSA

    return CMAAdaptSigmaCSA

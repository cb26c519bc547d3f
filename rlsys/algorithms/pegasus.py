"""Pegasus policy search (Ng and Jordan, 2000): CMA-ES on the mean return of fixed scenarios."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import Any, Self

import numpy as np
from pydantic import Field

from rlsys.algorithms import (
    Algorithm,
    AlgorithmConfig,
    Executor,
    Metrics,
    Parameters,
    Policy,
    Population,
    Purpose,
    Shard,
    State,
    Stream,
    robust_merge,
    stream,
)

logger = logging.getLogger("rlsys")


class PegasusConfig(AlgorithmConfig):
    """CMA-ES on the mean return of scenarios that are fixed in advance."""

    scenarios: int = Field(
        default=4,
        ge=1,
        le=65_536,
        description="Fixed scenarios over which each candidate's return is averaged.",
    )
    population: int | None = Field(
        default=None,
        ge=4,
        le=100_000,
        description="CMA-ES population size: candidates per iteration. By default it grows with "
        "the logarithm of the number of weights.",
    )
    step_size: float = Field(
        default=0.1,
        gt=0,
        description="CMA-ES's initial σ: the standard deviation of the candidates' weights.",
    )
    diagonal_above: int = Field(
        default=200,
        ge=0,
        le=5000,
        description="Policies with more weights than this get a diagonal covariance "
        "matrix in CMA-ES.",
    )


@dataclass(frozen=True)
class Candidates:
    """A shard of search. Candidate 0 is the policy itself, whose value is only reported."""

    first: int
    count: int
    #: Their episodes, which workers may divide among themselves.
    rows: int

    def __str__(self) -> str:
        return f"candidates {self.first} to {self.first + self.count - 1}"


@dataclass(frozen=True)
class Values:
    #: Each candidate's mean return, or −inf if one of its episodes was dropped.
    values: np.ndarray
    #: Moments of the policy's inputs.
    inputs: np.ndarray

    def merge(self, other: Self) -> Self:
        values = np.concatenate([self.values, other.values])
        return type(self)(values, robust_merge(self.inputs, other.inputs))


class Pegasus(Algorithm):
    """The `cma` package can save itself only by pickling. So the state holds where the search
    began and the ranking of every generation since, and telling those again restores it exactly.
    """

    Config = PegasusConfig
    config: PegasusConfig
    samples = False
    score = "fixed_return"
    #: The restart and the generation at which the strategy in this process stands.
    _at: tuple[int, int] | None = None

    def first_state(self, parameters: Parameters) -> State:
        state = {"policy": parameters, "step_size": self.config.step_size, "restarts": -1}
        return self._restarted(state, parameters.weights[: self.policy.body_size])

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        values = on.map(self.value, (state["policy"], state["candidates"]), self.shards(0))
        return on.learn(self.update, state, on.reduce(values))

    def shards(self, iteration: int) -> list[Candidates]:
        each = max(1, self.task.rollout.shard_size // self.config.scenarios)
        each = 1 if self.task.native_vector else each  # A vector repeats no scenario.
        total = 1 + self._population
        counts = {first: min(each, total - first) for first in range(0, total, each)}
        return [Candidates(first, n, n * self.config.scenarios) for first, n in counts.items()]

    def episodes_of(self, iteration: int) -> Sequence[Shard]:
        return [Shard(self.task.seed, Purpose.SEARCH, 0, self.config.scenarios)]

    def summary(self, state: State, on: Executor, unseen: Sequence[Shard]) -> Metrics:
        """The policy's value on its fixed scenarios and, as long, on unseen ones."""
        return {
            name: float(
                on.evaluate(state["policy"], shards, self.task.rollout.horizon).returns.mean()
            )
            for name, shards in (("fixed_return", self.episodes_of(0)), ("unseen_return", unseen))
        }

    def value(self, shared: tuple[Parameters, np.ndarray], shard: Candidates) -> Values:
        """On a worker: play the fixed scenarios with each of some candidates, all in one batch."""
        (parameters, candidates), policy = shared, self._crowd
        policy.standardise_by(parameters.moments)
        policy.network.load(candidates[shard.first : shard.first + shard.count].copy())
        first_look = parameters.moments.size > 0 and not parameters.moments[0].any()
        scenarios = self.episodes_of(0)[0].scenarios() * shard.count
        played = self.sampler.roll_out(policy, scenarios, keep_observations=first_look)
        self.sampler.count(played)
        returns = played.returns
        returns[list(played.faults)] = -np.inf
        kept, inputs = played.without_faults(), np.zeros_like(parameters.moments)
        if first_look and kept.scenarios:
            features = self.policy.features(kept.observations, kept.decision.actions, kept.mask)
            inputs = policy.moments(features)
        return Values(returns.reshape(shard.count, -1).mean(axis=1), inputs)

    def update(self, state: State, total: Values) -> tuple[State, Metrics]:
        """In the learner: tell the ranking, and draw the next candidates."""
        if self._at != (state["restarts"], len(state["ranks"])):
            self._start(state)
        # Ties keep their order, which is that of the random draws.
        ranks = np.argsort(np.argsort(-total.values[1:], kind="stable")).astype(np.int32)
        if faithful := np.array_equal(self._candidates(), state["candidates"]):
            self._tell(ranks)
            state |= {"ranks": np.vstack([state["ranks"], ranks]), "candidates": self._candidates()}
        else:
            logger.warning("This machine's arithmetic differs, so search restarts from its mean.")
        if not faithful or not 1e-7 < self._strategy.stds.max() / state["step_size"] < 1e5:
            state = self._restarted(state, state["candidates"][0])
        weights, moments = state["policy"]
        weights[: self.policy.body_size] = state["candidates"][0]
        # Statistics are taken once. From then on the value is a fixed function of the weights.
        if not moments[0].any():
            moments = robust_merge(moments, total.inputs)
        metrics = {"fixed_return": total.values[0], "step_size": self._strategy.sigma}
        return {**state, "policy": Parameters(weights, moments)}, metrics

    @cached_property
    def _population(self) -> int:
        return self.config.population or 4 + int(3 * log(self.policy.body_size))

    @cached_property
    def _crowd(self) -> Policy:
        """A policy whose body is many candidates."""
        policy = Policy(self.task.policy)
        policy.network = Population(lambda: policy.build_network(policy.distribution.width))  # type: ignore[assignment]
        return policy

    def _restarted(self, state: State, origin: np.ndarray) -> State:
        ranks = np.zeros((0, self._population), np.int32)
        state = state | {"origin": origin.astype(float), "ranks": ranks}
        state["restarts"] += 1
        self._start(state)
        return state | {"candidates": self._candidates()}

    def _start(self, state: State) -> None:
        from cma import CMAEvolutionStrategy
        from cma.sigma_adaptation import CMAAdaptSigmaCSA

        generator = stream(self.task.seed, Stream.CANDIDATES, int(state["restarts"]))
        diagonal = len(state["origin"]) > self.config.diagonal_above
        options = {
            "popsize": self._population,
            "CMA_diagonal": diagonal,
            # Learning each weight's scale apart from the covariance saves many generations.
            "CMA_diagonal_decoding": float(not diagonal),
            "CMA_mirrors": 0,  # Mirrored candidates would be drawn from NumPy's global generator.
            # The step-size rule that needs no extra candidates, which `cma` drops when it is large.
            "AdaptSigma": CMAAdaptSigmaCSA,
            "randn": lambda *shape: generator.standard_normal(shape),
            "seed": np.nan,
            "verbose": -9,
        }
        self._strategy: Any = CMAEvolutionStrategy(
            state["origin"].copy(), state["step_size"], options
        )
        self._asked, self._at = self._strategy.ask(), (state["restarts"], 0)
        for ranks in state["ranks"]:
            self._tell(ranks)

    def _tell(self, ranks: np.ndarray) -> None:
        assert self._at
        with warnings.catch_warnings(action="ignore"):
            self._strategy.tell(self._asked, ranks.astype(float).tolist())
            self._asked, self._at = self._strategy.ask(), (self._at[0], self._at[1] + 1)

    def _candidates(self) -> np.ndarray:
        return np.array([self._strategy.result.xfavorite, *self._asked], np.float32)

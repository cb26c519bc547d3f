"""The rollout worker of training. Its results depend on the snapshot and the shard alone."""

from typing import Any

import numpy as np

from rlsys.core.platform import PROBE_STEPS, fingerprint, probe_scenarios
from rlsys.core.scenarios import Purpose, Shard, Stream, stream
from rlsys.core.tree import combine
from rlsys.learning.gradient import Estimator, Gradient
from rlsys.learning.search import Candidates, Values
from rlsys.learning.setup import Setup
from rlsys.learning.tally import Tally
from rlsys.policies.policy import Policy
from rlsys.policies.population import Population
from rlsys.policies.spec import Parameters
from rlsys.rollout.episodes import Episodes
from rlsys.rollout.play import roll_out
from rlsys.store.checkpoint import Snapshot


class RolloutWorker:
    def __init__(self, setup: Setup) -> None:
        self._job = job = setup.job
        self._env = setup.recipe.build()
        self._horizon = job.rollout.horizon or self._env.horizon
        self._policy = Policy(setup.policy, greedy=False)
        self._estimate = Estimator(setup, self._policy)
        if job.algorithm.name == "pegasus":
            self._population = Population(
                lambda: self._policy.build_network(self._policy.head.width)
            )

    def gradient(self, snapshot: Snapshot, shard: Shard) -> Gradient:
        self._policy.load(snapshot.parameters)
        rollout = roll_out(self._env, self._policy, shard.scenarios(), self._horizon)
        return self._estimate(snapshot, rollout)

    def search(self, snapshot: Snapshot, shard: Candidates) -> Values:
        """Play the fixed scenarios with each of some candidates, all in one batch."""
        policy, count = self._policy, self._job.algorithm.scenarios
        scenarios = Shard(self._job.seed, Purpose.SEARCH, 0, count).scenarios() * shard.count
        policy.load(snapshot.parameters)
        self._population.load(snapshot.candidates[shard.first : shard.first + shard.count].copy())
        first_look = snapshot.moments.size > 0 and not snapshot.moments[0].any()
        with policy.acting_through(self._population):
            played = roll_out(
                self._env, policy, scenarios, self._horizon, keep_observations=first_look
            )
        returns = played.returns
        returns[list(played.faults)] = -np.inf
        kept, inputs = played.without_faults(), np.zeros_like(snapshot.moments)
        if first_look and kept.scenarios:
            inputs = policy.moments(
                policy.features(kept.observations, kept.decision.actions, kept.mask)
            )
        return Values(
            returns.reshape(shard.count, count).mean(axis=1), Tally.of(played, kept, inputs)
        )

    def evaluate(self, request: tuple[Parameters, int | None], shard: Shard) -> Episodes:
        """Play with the given parameters and horizon."""
        parameters, horizon = request
        self._policy.load(parameters)
        with self._policy.acting_greedily(self._job.evaluation.actions == "greedy"):
            scenarios, horizon = shard.scenarios(), horizon or self._env.horizon
            rollout = roll_out(self._env, self._policy, scenarios, horizon, keep_observations=False)
        return Episodes.of(rollout)

    def merge(self, _: None, *results: Any) -> Any:
        """Combine a subtree of results on the learner's behalf."""
        return combine(results)

    def probe(self) -> str:
        """Fingerprint a few steps and their backward pass, under weights that are not zero."""
        policy, generator = self._policy, stream(self._job.seed, Stream.WEIGHTS, 2)
        weights, moments = policy.initial(generator)
        nudge = 0.01 * generator.standard_normal(len(weights), np.float32)
        policy.load(Parameters(weights + nudge, moments))
        horizon = min(self._horizon, PROBE_STEPS)
        rollout = roll_out(self._env, policy, probe_scenarios(self._job), horizon)
        actions, outputs, _ = rollout.decision
        assert outputs is not None
        features = policy.features(rollout.observations, actions, rollout.mask)
        inputs = policy.inputs(features)[rollout.acted_on]
        backward = policy.network.gradients(inputs, rollout.mask, [outputs])
        return fingerprint([rollout.observations, rollout.rewards, outputs, backward])

    def close(self) -> None:
        self._env.close()

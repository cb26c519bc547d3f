"""The learned policy: a belief filter, a preprocessor, a network and an action distribution."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Noise, Purpose, Scenario
from rlsys.envs.actions import Actions
from rlsys.envs.batch import LAST_RESORT
from rlsys.envs.observations import Observations
from rlsys.envs.spaces import (
    misfit,
    outline,
)
from rlsys.policies.belief import build_filter
from rlsys.policies.controller import Decision, Masks, padding
from rlsys.policies.distributions import build_distribution, masked_logits
from rlsys.policies.initialization import first_weights
from rlsys.policies.network import Network, Perceptron
from rlsys.policies.preprocessor import Preprocessor
from rlsys.policies.spec import PolicySpec
from rlsys.policies.table import LookupTable

MAX_WEIGHTS = 200_000_000
_ONE_ROW = np.zeros(1, np.int64)


class Policy:
    """Call it with one raw observation for the most likely action. `reset` starts an episode.

    Args:
        greedy: False draws the actions, as in training.
        seed: Names those draws, where the policy is called one observation at a time.
    """

    def __init__(self, spec: PolicySpec, *, greedy: bool = True, seed: int = 0) -> None:
        self.spec = spec
        self._seed, self._episodes = seed, 0
        self.greedy = greedy or spec.deterministic
        self._filter = build_filter(spec.belief) if spec.belief else None
        self._observations = Observations(spec.observation_space, any_length=True)
        self._actions = Actions(spec.action_space)
        self.preprocessor = preprocessor = Preprocessor(spec, self._filter)
        self.inputs, self.floats = preprocessor.inputs, preprocessor.floats
        self.moments, self.standardise_by = preprocessor.moments, preprocessor.standardise_by
        self.distribution = build_distribution(spec)
        self._first_noise = self.distribution.weights
        self.network = self.build_network(self.distribution.width)
        self.shapes = {**self.network.shapes, "head": self.distribution.weights.shape}
        self.body_size = self.network.size
        self.size = self.body_size + len(self.distribution.weights)
        if self.body_size > MAX_WEIGHTS:
            raise InputError(
                f"The policy has {self.body_size:,} weights, over the limit of {MAX_WEIGHTS:,}. "
                "Make policy.hidden smaller."
            )
        self._noise: Noise | None = None
        self._clear_memory(1)

    def __call__(self, observation: Any, mask: Any = None) -> Any:
        """Args: `mask` has a flag for each option, or a tuple of them for each part."""
        space = self.spec.observation_space
        if cause := misfit(space, observation):
            raise InputError(f"The policy takes one observation of {outline(space)}: {cause}.")
        if mask is None and self.spec.observed_masks:
            mask = observation["action_mask"]
        if mask is None and self.spec.masked:
            raise InputError(
                "The policy was trained with action masks, and would take forbidden actions "
                "without one. Call policy(observation, mask), with the environment's "
                'action_masks() or info["action_mask"]. To allow every action, give all ones.'
            )
        masks = None if mask is None else self._actions.masks([mask])
        decision = self.act(self._observations.stack([observation]), _ONE_ROW, masks)
        return self._actions.moves(decision.actions)[0]

    def reset(self) -> None:
        self.begin([Scenario(self._seed, Purpose.EVALUATE, self._episodes)], LAST_RESORT)
        self._episodes += 1

    def build_network(self, outputs: int, role: str = "actor") -> Network:
        """Return a new network of this policy's kind. Args: `role` may also be "critic"."""
        body, hidden = self.spec.config.body, self.spec.config.hidden
        preprocessor = self.preprocessor
        if body == "linear" or (body == "mlp" and not self.spec.config.layer_norm):
            return Perceptron(preprocessor.width, hidden if body == "mlp" else (), outputs)
        if body == "table":
            return LookupTable(self.spec.observation_space, outputs)
        if ":" in body:
            from rlsys.policies.own_network import own_network

            return own_network(self.spec, preprocessor, outputs, role)
        from rlsys.policies.torch_networks import build_torch_network

        return build_torch_network(self.spec, preprocessor, outputs)

    def initial(self, generator: np.random.Generator) -> Parameters:
        body = first_weights(self.network, self.spec.config, generator)
        weights = np.concatenate([body, self._first_noise])
        return Parameters(weights.astype(np.float32), self.preprocessor.first_moments())

    def load(self, parameters: Parameters) -> None:
        # A copy, because results must not depend on how a transport aligned the array.
        weights = parameters.weights.copy()
        self.network.load(weights[: self.body_size])
        self.distribution.weights = weights[self.body_size :]
        self.standardise_by(parameters.moments)

    def begin(self, scenarios: Sequence[Scenario], horizon: int) -> None:
        self.prepare(len(scenarios), horizon)
        self.seek(np.arange(len(scenarios)), scenarios)

    def prepare(self, count: int, horizon: int) -> None:
        """Make room for `count` rows. Every decision is computed on a batch of that size."""
        self._clear_memory(count)
        if not self.greedy:
            self._noise = Noise(
                count, self.distribution.width, horizon, normal=self.distribution.normal_noise
            )

    def seek(self, rows: np.ndarray, scenarios: Sequence[Scenario], steps: int = 0) -> None:
        """Go on with the draws that the scenarios hold after `steps` steps."""
        if self._noise:
            self._noise.restart(rows, (scenario.policy_stream() for scenario in scenarios), steps)

    @property
    def memory(self) -> dict[str, np.ndarray]:
        """The hidden state and the filter's state, a row for each episode. These are no copies."""
        return {"body": self.network.hidden_state, **(self._filter.state if self._filter else {})}

    def act(self, observations: np.ndarray, live: np.ndarray, masks: Masks = None) -> Decision:
        return self.decide(self.sense(observations, live), live, masks)

    def sense(self, observations: np.ndarray, live: np.ndarray, *, new: bool = True) -> np.ndarray:
        """Return the features of observations, which the filter has seen already unless `new`."""
        if not self._filter:
            return observations
        if new:
            self._filter.observe(observations, live)
        return self._filter.beliefs(live)

    def decide(
        self,
        features: np.ndarray,
        live: np.ndarray,
        masks: Masks = None,
        push: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
    ) -> Decision:
        """Args: `push` is told the rows' noise, and returns what to add to continuous samples."""
        decision = self.choose(features, live, masks, push)
        self.acted(decision.actions, live)
        return decision

    def acted(self, actions: np.ndarray, live: np.ndarray) -> None:
        """Tell the belief filter which actions were taken."""
        if self._filter:
            self._filter.advance(actions, live)

    def choose(
        self,
        features: np.ndarray,
        live: np.ndarray,
        masks: Masks = None,
        push: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
    ) -> Decision:
        """As `decide`, for actions that may not be the ones taken."""
        inputs = self.inputs(features)
        noise: Any = self._noise.draw(live) if self._noise else None
        if len(live) == len(self._all):
            outputs, samples = self._sample(inputs, masks, noise)
        else:
            hidden_state, source = self.network.hidden_state, padding(live, len(self._all))
            before = hidden_state.copy()
            padded = (each if each is None else each[source] for each in (inputs, masks, noise))
            outputs, samples = (each[live] for each in self._sample(*padded))
            if hidden_state.size:  # The rows that only filled the batch have not moved.
                before[live] = hidden_state[live]
                hidden_state[:] = before
        pushed = samples
        if push and (continuous := np.count_nonzero(~self._actions.chosen)):
            pushed = samples.astype(float)
            pushed[:, -continuous:] += push(noise, live)[:, -continuous:]
        return Decision(self.distribution.actions(pushed), outputs, samples)

    def gradients(
        self, inputs: np.ndarray, mask: np.ndarray, upstream: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Backpropagate each upstream gradient, and return [len(upstream), size].

        Each has a row for each step: by the outputs, and then by the distribution's own weights.
        """
        width, sums = self.distribution.width, np.zeros((len(upstream), self.size), np.float32)
        for row, gradient in zip(sums, upstream, strict=True):
            row[self.body_size :] = np.einsum("ij->j", gradient[:, width:])
        by_outputs = [np.ascontiguousarray(gradient[:, :width]) for gradient in upstream]
        if used := [index for index, gradient in enumerate(by_outputs) if gradient.any()]:
            sums[used, : self.body_size] = self.network.gradients(
                inputs, mask, [by_outputs[index] for index in used]
            )
        return sums

    def log_probability(self, decision: Decision) -> np.ndarray:
        """Return log-probabilities, of which the densities are in the actions' own units."""
        if self.greedy or decision.outputs is None or decision.samples is None:
            return np.zeros(len(decision.actions))
        found = self.distribution.log_probability(decision.outputs, decision.samples)
        return found - self.distribution.log_scale

    def features(
        self, observations: np.ndarray, actions: np.ndarray, mask: np.ndarray
    ) -> np.ndarray:
        """Return what the policy made of whole episodes' packed observations, the last included."""
        if not self._filter:
            return observations
        self._clear_memory(mask.shape[1])
        live = np.arange(mask.shape[1])
        beliefs, start = [self.sense(observations[: len(live)], live)], 0
        later = observations[len(live) :]
        for alive in mask[mask.any(axis=1)]:
            live = np.flatnonzero(alive)
            rows = slice(start, start + len(live))
            self._filter.advance(actions[rows], live)
            beliefs.append(self.sense(later[rows], live))
            start = rows.stop
        return np.concatenate(beliefs)

    def _sample(self, inputs: Any, masks: Masks, noise: Any) -> tuple[np.ndarray, np.ndarray]:
        outputs = masked_logits(self.network.step(inputs, self._all), masks)
        if noise is None:
            return outputs, self.distribution.mode(outputs)
        return outputs, self.distribution.sample(outputs, noise)

    def _clear_memory(self, episodes: int) -> None:
        self._all = np.arange(episodes)
        self.network.reset(episodes)
        if self._filter:
            self._filter.state = self._filter.first_state(episodes)


def joined(parts: Sequence[Parameters]) -> Parameters:
    """Return the parameters of several policies, end to end."""
    weights, moments = zip(*parts, strict=True)
    return parts[0] if len(parts) == 1 else Parameters(np.hstack(weights), np.hstack(moments))


def parts_of(parameters: Parameters, policies: Sequence[Policy]) -> list[Parameters]:
    """Undo `joined`."""
    if len(policies) == 1:
        return [parameters]
    sizes = [(each.size, each.preprocessor.first_moments().shape[1]) for each in policies]
    weights, moments = map(np.hsplit, parameters, np.cumsum(sizes, axis=0)[:-1].T)
    return [Parameters(*map(np.array, pair)) for pair in zip(weights, moments, strict=True)]

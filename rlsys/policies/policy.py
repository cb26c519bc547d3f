"""The learned policy: belief filter, input scaling, body and head."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np
from gymnasium import spaces

from rlsys.core.errors import InputError
from rlsys.core.moments import deviation, moments_of, no_moments
from rlsys.core.scenarios import Noise, Scenario
from rlsys.envs.spaces import array_space, as_array, is_image, outline
from rlsys.job.modules import import_callable
from rlsys.policies.belief import build_filter
from rlsys.policies.controller import Decision
from rlsys.policies.heads import Categorical, Gaussian
from rlsys.policies.network import Network, Perceptron
from rlsys.policies.spec import Parameters, PolicySpec

MAX_WEIGHTS = 200_000_000
_CLIP = np.float32(10)
_ONE_ROW = np.zeros(1, np.int64)


class Policy:
    """Call it with one raw observation for the most likely action. `reset` clears its memory."""

    def __init__(self, spec: PolicySpec, *, greedy: bool = True) -> None:
        self.spec = spec
        self.greedy = greedy or spec.deterministic
        config, actions = spec.config, spec.action_space
        self._filter = build_filter(spec.belief) if spec.belief else None
        self._observations = array_space(spec.observation_space)
        self._image = is_image(self._observations) and not self._filter
        if self._filter:
            self._shape: tuple[int, ...] = (self._filter.width,)
            bounded = np.full(self._shape, self._filter.bounded)
        else:
            self._shape = self._observations.shape
            bounded = ((self._observations.low >= 0) & (self._observations.high <= 1)).ravel()
        self._width = prod(self._shape)
        self._standardised = ~bounded & (config.normalize and not self._image)
        self._tracked = self._width if self._standardised.any() else 0
        self._flat = config.body in ("linear", "mlp", "recurrent")
        if config.input_scale and (len(config.input_scale) != self._width or self._image):
            raise InputError(
                f"policy.input_scale has {len(config.input_scale)} factors, but the policy has "
                f"{self._width} inputs. Give one for each, or none for images."
            )
        self._factors = np.array(config.input_scale, np.float32) if config.input_scale else None
        self.head: Categorical | Gaussian
        if isinstance(actions, spaces.Discrete):
            self.head = Categorical(actions)
        else:
            assert isinstance(actions, spaces.Box)
            self.head = Gaussian(actions, config.noise, config.learn_noise)
        self._first_head_weights = self.head.weights
        self.network = self.build_network(self.head.width)
        self.shapes = {**self.network.shapes, "head": self.head.weights.shape}
        self.body_size = sum(map(prod, self.network.shapes.values()))
        self.size = self.body_size + len(self.head.weights)
        if self.body_size > MAX_WEIGHTS:
            raise InputError(
                f"The policy has {self.body_size:,} weights, over the limit of {MAX_WEIGHTS:,}. "
                "Make policy.hidden smaller."
            )
        self._noise: Noise | None = None

    def __call__(self, observation: Any) -> Any:
        array = np.array(as_array(self.spec.observation_space, observation))
        if array.shape != self._observations.shape:
            raise InputError(
                f"The policy takes one observation of {outline(self.spec.observation_space)}, "
                f"not the shape {array.shape}."
            )
        action = self.act(array.astype(self._observations.dtype)[None], _ONE_ROW).actions[0]
        return int(action) if isinstance(self.head, Categorical) else action

    def reset(self) -> None:
        self._noise = None
        self._clear_memory(1)

    def build_network(self, outputs: int) -> Network:
        """Return a new body of this policy's kind."""
        body, hidden = self.spec.config.body, self.spec.config.hidden
        if body in ("linear", "mlp"):
            return Perceptron(self._width, hidden if body == "mlp" else (), outputs)
        if body == "cnn" and len(self._shape) != 3:
            raise InputError(
                f'policy.body = "cnn" needs images, but observations have the shape '
                f'{self._shape}. Use "mlp".'
            )
        from rlsys.policies import torch_networks as on_torch

        if body == "recurrent":
            return on_torch.RecurrentNetwork(self._width, hidden, outputs)
        if body == "cnn":
            return on_torch.TorchNetwork(
                lambda: on_torch.Convolutional(self._shape, hidden, outputs)
            )
        build = import_callable(body, self.spec.folder)
        return on_torch.user_network(build, body, self._shape, outputs)

    def initial(self, generator: np.random.Generator) -> Parameters:
        weights = np.concatenate([self.network.initial(generator), self._first_head_weights])
        return Parameters(weights.astype(np.float32), no_moments(self._tracked))

    def load(self, parameters: Parameters) -> None:
        # A copy, because results must not depend on how a transport aligned the array.
        weights, moments = parameters.weights.copy(), parameters.moments
        self.network.load(weights[: self.body_size])
        self.head.weights = weights[self.body_size :]
        if self._tracked:
            spread = deviation(moments)
            varies = self._standardised & (spread > 1e-7)
            self._mean = np.where(self._standardised, moments[1], 0).astype(np.float32)
            self._gain = (1 / np.where(varies, spread, 1)).astype(np.float32)
            # Until there are statistics, nothing is known to be an outlier.
            self._limit = np.where(varies, _CLIP, np.float32(np.inf))

    @property
    def standardisation(self) -> tuple[np.ndarray, np.ndarray]:
        """What is subtracted from each input, and what it is then multiplied by."""
        if not self._tracked:
            return np.zeros(self._width), np.ones(self._width)
        return self._mean, self._gain

    def begin(self, scenarios: Sequence[Scenario], horizon: int) -> None:
        self._clear_memory(len(scenarios))
        self._noise = None
        if not self.greedy:
            streams = [scenario.policy_stream() for scenario in scenarios]
            self._noise = Noise(streams, self.head.width, horizon, normal=self.head.normal_noise)

    def act(self, observations: np.ndarray, live: np.ndarray) -> Decision:
        features = self._filter.observe(observations, live) if self._filter else observations
        outputs = self.network.step(self.inputs(features), live)
        if self._noise:
            samples = self.head.sample(outputs, self._noise.draw(live))
        else:
            samples = self.head.mode(outputs)
        actions = self.head.actions(samples)
        if self._filter:
            self._filter.advance(actions, live)
        return Decision(actions, outputs, samples)

    @contextmanager
    def acting_greedily(self, greedy: bool) -> Iterator[None]:
        before, self.greedy = self.greedy, greedy or self.spec.deterministic
        try:
            yield
        finally:
            self.greedy = before

    @contextmanager
    def acting_through(self, body: Any) -> Iterator[None]:
        """Let something else, such as a population of candidates, stand in for the body."""
        before, self.network = self.network, body
        try:
            yield
        finally:
            self.network = before

    def log_probability(self, decision: Decision) -> np.ndarray:
        if self.greedy or decision.outputs is None or decision.samples is None:
            return np.zeros(len(decision.actions))
        return self.head.log_probability(decision.outputs, decision.samples)

    def features(
        self, observations: np.ndarray, actions: np.ndarray, mask: np.ndarray
    ) -> np.ndarray:
        """Return what the policy made of whole episodes' packed observations, the last included."""
        if not self._filter:
            return observations
        self._filter.reset(mask.shape[1])
        live = np.arange(mask.shape[1])
        beliefs, start = [self._filter.observe(observations[: len(live)], live)], 0
        later = observations[len(live) :]
        for alive in mask[mask.any(axis=1)]:
            live = np.flatnonzero(alive)
            rows = slice(start, start + len(live))
            self._filter.advance(actions[rows], live)
            beliefs.append(self._filter.observe(later[rows], live))
            start = rows.stop
        return np.concatenate(beliefs)

    def moments(self, features: np.ndarray) -> np.ndarray:
        """Return what `features` add to the running statistics."""
        return moments_of(features.reshape(len(features), -1)) if self._tracked else no_moments(0)

    def inputs(self, features: np.ndarray) -> np.ndarray:
        """Scale features for the body."""
        if self._image and not self._flat:
            return features
        inputs = features.reshape(len(features), -1).astype(np.float32, copy=False)
        if self._image:
            return inputs / 255
        if self._tracked:
            inputs = (inputs - self._mean) * self._gain
            np.minimum(np.maximum(inputs, -self._limit, out=inputs), self._limit, out=inputs)
        if self._factors is not None:
            inputs = inputs * self._factors
        return inputs if self._flat else inputs.reshape(-1, *self._shape)

    def _clear_memory(self, episodes: int) -> None:
        self.network.reset(episodes)
        if self._filter:
            self._filter.reset(episodes)

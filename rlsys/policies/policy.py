"""The learned policy: belief filter, input scaling, body and head."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from gymnasium import spaces

from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Noise, Purpose, Scenario
from rlsys.core.statistics import deviation, moments_of, no_moments
from rlsys.envs.batch import LAST_RESORT
from rlsys.envs.spaces import array_space, as_array, is_image, outline
from rlsys.job.modules import import_callable
from rlsys.policies.belief import build_filter
from rlsys.policies.controller import Decision
from rlsys.policies.heads import Categorical, Gaussian
from rlsys.policies.network import Network, Perceptron
from rlsys.policies.spec import PolicySpec

MAX_WEIGHTS = 200_000_000
_CLIP = np.float32(10)
_ONE_ROW = np.zeros(1, np.int64)


class Policy:
    """Call it with one raw observation for the most likely action. `reset` clears its memory.

    Args:
        greedy: False draws the actions, as in training.
        seed: Names those draws, where the policy is called one observation at a time.
    """

    def __init__(self, spec: PolicySpec, *, greedy: bool = True, seed: int = 0) -> None:
        self.spec = spec
        self._seed, self._episodes = seed, 0
        self.greedy = greedy or spec.deterministic
        config, actions = spec.config, spec.action_space
        self._filter = build_filter(spec.belief) if spec.belief else None
        self._observations = arrays = array_space(spec.observation_space)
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
        if self._image:
            low, high = (bound.astype(np.float32) for bound in (arrays.low, arrays.high))
            self._darkest, self._span = low if low.any() else None, np.maximum(high - low, 1)
            self._per_level = 1 / self._span
        self._noise: Noise | None = None
        self._clear_memory(1)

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
        self.begin([Scenario(self._seed, Purpose.EVALUATE, self._episodes)], LAST_RESORT)
        self._episodes += 1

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
                lambda: on_torch.Convolutional(self._shape, hidden, outputs), self._floats
            )
        build = import_callable(body, self.spec.folder)
        return on_torch.user_network(build, body, self._shape, outputs, self._floats)

    def initial(self, generator: np.random.Generator) -> Parameters:
        weights = np.concatenate([self.network.initial(generator), self._first_head_weights])
        return Parameters(weights.astype(np.float32), no_moments(self._tracked))

    def load(self, parameters: Parameters) -> None:
        # A copy, because results must not depend on how a transport aligned the array.
        weights = parameters.weights.copy()
        self.network.load(weights[: self.body_size])
        self.head.weights = weights[self.body_size :]
        self.standardise_by(parameters.moments)

    def standardise_by(self, moments: np.ndarray) -> None:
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
        count = len(scenarios)
        self._clear_memory(count)
        if not self.greedy:
            self._noise = Noise(count, self.head.width, horizon, normal=self.head.normal_noise)
            self.seek(np.arange(count), scenarios)

    def seek(self, rows: np.ndarray, scenarios: Sequence[Scenario], steps: int = 0) -> None:
        """Go on with the draws that the scenarios hold after so many steps."""
        if self._noise:
            self._noise.restart(rows, (scenario.policy_stream() for scenario in scenarios), steps)

    @property
    def memory(self) -> dict[str, np.ndarray]:
        """All that it remembers, a row for each episode. These arrays are the ones in use."""
        return {"body": self.network.memory, **(self._filter.state if self._filter else {})}

    def act(self, observations: np.ndarray, live: np.ndarray) -> Decision:
        return self.decide(self.sense(observations, live), live)

    def sense(self, observations: np.ndarray, live: np.ndarray, *, new: bool = True) -> np.ndarray:
        """Return the features of observations, which unless `new` were taken in already."""
        if not self._filter:
            return observations
        if new:
            self._filter.observe(observations, live)
        return self._filter.beliefs(live)

    def decide(
        self,
        features: np.ndarray,
        live: np.ndarray,
        colour: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
    ) -> Decision:
        """Args: `colour` changes the independent noise of the given rows into another."""
        outputs = self.network.step(self.inputs(features), live)
        if self._noise:
            noise = self._noise.draw(live)
            samples = self.head.sample(outputs, colour(noise, live) if colour else noise)
        else:
            samples = self.head.mode(outputs)
        actions = self.head.actions(samples)
        if self._filter:
            self._filter.advance(actions, live)
        return Decision(actions, outputs, samples)

    def gradients(
        self, inputs: np.ndarray, mask: np.ndarray, slopes: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Return [len(slopes), size], for slopes by the outputs and then by the head's weights."""
        width, sums = self.head.width, np.zeros((len(slopes), self.size), np.float32)
        for row, slope in zip(sums, slopes, strict=True):
            row[self.body_size :] = np.einsum("ij->j", slope[:, width:])
        by_outputs = [np.ascontiguousarray(slope[:, :width]) for slope in slopes]
        if used := [index for index, slope in enumerate(by_outputs) if slope.any()]:
            sums[used, : self.body_size] = self.network.gradients(
                inputs, mask, [by_outputs[index] for index in used]
            )
        return sums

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

    def moments(self, features: np.ndarray) -> np.ndarray:
        """Return what `features` add to the running statistics."""
        return moments_of(features.reshape(len(features), -1)) if self._tracked else no_moments(0)

    def inputs(self, features: np.ndarray) -> np.ndarray:
        """Scale features for the body."""
        if self._image and not self._flat:
            return features
        if self._image:
            return (self._levels(features) / self._span).reshape(len(features), -1)
        inputs = features.reshape(len(features), -1).astype(np.float32, copy=False)
        if self._tracked:
            inputs = (inputs - self._mean) * self._gain
            np.minimum(np.maximum(inputs, -self._limit, out=inputs), self._limit, out=inputs)
        if self._factors is not None:
            inputs = inputs * self._factors
        return inputs if self._flat else inputs.reshape(-1, *self._shape)

    def _clear_memory(self, episodes: int) -> None:
        self.network.reset(episodes)
        if self._filter:
            self._filter.state = self._filter.first_state(episodes)

    def _levels(self, images: np.ndarray) -> np.ndarray:
        return images if self._darkest is None else images - self._darkest

    def _floats(self, inputs: np.ndarray) -> np.ndarray:
        """Scale images so that their space's bounds are 0 and 1."""
        return self._levels(inputs) * self._per_level if inputs.dtype == np.uint8 else inputs

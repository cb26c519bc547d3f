"""The learned policy: belief filter, input scaling, body and head."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium import spaces

from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Noise, Purpose, Scenario
from rlsys.core.statistics import deviation, moments_of, no_moments
from rlsys.envs.actions import Actions
from rlsys.envs.batch import LAST_RESORT
from rlsys.envs.observations import Observations, numbers
from rlsys.envs.spaces import (
    array_space,
    has_pixel_range,
    is_image,
    is_picture,
    is_small,
    is_text,
    misfit,
    outline,
    picture_range,
)
from rlsys.job.modules import import_callable
from rlsys.policies.belief import build_filter
from rlsys.policies.controller import Decision, Masks
from rlsys.policies.distributions import build_distribution, masked_logits
from rlsys.policies.network import Network, Perceptron
from rlsys.policies.normalization import ClippingNormalizer, Normalizer
from rlsys.policies.spec import PolicySpec
from rlsys.policies.table import LookupTable
from rlsys.policies.text import TEXT_WIDTH, text_vectors

MAX_WEIGHTS = 200_000_000
# One image in so many counts towards the pixels' means.
_IMAGE_STRIDE = 13
_ONE_ROW = np.zeros(1, np.int64)


class Scaling(NamedTuple):
    """A body's input is (x − shift) · gain, held to ±limit, times factors, in the given shape."""

    #: The observation's parts in the order that x has them, each flat and with choices one-hot.
    parts: list[str]
    shape: tuple[int, ...]
    shift: np.ndarray
    gain: np.ndarray
    limit: np.ndarray
    factors: np.ndarray
    #: Whether log(1 + excess) is added beyond the limit, as `Normalizer` does.
    tails: bool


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
        config, space = spec.config, cast(Any, spec.observation_space)
        self._filter = build_filter(spec.belief) if spec.belief else None
        self._observations = Observations(space, any_length=True)
        self._actions, parts = Actions(spec.action_space), self._observations.parts
        #: The pictures that have encoders of their own, and the texts, by their fields' names.
        self._pictures = {} if self._filter else _encoded_pictures(spec, parts)
        #: Those of the pictures that are scaled by their bounds. The others are standardised.
        self._pixels = {
            name: part for name, part in self._pictures.items() if not _standardises(spec, part)
        }
        self._texts = [name for name, part in parts.items() if is_text(part)]
        # A perceptron learns little from small codes unless they are standardised.
        coded = config.encoders and config.body in ("linear", "mlp")
        looked_up = config.body == "table"
        self._image = is_image(space) and not (self._filter or self._pictures or looked_up)
        self._image = self._image and not (coded and is_small(space))
        others = spaces.Tuple(part for name, part in parts.items() if name not in self._pictures)
        arrays = array_space(others if self._pictures else space)
        if self._filter:
            self._shape: tuple[int, ...] = (self._filter.width,)
            bounded = np.full(self._shape, self._filter.bounded)
        else:
            bounded = ((arrays.low >= 0) & (arrays.high <= 1)).ravel()
            bounded = np.append(bounded, np.ones(TEXT_WIDTH * len(self._texts), bool))
            tables = (part for name, part in self._pictures.items() if name not in self._pixels)
            bounded = np.append(bounded, np.zeros(sum(prod(t.shape) for t in tables), bool))
            self._shape = bounded.shape if self._texts or self._pictures else arrays.shape
        self._width = prod(self._shape)
        # Only a Box can hold values outside its bounds.
        boxes = (part for name, part in parts.items() if name not in self._pixels)
        doubtful = spec.robust and any(isinstance(part, spaces.Box) for part in boxes)
        normalized = config.normalize and not (self._image or looked_up)
        self._normalizer: Normalizer | None = None
        if normalized and (not bounded.all() or (doubtful and not self._filter)):
            self._normalizer = (Normalizer if spec.robust else ClippingNormalizer)(bounded)
        self._flat = config.body in ("linear", "table", "mlp", "recurrent")
        self._centred = config.centre_images and self._image and not self._flat
        if config.input_scale and (len(config.input_scale) != self._width or self._image):
            raise InputError(
                f"policy.input_scale has {len(config.input_scale)} factors, but the policy has "
                f"{self._width} inputs. Give one for each, or none for images."
            )
        self._factors = np.array(config.input_scale, np.float32) if config.input_scale else None
        self.distribution = build_distribution(spec.action_space, config.noise, config.learn_noise)
        self._first_head_weights = self.distribution.weights
        self.network = self.build_network(self.distribution.width)
        self.shapes = {**self.network.shapes, "head": self.distribution.weights.shape}
        self.body_size = sum(map(prod, self.network.shapes.values()))
        self.size = self.body_size + len(self.distribution.weights)
        if self.body_size > MAX_WEIGHTS:
            raise InputError(
                f"The policy has {self.body_size:,} weights, over the limit of {MAX_WEIGHTS:,}. "
                "Make policy.hidden smaller."
            )
        if self._image:
            low, high = (bound.astype(np.float32) for bound in (arrays.low, arrays.high))
            self._low, self._span = low, np.maximum(high - low, 1)
            self._darkest = low if low.any() else None
            self._per_level = 1 / self._span
        self._ranges = [picture_range(picture) for picture in self._pixels.values()]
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

    def build_network(self, outputs: int) -> Network:
        """Return a new body of this policy's kind."""
        body, hidden = self.spec.config.body, self.spec.config.hidden
        if body in ("linear", "mlp"):
            return Perceptron(self._width, hidden if body == "mlp" else (), outputs)
        if body == "table":
            return LookupTable(self.spec.observation_space, outputs)
        if body == "cnn" and len(self._shape) != 3 and not self._pictures:
            raise InputError(
                f'policy.body = "cnn" needs images, but observations have the shape '
                f'{self._shape}. Use "mlp".'
            )
        from rlsys.policies import torch_networks as on_torch

        if self._pictures:
            texts = [TEXT_WIDTH] * len(self._texts)
            pictures = list(self._pictures.values())
            tables = sum(prod(p.shape) for p in pictures[: len(pictures) - len(self._pixels)])
            widths = [self._width - sum(texts) - tables, *texts]
            encoder = partial(on_torch.Encoder, widths, pictures)
            if body == "recurrent":
                return on_torch.RecurrentNetwork(encoder, hidden, outputs, self.floats)
            return on_torch.TorchNetwork(
                lambda: on_torch.encoded(encoder(), hidden, outputs), self.floats
            )
        if body == "recurrent":
            return on_torch.RecurrentNetwork(self._width, hidden, outputs)
        if body == "cnn":
            return on_torch.TorchNetwork(
                lambda: on_torch.Convolutional(self._shape, hidden, outputs), self.floats
            )
        build = import_callable(body, self.spec.folder)
        return on_torch.user_network(build, body, self._shape, outputs, self.floats)

    def initial(self, generator: np.random.Generator) -> Parameters:
        weights = np.concatenate([self.network.initial(generator), self._first_head_weights])
        tracked = self._width if self._centred or self._normalizer else 0
        return Parameters(weights.astype(np.float32), no_moments(tracked))

    def load(self, parameters: Parameters) -> None:
        # A copy, because results must not depend on how a transport aligned the array.
        weights = parameters.weights.copy()
        self.network.load(weights[: self.body_size])
        self.distribution.weights = weights[self.body_size :]
        self.standardise_by(parameters.moments)

    def standardise_by(self, moments: np.ndarray) -> None:
        if self._centred:
            self._darkest, levels = self._low, self._span
            if moments[0, 0]:
                # One gain serves all pixels: their own would blow up those that seldom change.
                usual = float(np.mean(deviation(moments) ** 2)) ** 0.5
                self._darkest = moments[1].reshape(self._shape).astype(np.float32)
                levels = np.clip(np.float32(4 * usual), levels / 8, levels)
            self._per_level = 1 / levels
        if self._normalizer:
            self._normalizer.load(moments)

    @property
    def standardisation(self) -> tuple[np.ndarray, np.ndarray]:
        """What is subtracted from each input, and what it is then multiplied by."""
        if not self._normalizer:
            return np.zeros(self._width), np.ones(self._width)
        return self._normalizer.shift, self._normalizer.gain

    def scaling(self) -> Scaling:
        """Describe what `inputs` and `floats` do together, for an export."""
        late = [*self._texts, *self._pictures]
        parts = [*(name for name in self._observations.parts if name not in late), *late]
        shift, gain = self.standardisation
        if self._image:
            shift, gain = shift if self._darkest is None else self._darkest, self._per_level
        limit = self._normalizer.limit if self._normalizer else np.inf
        factors = 1 if self._factors is None else self._factors
        blocks = [np.array(np.broadcast_arrays(shift.ravel(), gain.ravel(), limit, factors))]
        for picture, (low, span) in zip(self._pixels.values(), self._ranges, strict=True):
            blocks.append(np.tile([[low], [1 / span], [np.inf], [1]], prod(picture.shape)))
        numbers = np.hstack(blocks)
        shape = numbers.shape[1:] if self._flat or self._pictures else self._shape
        return Scaling(parts, shape, *numbers, tails=self.spec.robust)  # type: ignore[misc]

    def begin(self, scenarios: Sequence[Scenario], horizon: int) -> None:
        count = len(scenarios)
        self._clear_memory(count)
        if not self.greedy:
            self._noise = Noise(
                count, self.distribution.width, horizon, normal=self.distribution.normal_noise
            )
            self.seek(np.arange(count), scenarios)

    def seek(self, rows: np.ndarray, scenarios: Sequence[Scenario], steps: int = 0) -> None:
        """Go on with the draws that the scenarios hold after so many steps."""
        if self._noise:
            self._noise.restart(rows, (scenario.policy_stream() for scenario in scenarios), steps)

    @property
    def memory(self) -> dict[str, np.ndarray]:
        """All that it remembers, a row for each episode. These arrays are the ones in use."""
        return {"body": self.network.hidden_state, **(self._filter.state if self._filter else {})}

    def act(self, observations: np.ndarray, live: np.ndarray, masks: Masks = None) -> Decision:
        return self.decide(self.sense(observations, live), live, masks)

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
        masks: Masks = None,
        push: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
    ) -> Decision:
        """Args: `push` is told the rows' noise, and returns what to add to the actions drawn."""
        outputs = masked_logits(self.network.step(self.inputs(features), live), masks)
        if self._noise:
            noise = self._noise.draw(live)
            samples = self.distribution.sample(outputs, noise)
        else:
            samples = self.distribution.mode(outputs)
        actions = self.distribution.actions(samples + push(noise, live) if push else samples)
        if self._filter:
            self._filter.advance(actions, live)
        return Decision(actions, outputs, samples)

    def gradients(
        self, inputs: np.ndarray, mask: np.ndarray, slopes: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Return [len(slopes), size], for slopes by the outputs and then by the head's weights."""
        width, sums = self.distribution.width, np.zeros((len(slopes), self.size), np.float32)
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
        return self.distribution.log_probability(decision.outputs, decision.samples)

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

    def moments(self, features: Any, rows: np.ndarray | None = None) -> np.ndarray:
        """Return what `features`, or some rows of them, add to the running statistics."""
        if not (self._centred or self._normalizer):
            return no_moments(0)
        some = slice(None, None, _IMAGE_STRIDE if self._centred else 1)
        vectors = self._vectors(features[some if rows is None else rows[some]])
        return self._normalizer.moments(vectors) if self._normalizer else moments_of(vectors)

    def inputs(self, features: np.ndarray) -> np.ndarray:
        """Scale features for the body. A torch body takes pictures as they are, to save memory."""
        if self._pictures or (self._image and not self._flat):
            return features
        if self._image:
            return (self._levels(features) / self._span).reshape(len(features), -1)
        inputs = self._scaled(features)
        return inputs if self._flat else inputs.reshape(-1, *self._shape)

    def floats(self, inputs: np.ndarray) -> np.ndarray:
        """Finish `inputs`: scale pictures so that their space's bounds are 0 and 1."""
        if not self._pictures:
            return self._levels(inputs) * self._per_level if inputs.dtype == np.uint8 else inputs
        parts = [self._scaled(inputs)] if inputs.dtype.names or not self._pixels else []
        for name, (low, span) in zip(self._pixels, self._ranges, strict=True):
            picture = inputs[name] if inputs.dtype.names else inputs
            parts.append(
                ((picture - np.float32(low)) * np.float32(1 / span)).reshape(len(inputs), -1)
            )
        return np.concatenate(parts, 1, dtype=np.float32)

    def _vectors(self, features: np.ndarray) -> np.ndarray:
        """Return all but the pictures that are scaled by their bounds, flat."""
        if not features.dtype.names:
            return features.reshape(len(features), -1)
        sentences = [text_vectors(features[name]) for name in self._texts]
        tables = (features[name] for name in self._pictures if name not in self._pixels)
        flat = (table.reshape(len(features), -1) for table in tables)
        return np.hstack([numbers(features, self._pictures), *sentences, *flat])

    def _scaled(self, features: np.ndarray) -> np.ndarray:
        inputs = self._vectors(features)
        inputs = self._normalizer(inputs) if self._normalizer else np.asarray(inputs, np.float32)
        if self._factors is not None:
            inputs = inputs * self._factors
        return inputs

    def _clear_memory(self, episodes: int) -> None:
        self.network.reset(episodes)
        if self._filter:
            self._filter.state = self._filter.first_state(episodes)

    def _levels(self, images: np.ndarray) -> np.ndarray:
        return images if self._darkest is None else images - self._darkest


def _encoded_pictures(spec: PolicySpec, parts: dict[str, Any]) -> dict[str, Any]:
    """Return the parts that get a convolutional encoder, with the standardised ones first."""
    config, space = spec.config, cast(Any, spec.observation_space)
    if not config.encoders or config.body not in ("cnn", "recurrent"):
        return {}
    if config.body == "cnn" and is_image(space) and not is_small(space):
        return {}  # The plain convolutions are its encoder.
    pictures = [(name, part) for name, part in parts.items() if is_picture(part)]
    return dict(sorted(pictures, key=lambda pair: not _standardises(spec, pair[1])))


def _standardises(spec: PolicySpec, picture: spaces.Box) -> bool:
    return spec.robust and spec.config.normalize and not has_pixel_range(picture)

"""From observations to a network's inputs: flattening, normalisation and the scaling of images."""

from functools import reduce
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium import spaces

from rlsys.core.errors import InputError
from rlsys.core.robust import robust_merge
from rlsys.core.statistics import deviation, merge_moments, moments_of, no_moments
from rlsys.envs.observations import Observations, numbers
from rlsys.envs.spaces import (
    array_space,
    has_pixel_range,
    is_image,
    is_picture,
    is_small,
    is_text,
    picture_range,
)
from rlsys.policies.belief import Filter
from rlsys.policies.normalization import ClippingNormalizer, Normalizer
from rlsys.policies.spec import PolicySpec
from rlsys.policies.text import TEXT_WIDTH, text_vectors

# Only every 13th image counts towards the pixels' means.
_IMAGE_STRIDE = 13
# About this many values at a time are added to the running statistics.
_MOMENTS_VALUES = 2**20


class Scaling(NamedTuple):
    """A network's input is (x − shift) · gain, held to ±limit, times factors, in `shape`."""

    #: The observation's parts in the order that x has them, each flat and with choices one-hot.
    parts: list[str]
    shape: tuple[int, ...]
    shift: np.ndarray
    gain: np.ndarray
    limit: np.ndarray
    factors: np.ndarray
    #: Whether log(1 + excess) is added beyond the limit, as `Normalizer` does.
    tails: bool


class Preprocessor:
    """Takes *features*: rows of observations, or the beliefs of a filter if there is one."""

    def __init__(self, spec: PolicySpec, belief: Filter | None) -> None:
        config, space = spec.config, cast(Any, spec.observation_space)
        self._robust = spec.robust
        self._parts = parts = Observations(space).parts
        #: The pictures that have encoders of their own, and the texts, by their fields' names.
        self.pictures = {} if belief else _encoded_pictures(spec, parts)
        #: Those of the pictures that are scaled by their bounds. The others are standardised.
        self._pixels = {
            name: part for name, part in self.pictures.items() if not _standardises(spec, part)
        }
        self._texts = [name for name, part in parts.items() if is_text(part)]
        # A perceptron learns little from small codes unless they are standardised.
        coded = config.encoders and config.body in ("linear", "mlp")
        looked_up = config.body == "table"
        self._image = is_image(space) and not (belief or self.pictures or looked_up)
        self._image = self._image and not (coded and is_small(space))
        others = spaces.Tuple(part for name, part in parts.items() if name not in self.pictures)
        arrays = array_space(others if self.pictures else space)
        if belief:
            self.shape: tuple[int, ...] = (belief.width,)
            bounded = np.full(self.shape, belief.bounded)
        else:
            bounded = ((arrays.low >= 0) & (arrays.high <= 1)).ravel()
            bounded = np.append(bounded, np.ones(TEXT_WIDTH * len(self._texts), bool))
            tables = (part for name, part in self.pictures.items() if name not in self._pixels)
            bounded = np.append(bounded, np.zeros(sum(prod(t.shape) for t in tables), bool))
            self.shape = bounded.shape if self._texts or self.pictures else arrays.shape
        self.width = prod(self.shape)
        # Only a Box can hold values outside its bounds.
        boxes = (part for name, part in parts.items() if name not in self._pixels)
        doubtful = spec.robust and any(isinstance(part, spaces.Box) for part in boxes)
        normalized = config.normalize and not (self._image or looked_up)
        self._normalizer: Normalizer | None = None
        if normalized and (not bounded.all() or (doubtful and not belief)):
            self._normalizer = (Normalizer if spec.robust else ClippingNormalizer)(bounded)
        self._flat = config.body in ("linear", "table", "mlp", "recurrent")
        self._centred = config.centre_images and self._image and not self._flat
        if config.input_scale and (len(config.input_scale) != self.width or self._image):
            raise InputError(
                f"policy.input_scale has {len(config.input_scale)} factors, but the policy has "
                f"{self.width} inputs. Give one for each, or none for images."
            )
        self._factors = np.array(config.input_scale, np.float32) if config.input_scale else None
        if self._image:
            low, high = (bound.astype(np.float32) for bound in (arrays.low, arrays.high))
            self._low, self._span = low, np.maximum(high - low, 1)
            self._darkest = low if low.any() else None
            self._per_level = 1 / self._span
        self._ranges = [picture_range(picture) for picture in self._pixels.values()]

    def first_moments(self) -> np.ndarray:
        return no_moments(self.width if self._centred or self._normalizer else 0)

    def vector_widths(self) -> list[int]:
        """Return the widths of the inputs that precede the pictures: the numbers, and each text."""
        texts = [TEXT_WIDTH] * len(self._texts)
        tables = (part for name, part in self.pictures.items() if name not in self._pixels)
        return [self.width - sum(texts) - sum(prod(table.shape) for table in tables), *texts]

    def standardise_by(self, moments: np.ndarray) -> None:
        if self._centred:
            self._darkest, levels = self._low, self._span
            if moments[0, 0]:
                # One gain serves all pixels: their own would blow up those that seldom change.
                usual = float(np.mean(deviation(moments) ** 2)) ** 0.5
                self._darkest = moments[1].reshape(self.shape).astype(np.float32)
                levels = np.clip(np.float32(4 * usual), levels / 8, levels)
            self._per_level = 1 / levels
        if self._normalizer:
            self._normalizer.load(moments)

    @property
    def standardisation(self) -> tuple[np.ndarray, np.ndarray]:
        """What is subtracted from each input, and what it is then multiplied by."""
        if not self._normalizer:
            return np.zeros(self.width), np.ones(self.width)
        return self._normalizer.shift, self._normalizer.gain

    @property
    def image_scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """The same for an image's bytes. The second is a new array whenever either changes."""
        return self._low if self._darkest is None else self._darkest, self._per_level

    def scaling(self) -> Scaling:
        """Describe what `inputs` and `floats` do together, for an export."""
        late = [*self._texts, *self.pictures]
        parts = [*(name for name in self._parts if name not in late), *late]
        shift, gain = self.standardisation
        if self._image:
            shift, gain = self.image_scaling
        limit = self._normalizer.limit if self._normalizer else np.inf
        factors = 1 if self._factors is None else self._factors
        blocks = [np.array(np.broadcast_arrays(shift.ravel(), gain.ravel(), limit, factors))]
        for picture, (low, span) in zip(self._pixels.values(), self._ranges, strict=True):
            blocks.append(np.tile([[low], [1 / span], [np.inf], [1]], prod(picture.shape)))
        numbers = np.hstack(blocks)
        shape = numbers.shape[1:] if self._flat or self.pictures else self.shape
        return Scaling(parts, shape, *numbers, tails=self._robust)  # type: ignore[misc]

    def moments(self, features: Any, rows: np.ndarray | None = None) -> np.ndarray:
        """Return what `features`, or some rows of them, add to the running statistics."""
        if not (self._centred or self._normalizer):
            return no_moments(0)
        stride = _IMAGE_STRIDE if self._centred else 1
        rows = (np.arange(len(features)) if rows is None else rows)[::stride]
        # Each piece has rows from all over the batch, and is small beside wide observations.
        count = max(1, len(rows) * self.width // _MOMENTS_VALUES)
        pieces = (
            self._vectors(features[rows[at::count]]) for at in range(min(count, len(rows) or 1))
        )
        if self._normalizer:
            return reduce(robust_merge, map(self._normalizer.moments, pieces))
        return reduce(merge_moments, map(moments_of, pieces))

    def inputs(self, features: np.ndarray) -> np.ndarray:
        """Scale features for the network. Images for torch stay bytes, to save memory."""
        if self.pictures or (self._image and not self._flat):
            return features
        if self._image:
            return (self._levels(features) / self._span).reshape(len(features), -1)
        inputs = self._scaled(features)
        return inputs if self._flat else inputs.reshape(-1, *self.shape)

    def floats(self, inputs: np.ndarray) -> np.ndarray:
        """Finish `inputs`: scale pictures so that their space's bounds are 0 and 1."""
        if not self.pictures:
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
        tables = (features[name] for name in self.pictures if name not in self._pixels)
        flat = (table.reshape(len(features), -1) for table in tables)
        return np.hstack([numbers(features, self.pictures), *sentences, *flat])

    def _scaled(self, features: np.ndarray) -> np.ndarray:
        inputs = self._vectors(features)
        inputs = self._normalizer(inputs) if self._normalizer else np.asarray(inputs, np.float32)
        if self._factors is not None:
            inputs = inputs * self._factors
        return inputs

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

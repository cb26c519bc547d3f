"""Distributions over actions, and the derivatives that learning needs of them.

`outputs` is the body's [N, width] result. A sample is what was drawn, before it is clipped and
scaled to an action. Derivatives come in pairs: by the outputs, and by the head's own weights.
"""

from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsys.envs.actions import Actions

Derivative = tuple[np.ndarray, np.ndarray]
#: The output for an option that a mask forbids. Its probability and its derivatives are exactly 0.
FORBIDDEN = np.float32(-1e12)
# A mean may lie this far out, in half ranges, at no cost.
_REACH = 1.2


def masked_logits(outputs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """Apply [N, flags] action masks. A head's first outputs are those of its choices."""
    if masks is None:
        return outputs
    outputs = outputs.copy()
    outputs[:, : masks.shape[1]][~masks] = FORBIDDEN
    return outputs


def action_scale(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the action that a sample of 0 stands for, and what a sample of 1 adds to it."""
    # Some environments write the largest float where they mean no bound.
    bounded = (np.abs(low) < 1e30) & (np.abs(high) < 1e30)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return (high + low) / 2, (high - low) / 2


class Categorical:
    normal_noise, chooses = False, True

    def __init__(self, space: spaces.Discrete) -> None:
        self.width = int(space.n)
        self.weights = np.zeros(0, np.float32)
        self._start = int(space.start)

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(axis=1)

    def sample(self, outputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        # Gumbel-max: under the same noise, close policies nearly always pick the same action.
        return (outputs - np.log(-np.log(noise))).argmax(axis=1)

    def actions(self, samples: np.ndarray) -> np.ndarray:
        return samples + self._start if self._start else samples

    def log_probability(self, outputs: np.ndarray, samples: np.ndarray) -> np.ndarray:
        return _log_softmax(outputs)[np.arange(len(samples)), samples]

    def score(self, outputs: np.ndarray, samples: np.ndarray) -> Derivative:
        """The derivative of the samples' log-probability."""
        slope = -np.exp(_log_softmax(outputs))
        slope[np.arange(len(samples)), samples] += 1
        return slope, np.zeros((len(samples), 0), np.float32)

    def entropy(self, outputs: np.ndarray) -> tuple[np.ndarray, Derivative]:
        log_p = _log_softmax(outputs)
        p = np.exp(log_p)
        entropy = -(p * log_p).sum(axis=1)
        return entropy, (-p * (log_p + entropy[:, None]), np.zeros((len(p), 0), np.float32))

    def exploration_gradient(
        self, outputs: np.ndarray, share: float, bound_weight: float = 1
    ) -> np.ndarray:
        """The derivative of a bonus on the log-probabilities that are under a share of even.

        Unlike the entropy's, it doesn't vanish as an option becomes rare.
        """
        if not share:
            return np.zeros_like(outputs)
        p = np.exp(_log_softmax(outputs))
        rare = ((p < share / self.width) & (outputs != FORBIDDEN)).astype(np.float32)
        return 2 * share / self.width * (rare - p * rare.sum(axis=1, keepdims=True))


class Gaussian:
    """Independent normals, whose log deviations are the head's weights.

    Samples of −1 and 1 are the ends of a bounded action's range.
    """

    normal_noise, chooses = True, False

    def __init__(self, space: spaces.Box, noise: float, learn_noise: bool) -> None:
        self.width = int(np.prod(space.shape))
        self.weights = np.full(self.width, np.log(noise), np.float32)
        self._learn = np.float32(learn_noise)
        self._space = space
        self._low, self._high = space.low.ravel(), space.high.ravel()
        self._centre, self._radius = action_scale(self._low.astype(float), self._high.astype(float))
        self._bounded = (np.abs(self._low) < 1e30) & (np.abs(self._high) < 1e30)
        self._whole = not np.issubdtype(space.dtype, np.floating)

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def sample(self, outputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return outputs + np.exp(self.weights) * noise.astype(np.float32)

    def actions(self, samples: np.ndarray) -> np.ndarray:
        actions = np.minimum(
            np.maximum(self._centre + self._radius * samples, self._low), self._high
        )
        if self._whole:
            actions = actions.round()
        return actions.astype(self._space.dtype).reshape(-1, *self._space.shape)

    def log_probability(self, outputs: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """The log-density, in the action's own units, of the sample before it was clipped."""
        z = (samples - outputs) / np.exp(self.weights)
        log_deviation = self.weights + np.log(np.where(self._radius > 0, self._radius, 1))
        return -(z**2 / 2 + log_deviation + np.log(2 * np.pi) / 2).sum(axis=1)

    def score(self, outputs: np.ndarray, samples: np.ndarray) -> Derivative:
        """The derivative of the samples' log-probability."""
        deviation = np.exp(self.weights)
        z = (samples - outputs) / deviation
        return z / deviation, (z**2 - 1) * self._learn

    def entropy(self, outputs: np.ndarray) -> tuple[np.ndarray, Derivative]:
        entropy = (self.weights + np.log(2 * np.pi * np.e) / 2).sum()
        slope = np.zeros_like(outputs), np.full_like(outputs, self._learn)
        return np.full(len(outputs), entropy), slope

    def exploration_gradient(
        self, outputs: np.ndarray, share: float, bound_weight: float = 1
    ) -> np.ndarray:
        """The derivative of a cost on means beyond the bounds, where all draws act alike."""
        return (outputs.clip(-_REACH, _REACH) - outputs) * (
            self._bounded * np.float32(bound_weight)
        )


class Composite:
    """Independent parts: a Categorical for each choice, and then one Gaussian for all Boxes.

    A sample holds the number of each choice's option, and then the Gaussian's draws.
    """

    def __init__(self, space: Space, noise: float, learn_noise: bool) -> None:
        self._actions = actions = Actions(space)
        self._flags, self._choices = actions.flags, len(actions.options)
        low, high = (bound[~actions.chosen] for bound in (actions.low, actions.high))
        self._normal = Gaussian(spaces.Box(low, high, dtype=np.float64), noise, learn_noise)
        self.chooses = self._flags > 0
        self.width, self.normal_noise = self._flags + self._normal.width, self._normal.width > 0
        # Choices with equally many options are computed together.
        self._groups = []
        for options in sorted(set(actions.options.tolist())):
            choices = np.flatnonzero(actions.options == options)
            columns = (actions.starts[choices, None] + np.arange(options)).ravel()
            self._groups.append((Categorical(spaces.Discrete(options)), choices, columns))

    @property
    def weights(self) -> np.ndarray:
        return self._normal.weights

    @weights.setter
    def weights(self, weights: np.ndarray) -> None:
        self._normal = copy(self._normal)  # A copy of this head must not change the original.
        self._normal.weights = weights

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        samples = np.zeros((len(outputs), self._choices), np.float32)
        for head, choices, _, logits in self._parts(outputs):
            samples[:, choices] = head.mode(logits).reshape(len(outputs), -1)
        return np.hstack([samples, outputs[:, self._flags :]])

    def sample(self, outputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        uniform, flags = noise[:, : self._flags], self._flags
        if self.normal_noise and flags:
            from scipy.special import ndtr

            uniform = ndtr(uniform)
        drawn = self._normal.sample(outputs[:, flags:], noise[:, flags:])
        perturbed = np.hstack([outputs[:, :flags] - np.log(-np.log(uniform)), drawn])
        return self.mode(perturbed).astype(np.float32)

    def actions(self, samples: np.ndarray) -> np.ndarray:
        actions, chosen = self._actions, self._actions.chosen
        values = np.empty((len(samples), len(chosen)))
        values[:, chosen] = actions.low[chosen] + samples[:, : self._choices]
        if self.normal_noise:
            values[:, ~chosen] = self._normal.actions(samples[:, self._choices :])
        return actions.rows(np.where(actions.whole, np.nan_to_num(values).round(), values))

    def log_probability(self, outputs: np.ndarray, samples: np.ndarray) -> np.ndarray:
        total = self._normal.log_probability(outputs[:, self._flags :], samples[:, self._choices :])
        for head, choices, _, logits in self._parts(outputs):
            each = head.log_probability(logits, samples[:, choices].astype(int).ravel())
            total += each.reshape(len(outputs), -1).sum(axis=1)
        return total

    def score(self, outputs: np.ndarray, samples: np.ndarray) -> Derivative:
        """The derivative of the samples' log-probability."""
        slope, rest = np.empty_like(outputs), slice(self._flags, None)
        slope[:, rest], own = self._normal.score(outputs[:, rest], samples[:, self._choices :])
        for head, choices, columns, logits in self._parts(outputs):
            each, _ = head.score(logits, samples[:, choices].astype(int).ravel())
            slope[:, columns] = each.reshape(len(outputs), -1)
        return slope, own

    def entropy(self, outputs: np.ndarray) -> tuple[np.ndarray, Derivative]:
        slope = np.zeros_like(outputs)
        total, (_, own) = self._normal.entropy(outputs[:, self._flags :])
        for head, _, columns, logits in self._parts(outputs):
            entropy, (each, _) = head.entropy(logits)
            total += entropy.reshape(len(outputs), -1).sum(axis=1)
            slope[:, columns] = each.reshape(len(outputs), -1)
        return total, (slope, own)

    def exploration_gradient(
        self, outputs: np.ndarray, share: float, bound_weight: float = 1
    ) -> np.ndarray:
        slope = np.zeros_like(outputs)
        slope[:, self._flags :] = self._normal.exploration_gradient(
            outputs[:, self._flags :], share, bound_weight
        )
        for head, _, columns, logits in self._parts(outputs):
            slope[:, columns] = head.exploration_gradient(logits, share).reshape(len(outputs), -1)
        return slope

    def _parts(self, outputs: np.ndarray) -> Iterator[tuple[Categorical, Any, Any, np.ndarray]]:
        """Yield each group with its [N · choices, options] logits."""
        for head, choices, columns in self._groups:
            yield head, choices, columns, outputs[:, columns].reshape(-1, head.width)


ActionDistribution = Categorical | Gaussian | Composite


def build_distribution(space: Space, noise: float, learn_noise: bool) -> ActionDistribution:
    if isinstance(space, spaces.Discrete):
        return Categorical(space)
    if isinstance(space, spaces.Box):
        return Gaussian(space, noise, learn_noise)
    return Composite(space, noise, learn_noise)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))

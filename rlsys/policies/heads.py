"""Distributions over actions, and the derivatives that REINFORCE needs of them.

`outputs` is the body's [N, width] result. A sample is what was drawn, before it is clipped and
scaled to an action. Derivatives come in pairs: by the outputs, and by the head's own weights.
"""

import numpy as np
from gymnasium import spaces

Derivative = tuple[np.ndarray, np.ndarray]


class Categorical:
    normal_noise = False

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


class Gaussian:
    """Independent normals, whose log deviations are the head's weights.

    Samples of −1 and 1 are the ends of a bounded action's range.
    """

    normal_noise = True

    def __init__(self, space: spaces.Box, noise: float, learn_noise: bool) -> None:
        self.width = int(np.prod(space.shape))
        self.weights = np.full(self.width, np.log(noise), np.float32)
        self._learn = np.float32(learn_noise)
        self._space = space
        self._low, self._high = space.low.ravel(), space.high.ravel()
        # Some environments write the largest float where they mean no bound.
        low, high = self._low.astype(float), self._high.astype(float)
        bounded = (np.abs(low) < 1e30) & (np.abs(high) < 1e30)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self._centre, self._radius = (high + low) / 2, (high - low) / 2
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


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))

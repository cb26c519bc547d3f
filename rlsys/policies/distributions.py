"""The built-in action distributions on NumPy, with gradients that are derived by hand for speed.

`outputs` is the network's [N, width] result. A sample is what was drawn, before it is clipped and
scaled to an action. Gradients come in pairs: by the outputs, and by the distribution's own weights.
`torch_distributions` has the functions whose gradients they are.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsys.envs.actions import INFINITE, Actions
from rlsys.policies.spec import PolicySpec

Gradients = tuple[np.ndarray, np.ndarray]
Terms = tuple[np.ndarray, Gradients, np.ndarray, Gradients, np.ndarray]
#: The output for an option that a mask forbids. Its probability and its gradients are exactly 0.
FORBIDDEN = np.float32(-1e12)
# A mean may lie this far out, in half ranges, at no cost.
_REACH = 1.2


def masked_logits(outputs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """Apply [N, flags] action masks. The first outputs are the logits of the choices."""
    if masks is None:
        return outputs
    outputs = outputs.copy()
    outputs[:, : masks.shape[1]][~masks] = FORBIDDEN
    return outputs


def is_continuous(space: Space) -> bool:
    """Whether a space of actions is made of Boxes alone."""
    return not Actions(space).flags


def action_scale(
    low: np.ndarray, high: np.ndarray, scaled: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Return the action that a sample of 0 stands for, and what a sample of 1 adds to it.

    Args:
        scaled: The job's `policy.scale_actions`.
    """
    bounded = (np.abs(low) < INFINITE) & (np.abs(high) < INFINITE) & scaled
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return (high + low) / 2, (high - low) / 2


class Differentiable(ABC):
    """What a learner needs of a distribution."""

    @abstractmethod
    def log_probability(self, outputs: np.ndarray, samples: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def score(self, outputs: np.ndarray, samples: np.ndarray) -> Gradients:
        """The gradient of the samples' log-probability."""

    @abstractmethod
    def entropy(self, outputs: np.ndarray) -> tuple[np.ndarray, Gradients]: ...

    @abstractmethod
    def exploration_gradient(
        self, outputs: np.ndarray, share: float, bound_weight: float = 1
    ) -> np.ndarray: ...

    def terms(
        self, outputs: np.ndarray, samples: np.ndarray, share: float, bound_weight: float
    ) -> Terms:
        """Return what the four methods above do, for a subclass to share their work."""
        scored = self.log_probability(outputs, samples), self.score(outputs, samples)
        bonuses = self.exploration_gradient(outputs, share, bound_weight)
        return *scored, *self.entropy(outputs), bonuses


class Categorical(Differentiable):
    normal_noise, log_scale = False, 0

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

    def score(self, outputs: np.ndarray, samples: np.ndarray) -> Gradients:
        return self._score(np.exp(_log_softmax(outputs)), samples)

    def entropy(self, outputs: np.ndarray) -> tuple[np.ndarray, Gradients]:
        log_p = _log_softmax(outputs)
        return self._entropy(log_p, np.exp(log_p))

    def exploration_gradient(
        self, outputs: np.ndarray, share: float, bound_weight: float = 1
    ) -> np.ndarray:
        """The gradient of (2 · share / n) · Σ log p, over allowed options with p < share / n.

        Unlike the entropy's gradient, it doesn't vanish as an option becomes rare.
        """
        return self._exploration(outputs, np.exp(_log_softmax(outputs)), share)

    def terms(
        self, outputs: np.ndarray, samples: np.ndarray, share: float, bound_weight: float
    ) -> Terms:
        log_p = _log_softmax(outputs)
        p, chosen = np.exp(log_p), log_p[np.arange(len(samples)), samples]
        bonuses = self._exploration(outputs, p, share)
        return chosen, self._score(p, samples), *self._entropy(log_p, p), bonuses

    def _score(self, p: np.ndarray, samples: np.ndarray) -> Gradients:
        gradient = -p
        gradient[np.arange(len(samples)), samples] += 1
        return gradient, np.zeros((len(samples), 0), np.float32)

    def _entropy(self, log_p: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, Gradients]:
        entropy = -(p * log_p).sum(axis=1)
        return entropy, (-p * (log_p + entropy[:, None]), np.zeros((len(p), 0), np.float32))

    def _exploration(self, outputs: np.ndarray, p: np.ndarray, share: float) -> np.ndarray:
        if not share:
            return np.zeros_like(outputs)
        rare = ((p < share / self.width) & (outputs != FORBIDDEN)).astype(np.float32)
        return 2 * share / self.width * (rare - p * rare.sum(axis=1, keepdims=True))


class Gaussian(Differentiable):
    """Independent normals, whose log deviations are the distribution's own weights.

    Samples of −1 and 1 are the ends of a bounded action's range.
    """

    normal_noise, log_scale = True, 0

    def __init__(
        self, space: spaces.Box, noise: float, learn_noise: bool, scaled: bool = True
    ) -> None:
        self.width = int(np.prod(space.shape))
        self.weights = np.full(self.width, np.log(noise), np.float32)
        self._learn = np.float32(learn_noise)
        self._space = space
        self._low, self._high = space.low.ravel(), space.high.ravel()
        self._centre, self._radius = action_scale(
            self._low.astype(float), self._high.astype(float), scaled
        )
        self._bounded = (np.abs(self._low) < INFINITE) & (np.abs(self._high) < INFINITE) & scaled
        radii = self._radius[self._radius > 0]
        self._log_constant = float(np.log(radii).sum() + self.width * np.log(2 * np.pi) / 2)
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
        return np.square(z).sum(axis=1) / -2 - (float(self.weights.sum()) + self._log_constant)

    def score(self, outputs: np.ndarray, samples: np.ndarray) -> Gradients:
        deviation = np.exp(self.weights)
        z = (samples - outputs) / deviation
        return z / deviation, (z**2 - 1) * self._learn

    def entropy(self, outputs: np.ndarray) -> tuple[np.ndarray, Gradients]:
        entropy = (self.weights + np.log(2 * np.pi * np.e) / 2).sum()
        gradient = np.zeros_like(outputs), np.full_like(outputs, self._learn)
        return np.full(len(outputs), entropy), gradient

    def exploration_gradient(
        self, outputs: np.ndarray, share: float, bound_weight: float = 1
    ) -> np.ndarray:
        """The gradient of −(bound_weight / 2) · Σ max(|mean| − 1.2, 0)², over bounded values.

        Far beyond a bound, all samples are clipped to one action, so no reward pulls a mean back.
        """
        return (np.minimum(np.maximum(outputs, -_REACH), _REACH) - outputs) * (
            self._bounded * np.float32(bound_weight)
        )


class Composite(Differentiable):
    """Independent parts: a Categorical for each choice, and then one Gaussian for all Boxes.

    A sample holds the number of each choice's option, and then the Gaussian's draws.
    """

    log_scale = 0

    def __init__(self, space: Space, noise: float, learn_noise: bool, scaled: bool = True) -> None:
        self._actions = actions = Actions(space)
        self._flags, self._choices = actions.flags, len(actions.options)
        low, high = (bound[~actions.chosen] for bound in (actions.low, actions.high))
        self._normal = Gaussian(spaces.Box(low, high, dtype=np.float64), noise, learn_noise, scaled)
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
        self._normal = copy(
            self._normal
        )  # A copy of this distribution must not change the original.
        self._normal.weights = weights

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        samples = np.zeros((len(outputs), self._choices), np.float32)
        for group, choices, _, logits in self._parts(outputs):
            samples[:, choices] = group.mode(logits).reshape(len(outputs), -1)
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
        for group, choices, _, logits in self._parts(outputs):
            each = group.log_probability(logits, samples[:, choices].astype(int).ravel())
            total += each.reshape(len(outputs), -1).sum(axis=1)
        return total

    def score(self, outputs: np.ndarray, samples: np.ndarray) -> Gradients:
        gradient, rest = np.empty_like(outputs), slice(self._flags, None)
        gradient[:, rest], own = self._normal.score(outputs[:, rest], samples[:, self._choices :])
        for group, choices, columns, logits in self._parts(outputs):
            each, _ = group.score(logits, samples[:, choices].astype(int).ravel())
            gradient[:, columns] = each.reshape(len(outputs), -1)
        return gradient, own

    def entropy(self, outputs: np.ndarray) -> tuple[np.ndarray, Gradients]:
        gradient = np.zeros_like(outputs)
        total, (_, own) = self._normal.entropy(outputs[:, self._flags :])
        for group, _, columns, logits in self._parts(outputs):
            entropy, (each, _) = group.entropy(logits)
            total += entropy.reshape(len(outputs), -1).sum(axis=1)
            gradient[:, columns] = each.reshape(len(outputs), -1)
        return total, (gradient, own)

    def exploration_gradient(
        self, outputs: np.ndarray, share: float, bound_weight: float = 1
    ) -> np.ndarray:
        gradient = np.zeros_like(outputs)
        gradient[:, self._flags :] = self._normal.exploration_gradient(
            outputs[:, self._flags :], share, bound_weight
        )
        for group, _, columns, logits in self._parts(outputs):
            gradient[:, columns] = group.exploration_gradient(logits, share).reshape(
                len(outputs), -1
            )
        return gradient

    def _parts(self, outputs: np.ndarray) -> Iterator[tuple[Categorical, Any, Any, np.ndarray]]:
        """Yield each group with its [N · choices, options] logits."""
        for group, choices, columns in self._groups:
            yield group, choices, columns, outputs[:, columns].reshape(-1, group.width)


def build_distribution(spec: PolicySpec) -> Any:
    space, config = spec.action_space, spec.config
    built_in: Any
    if isinstance(space, spaces.Discrete):
        built_in = Categorical(space)
    elif isinstance(space, spaces.Box):
        built_in = Gaussian(space, config.noise, config.learn_noise, config.scale_actions)
    else:
        built_in = Composite(space, config.noise, config.learn_noise, config.scale_actions)
    if not config.distribution:
        return built_in
    from rlsys.policies.torch_distributions import AutogradAdapter

    return AutogradAdapter(spec, built_in)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))

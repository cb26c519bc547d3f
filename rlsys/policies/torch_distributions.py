"""Action distributions in torch: the user's own, and the built-in one's differentiable form."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from rlsys.core.errors import InputError
from rlsys.envs.actions import Actions
from rlsys.job.modules import import_callable
from rlsys.policies.distributions import FORBIDDEN, Differentiable, Gradients, action_scale
from rlsys.policies.spec import PolicySpec

_ENTROPY_DRAWS = 8


class Distribution(ABC):
    """An action distribution, as pure functions of a network's [N, width] outputs.

    Samples of a Box are [N, size] floats, of which −1 and 1 stand for its bounds. Samples of a
    Discrete space are [N] option numbers from 0, whose logits are the first outputs. Samples of any
    other space are floats: the option number of each choice, and then the values of its Boxes.
    """

    #: Numbers that an algorithm may change as it trains, such as an ε. They travel as the last of
    #: the policy's weights, and get no gradient.
    schedule: tuple[float, ...] = ()

    def __init__(self, space: Space) -> None:
        self.space, actions = space, Actions(space)
        #: The number of options of all choices, plus that of continuous values.
        self.size = actions.flags + int((~actions.chosen).sum())

    @property
    def width(self) -> int:
        """The number of the network's outputs, which is at least `size`."""
        return self.size

    @abstractmethod
    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """Turn [N, size] standard normal noise into samples (the reparameterisation trick)."""

    @abstractmethod
    def mode(self, outputs: Tensor) -> Tensor:
        """Return the samples that a greedy policy takes."""

    @abstractmethod
    def log_probability(self, outputs: Tensor, samples: Tensor) -> Tensor:
        """Return [N] log-probabilities or log-densities."""

    def draw(self, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return samples with their log-probabilities."""
        return (samples := self.sample(outputs, noise)), self.log_probability(outputs, samples)

    def entropy(self, outputs: Tensor) -> Tensor:
        """Return [N] entropies: exact for Discrete actions, and estimated for continuous ones."""
        if isinstance(self.space, spaces.Discrete):
            options = torch.arange(self.size, device=outputs.device).repeat(len(outputs))
            log_p = self.log_probability(outputs.repeat_interleave(self.size, 0), options)
            log_p = log_p.reshape(-1, self.size).clamp(min=float(FORBIDDEN))
            return -(log_p.exp() * log_p).sum(1)
        if Actions(self.space).flags:
            raise NotImplementedError(f"it needs an entropy() for the actions {self.space}")
        # Fixed noise in opposite pairs and of variance 1, with which a Gaussian's is exact.
        half = np.random.default_rng(0).standard_normal((_ENTROPY_DRAWS // 2, self.size))
        noise = outputs.new_tensor(np.vstack([half, -half]) / np.sqrt((half**2).mean(axis=0)))
        repeated = outputs.repeat_interleave(_ENTROPY_DRAWS, 0)
        samples = self.sample(repeated, noise.repeat(len(outputs), 1))
        return -self.log_probability(repeated, samples).reshape(-1, _ENTROPY_DRAWS).mean(1)


class BuiltInDistribution(Distribution):
    """A categorical for each choice, and a Gaussian with its density in the actions' own units."""

    def __init__(self, space: Space, log_std: Tensor, scaled: bool = True) -> None:
        super().__init__(space)
        self._log_std, self._log_scale = log_std, _log_scale(space, scaled)
        self._widths = [*Actions(space).options.tolist(), len(log_std)]

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        options, normal = noise.split([self.size - self._widths[-1], self._widths[-1]], 1)
        gumbel = -(-torch.special.log_ndtr(options)).log()
        return self.mode(outputs + torch.cat([gumbel, self._log_std.exp() * normal], 1))

    def mode(self, outputs: Tensor) -> Tensor:
        if isinstance(self.space, spaces.Discrete):
            return outputs.argmax(1)
        *logits, means = outputs.split(self._widths, 1)
        return torch.cat([*(each.argmax(1, True).to(means.dtype) for each in logits), means], 1)

    def log_probability(self, outputs: Tensor, samples: Tensor) -> Tensor:
        (*logits, means), samples = (
            outputs.split(self._widths, 1),
            samples.reshape(len(outputs), -1),
        )
        z = (samples[:, len(logits) :] - means) / self._log_std.exp()
        total = -(z**2 / 2 + self._log_std + np.log(2 * np.pi) / 2).sum(1) - self._log_scale
        for choice, each in enumerate(logits):
            total = total + each.log_softmax(1).gather(1, samples[:, [choice]].long())[:, 0]
        return total

    def entropy(self, outputs: Tensor) -> Tensor:
        total = (self._log_std + np.log(2 * np.pi * np.e) / 2).sum().expand(len(outputs))
        for logits in outputs.split(self._widths, 1)[:-1]:
            total = total - (logits.softmax(1) * logits.log_softmax(1)).sum(1)
        return total


class AutogradAdapter(Differentiable):
    """Gives the user's `Distribution` the NumPy interface of the built-in ones."""

    normal_noise = True

    def __init__(self, spec: PolicySpec, built_in: Any) -> None:
        self._name = f"policy.distribution = {spec.config.distribution!r}"
        kind = import_callable(str(spec.config.distribution), spec.folder)
        self.actions, self._size = built_in.actions, built_in.width
        #: What a log-density of samples exceeds that of the actions by.
        self.log_scale = _log_scale(spec.action_space, spec.config.scale_actions)
        actions, example = Actions(spec.action_space), built_in.mode(np.zeros((2, self._size)))
        self._whole = example.dtype.kind == "i"
        self._options, self._starts = actions.options, actions.starts
        try:
            if not (isinstance(kind, type) and issubclass(kind, Distribution)):
                raise TypeError("it must be a subclass of rlsys.Distribution")
            self.own = kind(spec.action_space)
            self.width = int(self.own.width)
            self._weights = np.array(kind.schedule, np.float32)
            if self.width < self._size:
                raise ValueError(f"its width is {self.width}, and must be at least {self._size}")
            outputs, noise = torch.zeros(2, self.width), torch.zeros(2, self._size)
            samples = _shaped("sample", self.own.sample(outputs, noise), example.shape)
            _shaped("mode", self.own.mode(outputs), example.shape)
            _shaped("log_probability", self.own.log_probability(outputs, samples), (2,))
            _shaped("entropy", self.own.entropy(outputs), (2,))
        except Exception as error:
            raise InputError(
                f"Cannot use {self._name}: {str(error).rstrip('.')}. Correct the class, or remove "
                "the key for the built-in distribution."
            ) from error

    @property
    def weights(self) -> np.ndarray:
        return self._weights

    @weights.setter
    def weights(self, weights: np.ndarray) -> None:
        self._weights = weights
        if len(weights):
            self.own = copy(self.own)  # A copy of this distribution must not change the original.
            self.own.schedule = tuple(weights.tolist())

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        return self._checked(outputs, self.own.mode(_tensor(outputs)))

    def sample(self, outputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return self._checked(
            outputs, self.own.sample(*map(_tensor, (outputs, noise[:, -self._size :])))
        )

    def log_probability(self, outputs: np.ndarray, samples: np.ndarray) -> np.ndarray:
        return self.own.log_probability(_tensor(outputs), _tensor(samples)).detach().numpy()

    def score(self, outputs: np.ndarray, samples: np.ndarray) -> Gradients:
        drawn = _tensor(samples)
        return self._with_gradients(lambda x: self.own.log_probability(x, drawn), outputs)[1]

    def entropy(self, outputs: np.ndarray) -> tuple[np.ndarray, Gradients]:
        return self._with_gradients(self.own.entropy, outputs)

    def exploration_gradient(
        self, outputs: np.ndarray, share: float, bound_weight: float = 1
    ) -> np.ndarray:
        return np.zeros_like(outputs)

    def _with_gradients(
        self, function: Callable[[Tensor], Tensor], outputs: np.ndarray
    ) -> tuple[np.ndarray, Gradients]:
        with torch.enable_grad():
            values = function(leaf := _tensor(outputs).requires_grad_())
            gradient = torch.zeros_like(leaf)
            if values.requires_grad:
                (gradient,) = torch.autograd.grad(values.sum(), leaf)
        by_own = np.zeros((len(outputs), len(self.weights)), np.float32)
        return values.detach().numpy(), (gradient.numpy(), by_own)

    def _breaks_mask(self, outputs: np.ndarray, picked: np.ndarray) -> bool:
        """An export's made-up masks may forbid every option, and then any will do."""
        if not picked.size:
            return False
        allowed = outputs[:, : self._options.sum()] != FORBIDDEN
        possible = np.logical_or.reduceat(allowed, self._starts, 1)
        return bool((possible & ~np.take_along_axis(allowed, self._starts + picked, 1)).any())

    def _checked(self, outputs: np.ndarray, drawn: Tensor) -> np.ndarray:
        samples = drawn.detach().numpy().astype(np.int64 if self._whole else np.float32)
        picked = samples.reshape(len(samples), -1)[:, : len(self._options)].astype(int)
        known = ((picked >= 0) & (picked < self._options)).all()
        if not known or self._breaks_mask(outputs, picked):
            raise InputError(
                f"{self._name} chose an option that does not exist, or that the action mask "
                "forbids. Number options from 0, and treat the first outputs as their logits."
            )
        return samples


def torch_distribution(policy: Any, weights: Tensor) -> Distribution:
    """Return a policy's distribution, which is differentiable by the policy's `weights`."""
    if isinstance(policy.distribution, AutogradAdapter):
        return policy.distribution.own
    log_std, spec = weights[policy.body_size :], policy.spec
    log_std = log_std if spec.config.learn_noise else log_std.detach()
    return BuiltInDistribution(spec.action_space, log_std, spec.config.scale_actions)


def masked(outputs: Tensor, allowed: Tensor) -> Tensor:
    """Apply [N, flags] action masks, as `masked_logits` does."""
    flags = allowed.shape[1]
    logits = outputs[:, :flags].masked_fill(~allowed, float(FORBIDDEN))
    return torch.cat([logits, outputs[:, flags:]], 1)


def _log_scale(space: Space, scaled: bool) -> float:
    actions = Actions(space)
    _, radius = action_scale(actions.low[~actions.chosen], actions.high[~actions.chosen], scaled)
    return float(np.log(radius[radius > 0]).sum())


def _tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else torch.int64)


def _shaped(method: str, found: Any, shape: tuple[int, ...]) -> Tensor:
    if not isinstance(found, Tensor) or found.shape != shape:
        what = f"the shape {list(found.shape)}" if isinstance(found, Tensor) else "no tensor"
        raise ValueError(f"for 2 rows, {method}() gave {what} in place of {list(shape)}")
    return found

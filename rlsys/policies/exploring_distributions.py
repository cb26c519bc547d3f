"""The action distributions of SAC and DQN."""

from math import atanh, log, pi

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rlsys.policies.distributions import FORBIDDEN
from rlsys.policies.torch_distributions import Distribution

# The log deviation lies within this distance of its centre, and is 0 for an output of 0.
_CENTRE, _REACH = -1.5, 3.5
_SHIFT = atanh(-_CENTRE / _REACH)


class SquashedGaussian(Distribution):
    """The tanh of a Gaussian. The outputs are its means, and then its unbounded log deviations."""

    @property
    def width(self) -> int:
        return 2 * self.size

    def mode(self, outputs: Tensor) -> Tensor:
        return outputs[:, : self.size].tanh()

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        means, log_std = _normal(outputs)
        return means.addcmul(log_std.exp(), noise).tanh()

    def draw(self, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """This stays exact where the tanh rounds to ±1."""
        means, log_std = _normal(outputs)
        unsquashed = means.addcmul(log_std.exp(), noise)
        return unsquashed.tanh(), _log_density(unsquashed, noise, log_std)

    def log_probability(self, outputs: Tensor, samples: Tensor) -> Tensor:
        (means, log_std), unsquashed = _normal(outputs), samples.clamp(-0.999999, 0.999999).atanh()
        return _log_density(unsquashed, (unsquashed - means) / log_std.exp(), log_std)


def _normal(outputs: Tensor) -> tuple[Tensor, Tensor]:
    means, spreads = outputs.chunk(2, 1)
    return means, _CENTRE + _REACH * (spreads + _SHIFT).tanh()


def _log_density(unsquashed: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """Equation 26 of Haarnoja et al. (2018), with log(1 − tanh²u) = 2(log 2 + u − softplus(2u))."""
    terms = log_std.add(unsquashed - softplus(2 * unsquashed), alpha=2)
    constant = noise.shape[1] * (log(2 * pi) / 2 + 2 * log(2))
    return -constant - terms.addcmul(noise, noise, value=0.5).sum(1)


class EpsilonGreedy(Distribution):
    """Takes the allowed action with the highest output, or with probability ε any allowed one.

    Its `schedule` is ε. The last output is free for a dueling network's state value.
    """

    schedule = (0.05,)

    @property
    def width(self) -> int:
        return self.size + 1

    def mode(self, outputs: Tensor) -> Tensor:
        return outputs[:, : self.size].argmax(1)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        # Whether to explore follows from the noise's sum, which says nothing of its order.
        explores = torch.special.ndtr(noise.sum(1) / self.size**0.5) < self.schedule[0]
        any_allowed = noise.masked_fill(self._forbidden(outputs), -torch.inf).argmax(1)
        return torch.where(explores, any_allowed, self.mode(outputs))

    def log_probability(self, outputs: Tensor, samples: Tensor) -> Tensor:
        allowed, epsilon = ~self._forbidden(outputs), self.schedule[0]
        uniform = allowed.gather(1, samples[:, None])[:, 0] / allowed.sum(1)
        return (epsilon * uniform + (1 - epsilon) * (samples == self.mode(outputs))).log()

    def _forbidden(self, outputs: Tensor) -> Tensor:
        return outputs[:, : self.size] == float(FORBIDDEN)

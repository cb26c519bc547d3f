"""A policy's network (the actor) together with a critic, on one flat vector of weights."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from rlsys.policies.initialization import first_weights, is_orthogonal, orthogonal
from rlsys.policies.network import Network, chunks
from rlsys.policies.policy import Policy

#: From the gradients by the logits, the distribution's own weights and the values, to the flat one.
Backward = Callable[[np.ndarray, np.ndarray, np.ndarray], Any]


class ActorCritic:
    """A CNN or a GRU costs too much to have twice, so the critic is one more output of it.
    Any other actor gets a second network of its own kind.

    The weights are the policy's and then the critic's. For a torch network they are a tensor on
    its device, and so is their gradient. Only inputs, outputs and their gradients cross to it.

    Args:
        critic: One that has inputs of its own. All inputs are then pairs, with the actor's first.
    """

    def __init__(self, policy: Policy, device: str = "cpu", critic: Network | None = None) -> None:
        self.shared = not critic and policy.spec.config.body in ("cnn", "recurrent")
        self._width = width = policy.distribution.width
        self._config, self.networks = (
            policy.spec.config,
            [policy.build_network(width + self.shared)],
        )
        self.networks += [] if self.shared else [critic or policy.build_network(1, "critic")]
        for network in self.networks:
            network.move_to(device)
        self.to_device, self.to_host = self.networks[0].to_device, self.networks[0].to_host
        self._body, self._policy = policy.body_size, policy.size
        # Of each part of a shared network, the policy has the first rows and the critic the rest.
        own = [prod(shape) for shape in policy.network.shapes.values()]
        whole = [prod(shape) for shape in self.networks[0].shapes.values()]
        self._sizes = [(mine, size - mine) for mine, size in zip(own, whole, strict=True)]

    def initial_value(self, generator: np.random.Generator) -> np.ndarray:
        if not self.shared:
            return first_weights(self.networks[1], self._config, generator, "critic")
        weights = np.zeros(self.networks[0].size - self._body, np.float32)
        if is_orthogonal(self._config):  # They are a row of the last layer, and then its bias.
            weights[:-1] = orthogonal(1, len(weights) - 1, generator)[0]
        return weights

    def load(self, weights: Any) -> np.ndarray:
        """Return the distribution's own weights."""
        if self.shared:
            runs, starts = [], [0, self._policy]
            for sizes in self._sizes:
                runs += [weights[at : at + size] for at, size in zip(starts, sizes, strict=True)]
                starts = [at + size for at, size in zip(starts, sizes, strict=True)]
            self.networks[0].load(self.networks[0].concatenate(runs))
        else:
            self.networks[0].load(weights[: self._body])
            self.networks[1].load(weights[self._policy :])
        return self.to_host(weights[self._body : self._policy])

    def outputs(
        self, inputs: Callable[[slice], np.ndarray], hidden_states: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits and the value of one step from each hidden state, `size` at a time."""
        found = np.empty((len(hidden_states), self._width + 1), np.float32)
        for rows in chunks(len(hidden_states), size):
            present = np.ones((1, len(hidden_states[rows])), bool)
            given = inputs(rows), present, hidden_states[rows]
            found[rows, :-1], found[rows, -1] = self.differentiate(*given)[:2]
        return found[:, :-1], found[:, -1]

    def differentiate(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, Backward]:
        """Return the logits and the values of packed steps, as `Network.differentiate` does."""
        first, to_device = self.networks[0], self.to_device
        inputs, of_critic = inputs if isinstance(inputs, tuple) else (inputs, inputs)
        outputs, backward = first.differentiate_parts(inputs, mask, hidden_state)
        if not self.shared:
            values, critic = self.networks[1].differentiate_parts(of_critic, mask, hidden_state)

            def apart(by_logits: np.ndarray, by_own: np.ndarray, by_values: np.ndarray) -> Any:
                parts = *backward(by_logits), to_device(by_own), *critic(by_values[:, None])
                return first.concatenate(parts)

            return outputs, values[:, 0], apart

        def together(by_logits: np.ndarray, by_own: np.ndarray, by_values: np.ndarray) -> Any:
            found = backward(np.column_stack([by_logits, by_values]))
            cut = [
                (part[:size], part[size:])
                for part, (size, _) in zip(found, self._sizes, strict=True)
            ]
            actor, critic = zip(*cut, strict=True)
            return first.concatenate([*actor, to_device(by_own), *critic])

        return outputs[:, :-1], outputs[:, -1], together

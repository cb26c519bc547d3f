"""A policy's network (the actor) together with a critic."""

from collections.abc import Callable
from math import prod

import numpy as np

from rlsys.policies.network import chunks
from rlsys.policies.policy import Policy

#: From gradients by the outputs and by the values, to those by the actor and the critic.
Backward = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class ActorCritic:
    """A CNN or a GRU costs too much to have twice, so the critic is one more output of it.
    Any other actor gets a second network of its own kind.
    """

    def __init__(self, policy: Policy, device: str = "cpu") -> None:
        self.shared = policy.spec.config.body in ("cnn", "recurrent")
        width = policy.distribution.width
        self._networks = [
            policy.build_network(n) for n in ([width + 1] if self.shared else [width, 1])
        ]
        for network in self._networks:
            if hasattr(network, "move_to"):
                network.move_to(device)
        if self.shared:
            # The last layer's last row is the critic's. Every other weight is the policy's.
            own = policy.network.shapes
            self._is_actor = np.concatenate(
                [
                    np.arange(prod(shape)) < prod(own[n])
                    for n, shape in self._networks[0].shapes.items()
                ]
            )
            self._critic_at = np.flatnonzero(~self._is_actor)
            self._joint = np.zeros(len(self._is_actor), np.float32)

    def initial_value(self, generator: np.random.Generator) -> np.ndarray:
        if self.shared:
            return np.zeros(len(self._critic_at), np.float32)
        return self._networks[1].initial(generator)

    def load(self, actor: np.ndarray, critic: np.ndarray) -> None:
        if self.shared:
            self._joint[self._is_actor], self._joint[self._critic_at] = actor, critic
            self._networks[0].load(self._joint)
        else:
            self._networks[0].load(actor)
            self._networks[1].load(critic)

    def outputs(
        self, inputs: Callable[[slice], np.ndarray], hidden_states: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits and the value of one step from each hidden state, `size` at a time."""
        parts = []
        for rows in chunks(len(hidden_states), size):
            present = np.ones((1, len(hidden_states[rows])), bool)
            parts.append(self.differentiate(inputs(rows), present, hidden_states[rows])[:2])
        logits, values = map(np.concatenate, zip(*parts, strict=True))
        return logits, values

    def differentiate(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, Backward]:
        """Return the outputs and the values of packed steps, as `Network.differentiate` does."""
        outputs, backward = self._networks[0].differentiate(inputs, mask, hidden_state)
        if not self.shared:
            values, theirs = self._networks[1].differentiate(inputs, mask, hidden_state)
            return outputs, values[:, 0], lambda a, b: (backward(a), theirs(b[:, None]))

        def both(by_outputs: np.ndarray, by_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            gradient = backward(np.column_stack([by_outputs, by_values]))
            return gradient[self._is_actor], gradient[self._critic_at]

        return outputs[:, :-1], outputs[:, -1], both

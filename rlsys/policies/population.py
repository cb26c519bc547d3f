"""Many candidate networks acting in one batch, for policy search."""

from collections.abc import Callable

import numpy as np

from rlsys.policies.network import Network, Perceptron


class Population:
    """Stands in for a policy's network. Candidate c plays the c-th run of equally many episodes."""

    def __init__(self, build: Callable[[], Network]) -> None:
        self._build = build
        self._networks = [build()]
        self._stacked = isinstance(self._networks[0], Perceptron)
        self._count = 0

    def load(self, candidates: np.ndarray) -> None:
        self._count = len(candidates)
        if self._stacked:
            self._networks[0].load(candidates)
            return
        while len(self._networks) < self._count:
            self._networks.append(self._build())
        for network, weights in zip(self._networks, candidates, strict=False):
            network.load(weights)

    def reset(self, episodes: int) -> None:
        self.hidden_state = np.zeros((episodes, self._networks[0].hidden_width), np.float32)
        for network, own in zip(
            self._networks, np.split(self.hidden_state, self._count), strict=False
        ):
            network.hidden_state = own

    def step(self, inputs: np.ndarray, live: np.ndarray) -> np.ndarray:
        """Take the inputs of all episodes."""
        each = inputs.reshape(self._count, -1, *inputs.shape[1:])
        if self._stacked:
            return np.concatenate(self._networks[0].step(each, live))
        pairs = zip(self._networks, each, strict=False)
        return np.concatenate([network.step(own, live[: len(own)]) for network, own in pairs])

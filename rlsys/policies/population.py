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
        self._count = self._episodes = 0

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
        self._episodes, self.hidden_state = episodes, np.zeros((episodes, 0), np.float32)
        for network in self._networks:
            network.reset(episodes // self._count)

    def step(self, inputs: np.ndarray, live: np.ndarray) -> np.ndarray:
        each = self._episodes // self._count
        if self._stacked:
            # Every candidate's product keeps one shape, whoever else is in the batch or has ended.
            full = np.zeros((self._episodes, inputs.shape[1]), np.float32)
            full[live] = inputs
            outputs = self._networks[0].step(full.reshape(self._count, each, -1), live)
            return outputs.reshape(self._episodes, -1)[live]
        owners = live // each
        return np.concatenate(
            [
                self._networks[owner].step(inputs[owners == owner], live[owners == owner] % each)
                for owner in np.unique(owners)
            ]
        )

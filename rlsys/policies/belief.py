"""Filters that turn observations and actions into a belief about the hidden state.

An environment supplies the model as a dictionary of arrays, from `belief_model()`.
"""

from typing import Protocol

import numpy as np

from rlsys.core.errors import InputError

Model = dict[str, np.ndarray]


class Filter(Protocol):
    width: int
    #: Whether the belief lies within [0, 1], and so needs no standardising.
    bounded: bool

    def reset(self, episodes: int) -> None: ...

    def observe(self, observations: np.ndarray, live: np.ndarray) -> np.ndarray:
        """Take in one step's observations, and return the [len(live), width] beliefs."""

    def advance(self, actions: np.ndarray, live: np.ndarray) -> None: ...


class KalmanFilter:
    """For x' = A x + B a + c + N(0, Q) and y = H x + d + N(0, R), from N(mean, covariance).

    The belief is the state's mean followed by its variances.
    """

    KEYS = frozenset({"A", "B", "c", "Q", "H", "d", "R", "mean", "covariance"})
    bounded = False

    def __init__(self, model: Model) -> None:
        self._model = model
        self.width = 2 * len(model["mean"])
        self.reset(0)

    def reset(self, episodes: int) -> None:
        self._means = np.tile(self._model["mean"], (episodes, 1))
        # The covariance doesn't depend on what is observed, so the batch shares one.
        self._covariance = self._model["covariance"]

    def observe(self, observations: np.ndarray, live: np.ndarray) -> np.ndarray:
        h, d, r = (self._model[key] for key in "HdR")
        seen = h @ self._covariance
        gain = np.linalg.solve(seen @ h.T + r, seen)
        means = self._means[live]
        means += (observations.reshape(len(live), -1) - means @ h.T - d) @ gain
        self._means[live] = means
        covariance = self._covariance - seen.T @ gain
        self._covariance = (covariance + covariance.T) / 2
        return np.hstack([means, np.broadcast_to(self._covariance.diagonal(), means.shape)])

    def advance(self, actions: np.ndarray, live: np.ndarray) -> None:
        a, b, c, q = (self._model[key] for key in "ABcQ")
        self._means[live] = self._means[live] @ a.T + actions.reshape(len(live), -1) @ b.T + c
        self._covariance = a @ self._covariance @ a.T + q


class BayesFilter:
    """The exact belief of a finite POMDP with Discrete observations.

    The model is `start[s]`, `transition[a, s, s']` and `emission[a, s', o]`. The first
    observation of an episode is taken to say nothing.
    """

    KEYS = frozenset({"start", "transition", "emission"})
    bounded = True

    def __init__(self, model: Model) -> None:
        self._model = model
        self.width = len(model["start"])
        self.reset(0)

    def reset(self, episodes: int) -> None:
        self._beliefs = np.tile(self._model["start"], (episodes, 1))
        self._actions = np.full(episodes, -1)

    def observe(self, observations: np.ndarray, live: np.ndarray) -> np.ndarray:
        actions = self._actions[live]
        if (actions >= 0).all():
            likelihoods = self._model["emission"][actions, :, observations.argmax(axis=1)]
            joint = self._beliefs[live] * likelihoods
            self._beliefs[live] = joint / joint.sum(axis=1, keepdims=True)
        return self._beliefs[live]

    def advance(self, actions: np.ndarray, live: np.ndarray) -> None:
        moves = self._model["transition"][actions]
        self._beliefs[live] = np.einsum("bs,bst->bt", self._beliefs[live], moves)
        self._actions[live] = actions


def build_filter(model: Model) -> Filter:
    for kind in (KalmanFilter, BayesFilter):
        if model.keys() == kind.KEYS:
            return kind(model)
    raise InputError(
        f"The environment's belief_model() has the keys {sorted(model)}. Return "
        f"{sorted(KalmanFilter.KEYS)} for a Kalman filter, or {sorted(BayesFilter.KEYS)} for a "
        "finite one."
    )

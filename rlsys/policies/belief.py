"""Filters that turn observations and actions into a belief about the hidden state.

An environment supplies the model as a dictionary of arrays, from `belief_model()`.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from rlsys.core.errors import InputError

Model = dict[str, np.ndarray]


class Filter(Protocol):
    width: int
    #: Whether the belief lies within [0, 1], and so needs no standardising.
    bounded: bool
    #: The filter's whole state, with a row for each episode.
    state: dict[str, np.ndarray]

    def first_state(self, episodes: int) -> dict[str, np.ndarray]: ...

    def observe(self, observations: np.ndarray, live: np.ndarray) -> None: ...

    def advance(self, actions: np.ndarray, live: np.ndarray) -> None: ...

    def beliefs(self, live: np.ndarray) -> np.ndarray:
        """Return [len(live), width]."""


class KalmanFilter:
    """For x' = A x + B a + c + N(0, Q) and y = H x + d + N(0, R), from N(mean, covariance).

    The belief is the state's mean followed by its variances.
    """

    KEYS = frozenset({"A", "B", "c", "Q", "H", "d", "R", "mean", "covariance"})
    bounded = False

    def __init__(self, model: Model) -> None:
        self._model = model
        self.width = 2 * len(model["mean"])
        self.state = self.first_state(0)

    def first_state(self, episodes: int) -> dict[str, np.ndarray]:
        return {
            "means": np.tile(self._model["mean"], (episodes, 1)),
            "covariances": np.tile(self._model["covariance"], (episodes, 1, 1)),
            "ages": np.zeros(episodes, int),
        }

    def observe(self, observations: np.ndarray, live: np.ndarray) -> None:
        h, d, r = (self._model[key] for key in "HdR")
        for alike, rows, covariance in self._by_age(live):
            seen = h @ covariance
            gain = np.linalg.solve(seen @ h.T + r, seen)
            means = self.state["means"][rows]
            means += _times(
                observations[alike].reshape(len(rows), -1) - _times(means, h.T) - d, gain
            )
            covariance = covariance - seen.T @ gain
            self.state["means"][rows] = means
            self.state["covariances"][rows] = (covariance + covariance.T) / 2

    def advance(self, actions: np.ndarray, live: np.ndarray) -> None:
        a, b, c, q = (self._model[key] for key in "ABcQ")
        means = self.state["means"]
        means[live] = _times(means[live], a.T) + _times(actions.reshape(len(live), -1), b.T) + c
        for _, rows, covariance in self._by_age(live):
            self.state["covariances"][rows] = a @ covariance @ a.T + q
        self.state["ages"][live] += 1

    def beliefs(self, live: np.ndarray) -> np.ndarray:
        variances = self.state["covariances"].diagonal(0, 1, 2)
        return np.hstack([self.state["means"][live], variances[live]])

    def _by_age(self, live: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The covariance doesn't depend on what is observed, so episodes of one age share it."""
        ages = self.state["ages"][live]
        for age in set(ages.tolist()):
            rows = live[alike := ages == age]
            yield alike, rows, self.state["covariances"][rows[0]]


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
        self.state = self.first_state(0)

    def first_state(self, episodes: int) -> dict[str, np.ndarray]:
        beliefs = np.tile(self._model["start"], (episodes, 1))
        return {"beliefs": beliefs, "actions": np.full(episodes, -1)}

    def observe(self, observations: np.ndarray, live: np.ndarray) -> None:
        acted = self.state["actions"][live] >= 0
        rows, seen = live[acted], observations.argmax(axis=1)[acted]
        joint = self.beliefs(rows) * self._model["emission"][self.state["actions"][rows], :, seen]
        self.state["beliefs"][rows] = joint / joint.sum(axis=1, keepdims=True)

    def advance(self, actions: np.ndarray, live: np.ndarray) -> None:
        moves = self._model["transition"][actions]
        self.state["beliefs"][live] = np.einsum("bs,bst->bt", self.beliefs(live), moves)
        self.state["actions"][live] = actions

    def beliefs(self, live: np.ndarray) -> np.ndarray:
        return self.state["beliefs"][live]


def _times(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Multiply each row alone, so that its bits do not depend on how many there are."""
    return (rows[:, None] @ matrix)[:, 0]


def build_filter(model: Model) -> Filter:
    for kind in (KalmanFilter, BayesFilter):
        if model.keys() == kind.KEYS:
            return kind(model)
    raise InputError(
        f"The environment's belief_model() has the keys {sorted(model)}. Return "
        f"{sorted(KalmanFilter.KEYS)} for a Kalman filter, or {sorted(BayesFilter.KEYS)} for a "
        "finite one."
    )

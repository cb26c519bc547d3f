"""What a rollout needs of anything that acts."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlsys.core.scenarios import Scenario

#: As `BatchEnv.masks` gives them.
Masks = np.ndarray | None


class Decision(NamedTuple):
    actions: np.ndarray
    #: The distribution's parameters and the draws from it, if the actions come from one.
    outputs: np.ndarray | None = None
    samples: np.ndarray | None = None


class Controller(Protocol):
    def begin(self, scenarios: Sequence[Scenario], horizon: int) -> None:
        """Start a batch of episodes."""

    def act(self, observations: np.ndarray, live: np.ndarray, masks: Masks = None) -> Decision:
        """Choose allowed actions for the episodes numbered in `live`."""

    def log_probability(self, decision: Decision) -> np.ndarray:
        """Return the log-probability of each action. A certain one has 0."""


def padding(live: np.ndarray, count: int) -> np.ndarray:
    """Return the index that spreads the rows of `live` over a full batch, and fills the others.

    A row of a matrix product depends on the batch's shape, but not on the other rows. So on the
    full shape an episode has the same bits, whichever others have ended or are played elsewhere.
    """
    source = np.zeros(count, int)
    source[live] = np.arange(len(live))
    return source


def spread(decision: Decision, due: np.ndarray) -> Decision:
    """Give the decision of the rows that are due a row of zeros for each of the others."""

    def full(own: Any) -> Any:
        if own is None or len(own) == len(due):
            return own
        rows = np.zeros((len(due), *own.shape[1:]), own.dtype)
        rows[due] = own
        return rows

    return Decision(*map(full, decision))

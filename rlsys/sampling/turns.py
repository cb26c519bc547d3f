"""In a game, only the agents that are due choose an action. The others' rows wait.

The step loops go by the game's steps, with every agent's row in each. What is learned from or
stored has only an agent's own steps: each from its move until it is due again, or has left.
"""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from rlsys.policies.controller import Decision, Masks
from rlsys.sampling.batch import Batch


class PendingSteps:
    """In lanes, an agent's step is recorded when it is answered, which may be segments later.

    Until then its row repeats the observation, hidden state, mask and decision of its move.

    Args:
        rows: A place's, in which all of that is kept.
        hidden_states: The policy's own, for the rows in `span`.
    """

    def __init__(self, rows: dict[str, Any], span: slice, hidden_states: np.ndarray) -> None:
        self._rows, self._span, self._hidden_states = rows, span, hidden_states

    def begin(self, due: np.ndarray) -> np.ndarray:
        """A step of the game begins, before which these rows decide."""
        self._before = self._hidden_states.copy()
        return due

    def hold(self, decision: Decision, masks: Masks, due: np.ndarray) -> tuple[Decision, Masks]:
        """Take the decision of the rows that are due, and return each row's latest."""
        self._held("pending", due)[due] = True
        self._rows["moves"][self._span] += due
        for name, own in zip(Decision._fields, decision, strict=True):
            self._held(name, own)[due] = own
        if self._hidden_states.size:
            self._held("hidden_state", self._hidden_states)[due] = self._hidden_states[due]
            self._hidden_states[due] = self._before[due]
        forbidden = self._rows["held.forbidden"][self._span]
        forbidden[due] = False if masks is None else ~masks[due]
        held = (self._rows[f"held.{name}"][self._span].copy() for name in Decision._fields)
        return Decision(*held), ~forbidden if masks is not None or forbidden.any() else None

    def answered(self, due_or_ended: np.ndarray) -> np.ndarray:
        """After a step of the game, say which rows' moves it has answered."""
        pending = self._rows["held.pending"][self._span]
        answered = pending & due_or_ended & (self._rows["moves"][self._span] > 0)
        pending[answered] = False
        if self._hidden_states.size:
            self._hidden_states[answered] = self._rows["held.hidden_state"][self._span][answered]
        return answered

    def _held(self, name: str, like: Any) -> np.ndarray:
        if (key := f"held.{name}") not in self._rows:
            self._rows[key] = np.zeros((len(self._rows["moves"]), *like.shape[1:]), like.dtype)
        return self._rows[key][self._span]


def without_gaps(batch: Batch) -> Batch:
    """Move each lane's valid steps together, to its end, so that each is followed by its next."""
    ends = batch.ended.cumsum(axis=0)
    order = np.argsort(batch.valid, axis=0, kind="stable"), np.arange(batch.at.shape[1])
    moved = {f.name: getattr(batch, f.name)[order] for f in fields(batch)[2:-2]}
    # An episode that was cut while its agent waited ends with the agent's last whole step.
    episodes = np.vstack([(ends - batch.ended)[order], ends[-1:]])
    moved["ended"] = (episodes[1:] != episodes[:-1]) | ~moved["valid"]
    return replace(batch, **moved, info={key: each[order] for key, each in batch.info.items()})

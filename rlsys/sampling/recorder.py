"""Gathering the steps of some lanes into a `Batch`."""

from contextlib import suppress
from typing import Any

import numpy as np

from rlsys.envs.batch import BatchEnv, Step
from rlsys.envs.observations import float_fields
from rlsys.policies.controller import Decision, Masks
from rlsys.sampling.batch import Batch
from rlsys.sampling.features import FrameStream, is_stack
from rlsys.sampling.rollout import joined_infos


class Recorder:
    """Args: `flags` is the width of an action mask."""

    def __init__(self, steps: int, lanes: int, flags: int) -> None:
        #: Each block of features, in the order in which it was seen, and its hidden states.
        self._features: Any = None
        self._hidden_states: list[np.ndarray] = []
        #: The first row of each block of all lanes, and the rows of last observations.
        self._firsts: list[int] = []
        self._lasts: list[tuple[int, np.ndarray, int]] = []
        self._rows = 0
        self._steps: list[Any] = []
        self._infos: list[Any] = []
        self._masks, self.masked = np.ones((steps, lanes, flags), bool), False
        self._next_masks = self._masks.copy()
        self.valid = np.ones((steps, lanes), bool)

    def saw(self, features: np.ndarray, hidden_states: np.ndarray) -> None:
        if self._features is None:
            self._features = FrameStream() if is_stack(features) else []
        self._firsts.append(self._rows)
        self._features.append(features)
        self._hidden_states.append(hidden_states.copy())
        self._rows += len(features)

    def stepped(self, masks: Masks, decision: Decision, step: Step, ended: np.ndarray) -> None:
        if masks is not None:
            self._masks[len(self._steps)], self.masked = masks, True
            if self._steps:
                going = ~self._steps[-1][-1]
                self._next_masks[len(self._steps) - 1, going] = masks[going]
        self._steps.append((*decision, step.rewards, step.terminated, ended))
        self._infos.append(step.info)

    def saw_last(self, lanes: np.ndarray, features: np.ndarray, hidden_states: np.ndarray) -> None:
        """Keep the last observations of the lanes whose episodes the latest step has ended."""
        self._lasts.append((len(self._steps) - 1, lanes, self._rows))
        if isinstance(self._features, FrameStream):
            self._features.append_apart(features[lanes], lanes)
        else:
            self._features.append(features[lanes])
        self._hidden_states.append(hidden_states[lanes])
        self._rows += len(lanes)

    def saw_masks(self, env: BatchEnv, rows: np.ndarray, chosen: np.ndarray) -> None:
        """Keep the masks after the latest step, for chosen lanes whose next step won't be here."""
        if not (self._masks.size and np.count_nonzero(chosen)):
            return
        # An environment owes no mask once an episode is cut short. In mid-episode, it is asked
        # again before the next step, and raises then.
        with suppress(Exception):
            if (masks := env.masks(rows[chosen])) is not None:
                self._next_masks[len(self._steps) - 1, chosen] = masks

    def batch(self, faulty: bool) -> tuple[Batch, np.ndarray]:
        """Also return the logits. `faulty` says that there may be values that are not finite."""
        actions, logits, samples, rewards, *ends = map(np.array, zip(*self._steps, strict=True))
        shape, seen = self.valid.shape, self._features
        rows = np.add.outer(self._firsts, np.arange(shape[1]))
        after = rows[1:].copy()
        for t, lanes, first in self._lasts:
            after[t, lanes] = first + np.arange(len(lanes))
        info = joined_infos(self._infos, list(rewards))
        arrays: Any = (
            seen.frames() if isinstance(seen, FrameStream) else np.concatenate(seen),
            *(np.concatenate(self._hidden_states), rows[:-1], after, samples, actions),
            *(np.zeros(shape), rewards, *np.zeros((2, *shape)), *ends, self.valid),
            *(self._masks, self._next_masks),
            {key: each.reshape(*shape, *each.shape[1:]) for key, each in info.items()},
        )
        # Steps that are not valid count for nothing, which only holds if they are finite.
        for array in arrays if faulty else ():
            for values in float_fields(array) if isinstance(array, np.ndarray) else ():
                np.nan_to_num(values, copy=False, posinf=0, neginf=0)
        return Batch(*arrays), logits

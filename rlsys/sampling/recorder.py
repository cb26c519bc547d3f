"""Gathering the steps of some lanes into a `Batch`."""

from typing import Any

import numpy as np

from rlsys.envs.batch import Step
from rlsys.envs.observations import float_fields
from rlsys.policies.controller import Decision, Masks
from rlsys.policies.policy import Policy
from rlsys.sampling.batch import Batch, Frames
from rlsys.sampling.rollout import joined_infos


class Recorder:
    """Args: `flags` is the width of an action mask."""

    def __init__(self, steps: int, lanes: int, flags: int) -> None:
        self._at = np.arange(steps * lanes).reshape(steps, lanes)
        self._after, self._rows = self._at + lanes, (steps + 1) * lanes
        #: Features with their hidden states: before each step, and where episodes ended.
        self._seen: list[Any] = []
        self._last_seen: list[Any] = []
        self._steps: list[Any] = []
        self._infos: list[Any] = []
        self._masks, self.masked = np.ones((steps, lanes, flags), bool), False
        self.valid = np.ones((steps, lanes), bool)

    def saw(self, features: np.ndarray, hidden_states: np.ndarray) -> None:
        self._seen.append((features, hidden_states.copy()))

    def stepped(self, masks: Masks, decision: Decision, step: Step, ended: np.ndarray) -> None:
        if masks is not None:
            self._masks[len(self._steps)], self.masked = masks, True
        self._steps.append((*decision, step.rewards, step.terminated, ended))
        self._infos.append(step.info)

    def saw_last(self, lanes: np.ndarray, features: np.ndarray, hidden_states: np.ndarray) -> None:
        """Keep the last observations of the lanes whose episodes the latest step has ended."""
        if len(lanes):
            self._last_seen.append((features[lanes], hidden_states[lanes]))
            self._after[len(self._steps) - 1, lanes] = self._rows + np.arange(len(lanes))
            self._rows += len(lanes)

    def batch(self, policy: Policy, faulty: bool) -> Batch:
        """Args: `faulty` says that there may be values that are not finite."""
        actions, logits, samples, rewards, *ends = map(np.stack, zip(*self._steps, strict=True))
        blocks, hidden_states = zip(*self._seen, *self._last_seen, strict=True)
        first, shape = blocks[0], self._at.shape
        stacked = first.ndim == 4 and first.dtype == np.uint8 and 1 < first.shape[1] <= 16
        flat = (array.reshape(self._at.size, *array.shape[2:]) for array in (logits, samples))
        with np.errstate(all="ignore"):
            log_probabilities = policy.distribution.log_probability(*flat).reshape(shape)
        info = joined_infos(self._infos, list(rewards))
        arrays: Any = (
            Frames.of(blocks) if stacked else np.concatenate(blocks),
            *(np.concatenate(hidden_states), self._at, self._after, samples, actions),
            *(log_probabilities, rewards, *np.zeros((2, *shape)), *ends, self.valid, self._masks),
            {key: each.reshape(*shape, *each.shape[1:]) for key, each in info.items()},
        )
        # Steps that are not valid count for nothing, which only holds if they are finite.
        for array in arrays if faulty else ():
            for values in float_fields(array) if isinstance(array, np.ndarray) else ():
                np.nan_to_num(values, copy=False, posinf=0, neginf=0)
        return Batch(*arrays)

"""A trained policy in the user's hands, which acts on one observation or on a batch."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Purpose, Scenario
from rlsys.envs.batch import LAST_RESORT
from rlsys.envs.spaces import misfit
from rlsys.job.schema import Job
from rlsys.policies.policy import Policy
from rlsys.sampling.players import Learned


class LoadedPolicy(Policy):
    """Each row of a batch is an episode of its own, with its own hidden state and its own draws.

    Args:
        job: Where `evaluate` plays it by default.
    """

    def __init__(self, learned: Learned, job: Job, sample: bool = False, seed: int = 0) -> None:
        super().__init__(learned.spec, greedy=not sample, seed=seed)
        self.learned, self.job = learned, job
        self.load(learned.parameters)
        self.reset()

    def __call__(self, observation: Any, mask: Any = None) -> Any:
        """Take one observation, or a batch as a list or as a vector environment gives it."""
        batch = self._batch(observation)
        count = 1 if batch is None else len(batch)
        if count != len(self._all):
            self.reset(np.ones(count, bool))
        if batch is None:
            return super().__call__(observation, mask)
        if mask is None and self.spec.observed_masks:
            mask = self._observations.nested(batch)["action_mask"]
        if (mask is None and self.spec.masked) or (mask is not None and len(mask) != count):
            raise InputError(
                f"The policy needs an action mask for each of the {count} observations. Call "
                "policy(observations, masks). To allow every action, give all ones."
            )
        masks = None if mask is None else self._actions.masks(list(mask))
        return self._actions.batched(self.act(batch, self._all, masks).actions)

    def reset(self, ended: Any = None) -> None:
        """Start new episodes: in all rows, or in those of a batch for which `ended` is true."""
        if ended is None:
            super().reset()
            self._blank = {name: array[0].copy() for name, array in self.memory.items()}
            return
        if (ended := np.asarray(ended)).ndim != 1 or ended.dtype != bool:
            raise InputError(
                f"reset() takes True or False for each row of a batch, and got {ended!r:.80}. "
                "Give it `terminated | truncated`, or nothing."
            )
        rows = np.flatnonzero(ended)
        if len(ended) != len(self._all):
            self.prepare(len(ended), LAST_RESORT)
            rows = self._all
        for name, array in self.memory.items():
            array[rows] = self._blank[name]
        numbers = range(self._episodes, self._episodes + len(rows))
        self.seek(rows, [Scenario(self._seed, Purpose.EVALUATE, number) for number in numbers])
        self._episodes += len(rows)

    def load(self, parameters: Parameters) -> None:
        super().load(parameters)
        self.learned = replace(self.learned, parameters=parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy begins a new episode."""
        return type(self), (self.learned, self.job, not self.greedy, self._seed)

    def _batch(self, given: Any) -> np.ndarray | None:
        """Return a batch's rows, or None for one observation or for something that is neither."""
        space, rows = self.spec.observation_space, self._observations
        with suppress(ValueError, TypeError):
            listed = isinstance(given, list) and given and misfit(space, given)
            if listed and not any(misfit(space, each) for each in given):
                return rows.stack(given)
            if len(batch := rows.from_nested(given)):
                return batch
        return None

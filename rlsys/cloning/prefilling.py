"""Demonstrations for an off-policy algorithm, which learns from them in its replay buffer."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rlsys.algorithms import Algorithm, Executor, InputError, Metrics, Parameters, Policy, State
from rlsys.algorithms.interface import Wrapper
from rlsys.algorithms.replay.episodes import Played, batch_from_bytes, batch_of, batch_to_bytes
from rlsys.cloning.demonstrations import as_played, demonstrations
from rlsys.sampling.task import Task
from rlsys.store.folder import without_secrets

logger = logging.getLogger("rlsys")


def demonstrated_batch(
    source: str, task: Task, lanes: int, most: int, warn: Callable[[str], None]
) -> bytes:
    """Read a dataset's first episodes, until they have the `most` steps that a buffer holds."""
    policy, shown = Policy(task.policy), without_secrets(source)
    spaces = task.policy.observation_space, task.policy.action_space

    def episodes() -> Iterator[Played]:
        steps = 0
        for each in demonstrations(source, *spaces, True, warn, rewarded=True):
            features, samples, masks = as_played(each, policy, task.env_factory.masks)
            rewards = np.asarray(each.rewards)
            yield Played(features, samples, rewards, masks, bool(each.terminated))
            if (steps := steps + len(rewards)) >= most:
                break
        if not steps:
            raise InputError(f"{shown} has no steps. Collect some.")
        logger.info(f"Filling the replay buffer with {min(steps, most):,} steps of {shown}.")

    return batch_to_bytes(batch_of(episodes(), lanes))


class Prefilling:
    """Makes the wrapper. A setup also goes to the workers, which are spared the demonstrations."""

    def __init__(self, stored: bytes = b"") -> None:
        self._stored = stored

    def __call__(self, inner: Algorithm | Wrapper) -> Wrapper:
        return _Prefilled(inner, self._stored)

    def __reduce__(self) -> tuple[Any, ...]:
        return Prefilling, ()


class _Prefilled(Wrapper):
    """It is the innermost wrapper, around an `OffPolicy`."""

    inner: Any

    def __init__(self, inner: Algorithm | Wrapper, stored: bytes) -> None:
        super().__init__(inner)
        self._stored = stored

    def first_state(self, parameters: Parameters) -> State:
        return {**self.inner.first_state(parameters), "unfilled": True}

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        if state.pop("unfilled", False):
            batch = batch_from_bytes(self._stored)
            trained = on.learn(self.inner.pretrain, on.learner, state["latest"], batch)
            state |= {"policy": trained, "latest": trained}
        return self.inner.iterate(state, on)

"""The learner as an actor, given its last state with every call."""

from functools import partial
from typing import Any

import ray

from rlsys.core.tree import combine
from rlsys.execution.batch import Batch
from rlsys.execution.ray_pool import RayPool
from rlsys.learning.learner import Learner, Update
from rlsys.learning.setup import Setup
from rlsys.store.checkpoint import State


class _Stateless:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def apply(self, shared: tuple[int, State], result: Any) -> Update:
        return Learner(self._setup, shared[1]).apply(shared[0], result)

    def merge(self, _: None, *results: Any) -> Any:
        return combine(results)

    def close(self) -> None:
        pass


class RemoteLearner:
    def __init__(self, pool: RayPool, setup: Setup, state: State) -> None:
        self._pool, self._state = pool, state
        pool._staff.learner_factory = ray.put(partial(_Stateless, setup))
        pool._staff.need_learner()

    def apply(self, iteration: int, batch: Batch) -> Update:
        pool, shared = self._pool, (iteration, self._state)
        update: Update = pool.learn("apply", shared, [pool.reduce(batch)], batch.work.label)
        self._state = update.state
        update.seconds["transfer"] = 0.0
        return update

    def close(self) -> None:
        pass

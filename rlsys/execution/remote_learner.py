"""The learner as an actor, started again from its last state when it fails."""

import logging
from functools import partial
from time import monotonic, perf_counter
from typing import Any

import ray
from ray.exceptions import ObjectLostError, RayError

from rlsys.core.errors import RunError
from rlsys.execution import placement
from rlsys.execution.host import LearnerActor, start_actor
from rlsys.execution.ray_pool import (
    FAULT,
    MIN_START_TIMEOUT_S,
    Batch,
    LostResultsError,
    RayPool,
    fetch,
)
from rlsys.learning.learner import Learner, Update
from rlsys.learning.setup import Setup
from rlsys.rollout.pool import Work
from rlsys.store.checkpoint import State

logger = logging.getLogger("rlsys")

#: The most results that the learner, or any one merge, receives. It must be a power of two, for
#: only then is each group a subtree of the fixed order.
FAN_IN = 16


class _LearnerFailedError(Exception):
    pass


class RemoteLearner:
    def __init__(self, pool: RayPool, setup: Setup, state: State) -> None:
        self._pool = pool
        self._setup = setup
        self._state = state
        self._building: Any = None
        self._start()

    def apply(self, iteration: int, batch: Batch) -> Update:
        failures = 0
        while True:
            try:
                results = self._reduced(batch)
                if self._building:
                    self._wait(self._building, MIN_START_TIMEOUT_S)
                    self._building = None
                started = perf_counter()
                update: Update = self._wait(
                    self._actor.call.remote("apply", iteration, *results), 0
                )
            except (LostResultsError, ObjectLostError):
                self._pool.play_again(batch, range(len(batch.work.items)))
            except (RayError, _LearnerFailedError) as error:
                failures += 1
                if failures >= self._pool.crew.config.max_attempts:
                    what = f"The learner failed {failures} times on {batch.work.label}, last with"
                    raise RunError(self._pool.crew.failure(what, str(error))) from None
                logger.warning(
                    f"The learner failed on {batch.work.label}. Restarting it.", extra=FAULT
                )
                self.close()
                self._start()
            else:
                self._state = update.state
                update.seconds["transfer"] = perf_counter() - started - update.seconds["learner"]
                return update

    def close(self) -> None:
        ray.kill(self._actor)

    def _start(self) -> None:
        # It reserves no CPU, and stays with the driver, whose node is the last to be taken away.
        self._actor = start_actor(
            LearnerActor, num_cpus=0, scheduling_strategy=placement.on_this_node()
        )
        self._building = self._actor.build.remote(partial(Learner, self._setup, self._state))

    def _reduced(self, batch: Batch) -> list[Any]:
        """Have workers combine the lower levels of the tree, until few results are left."""
        results = self._pool.references(batch)
        while len(results) > FAN_IN:
            groups = [results[first : first + FAN_IN] for first in range(0, len(results), FAN_IN)]
            merges = self._pool.submit(Work("merge", None, groups, batch.work.label), merging=True)
            results = self._pool.references(merges)
        return results

    def _wait(self, references: Any, at_least_s: float) -> Any:
        """Keep the workers fed until the learner answers."""
        receipt, result = references
        limit, since = max(self._pool.crew.config.shard_timeout_s, at_least_s), monotonic()
        while not self._pool.pump(receipt):
            if monotonic() - since > limit and not ray.wait([receipt], timeout=0)[0]:
                raise _LearnerFailedError(f"no answer in {limit:g} s (runtime.shard_timeout_s)")
        outcome = ray.get(receipt)
        if outcome.fatal:
            raise outcome.fatal
        if outcome.trace:
            raise _LearnerFailedError(outcome.trace)
        return fetch(result)

"""A few recorded steps of one episode, by which an audit costs little of a slow simulator."""

from typing import Any, NamedTuple

import numpy as np

from rlsys.core.global_rngs import with_seeded_globals
from rlsys.envs.batch import BatchEnv

#: Of a longer episode, only the beginning is recorded.
MOST_STEPS = 200


class Witness(NamedTuple):
    seed: int
    horizon: int
    actions: np.ndarray
    #: The sum of the rewards, added in order, and the last observation if that is known.
    total: float
    observation: bytes | None
    #: Those of its `reset`.
    options: dict[str, Any] | None = None

    def repeats(self, env: BatchEnv) -> bool:
        """Whether a new environment answers the same seed and actions in the same way."""

        def replay() -> bool:
            env.reset_options = self.options
            seen, total = env.reset([self.seed], self.horizon), 0.0
            for action in self.actions:
                seen, rewards, *_ = env.step(action[None], np.zeros(1, int))
                total += float(rewards[0])
            return total == self.total and self.observation in (None, seen[0].tobytes())

        return with_seeded_globals(self.seed, replay, env.isolate)

"""Returning an environment to an earlier state, from a snapshot or by replaying actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlsys.core.data import plain_copy
from rlsys.envs.batch import BatchEnv
from rlsys.sampling.agents import anyone


def saved_state(env: BatchEnv, row: int) -> Any:
    return plain_copy(env.save(row), "What save() gave")


def snapshot(env: BatchEnv, row: int, observation: np.ndarray) -> tuple[Any, bytes]:
    """The observation is kept too, since a restored simulator need not be able to give it."""
    return saved_state(env, row), observation.tobytes()


def go_to(
    env: BatchEnv, rows: np.ndarray, pasts: Sequence[Any], seen: np.ndarray, idle: Any = False
) -> tuple[np.ndarray, np.ndarray]:
    """Advance rows that were just restarted. Return what each earned, and whether it ended early.

    Args:
        pasts: For each row a `snapshot` if the environment is restorable, and else the actions to
            replay. None leaves the row at its start.
        seen: The rows' observations, which are updated in place.
        idle: Whether each row is an agent that is known to leave its game on the way.
    """
    returns, ended = np.zeros(len(rows)), np.zeros(len(rows), bool)
    if env.restorable:
        for at, past in enumerate(pasts):
            if past:
                env.restore(int(rows[at]), plain_copy(past[0]))
                seen[at : at + 1] = np.frombuffer(past[1], seen.dtype).reshape(seen[:1].shape)
        return returns, ended
    lengths = np.array([0 if past is None else len(past) for past in pasts])
    for t in range(lengths.max()):
        if not len(going := np.flatnonzero((lengths > t) & ~ended)):
            break
        step = env.step(np.stack([pasts[at][t] for at in going]), rows[going])
        seen[going], ended[going] = step.observations, step.terminated
        ended[going] |= step.info.get("truncated", False)
        ended = anyone(ended & np.logical_not(idle), env.agents)
        returns[going] += step.rewards
    return returns, ended

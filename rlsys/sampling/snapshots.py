"""Returning an environment to an earlier state, from a snapshot or by replaying actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlsys.core.data import plain_copy
from rlsys.core.progress import report_progress
from rlsys.core.scenarios import Scenario
from rlsys.envs.batch import BatchEnv
from rlsys.sampling.agents import anyone
from rlsys.sampling.stepping import Stepper


def saved_state(env: BatchEnv, row: int) -> Any:
    return plain_copy(env.save(row), "What save() gave")


def snapshot(env: BatchEnv, row: int, observation: np.ndarray) -> tuple[Any, bytes]:
    """The observation is kept too, since a restored simulator need not be able to give it."""
    return saved_state(env, row), observation.tobytes()


def restart_as_begun(
    env: BatchEnv, stepper: Stepper, rows: np.ndarray, scenarios: Sequence[Scenario], options: Any
) -> np.ndarray:
    """Restart episodes, each with its row's `options` if there are any, and return what is seen."""
    if options is None:
        return stepper.restart(rows, scenarios)
    current, seen = env.reset_options, []
    for at in range(0, len(rows), env.agents):
        env.reset_options, game = options[rows[at]], slice(at, at + env.agents)
        seen.append(stepper.restart(rows[game], scenarios[game]))
    env.reset_options = current
    return np.concatenate(seen)


def go_to(
    env: BatchEnv, rows: np.ndarray, pasts: Sequence[Any], seen: np.ndarray, idle: Any = False
) -> tuple[np.ndarray, np.ndarray]:
    """Advance rows that were just restarted. Return what each earned, and whether it ended early.

    Args:
        pasts: For each row a `snapshot`, or else the actions to replay. None leaves the row at its
            start.
        seen: The rows' observations, which are updated in place.
        idle: Whether each row is an agent that is known to leave its game on the way.
    """
    returns, ended = np.zeros(len(rows)), np.zeros(len(rows), bool)
    lengths, t = np.zeros(len(rows), int), 0
    for at, past in enumerate(pasts):
        if isinstance(past, tuple):
            env.restore(int(rows[at]), plain_copy(past[0]))
            seen[at : at + 1] = np.frombuffer(past[1], seen.dtype).reshape(seen[:1].shape)
        elif past is not None:
            lengths[at] = len(past)
    while len(going := np.flatnonzero((lengths > t) & ~ended)):
        # The same rows go on until one has no actions left, or ends.
        live, end = rows[going], lengths[going].min()
        for actions in np.stack([pasts[at][t:end] for at in going.tolist()], axis=1).copy():
            step, t = env.step(actions, live), t + 1
            returns[going] += step.rewards
            report_progress()
            if np.count_nonzero(over := step.terminated | step.info.get("truncated", False)):
                break
        seen[going], ended[going] = step.observations, over
        ended = anyone(ended & np.logical_not(idle), env.agents)
    return returns, ended

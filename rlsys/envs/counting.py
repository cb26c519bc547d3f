"""A count of every step that this process has had a simulator take, for whatever purpose."""

from typing import Any

import numpy as np

from rlsys.envs.batch import BatchEnv, Step

_steps = 0


def simulator_steps() -> int:
    return _steps


def count_steps(steps: int) -> None:
    """Add steps that were taken for this process, in it or by a worker or a child of it."""
    global _steps
    _steps += steps


def counted(env: BatchEnv) -> BatchEnv:
    """Have an environment count its steps. It keeps its class, by which fast paths know it."""
    own_step, own_stride = env.step, env.stride

    def step(actions: np.ndarray, live: np.ndarray) -> Step:
        count_steps(len(live) if env.agents == 1 else len({*(live // env.agents).tolist()}))
        return own_step(actions, live)

    def stride(action: int) -> Any:
        count_steps(1)
        return own_stride and own_stride(action)

    vars(env).update(step=step, stride=own_stride and stride)
    return env

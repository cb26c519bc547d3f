"""An environment that sleeps instead of computing, to measure coordination on few cores."""

import time
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from rlsys.core.errors import InputError
from rlsys.core.scenarios import Stream, stream
from rlsys.envs.batch import BatchEnv, SingleEnv, Step


class Sleepers(BatchEnv):
    """One step, which takes `seconds` for a whole batch, and pays for matching a number's sign."""

    horizon = 1

    def __init__(self, seconds: float) -> None:
        self.observation_space = spaces.Box(-1, 1, (1,), np.float32)
        self.action_space = spaces.Discrete(2)
        self._seconds = seconds

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        self._numbers = np.zeros((count, 1), np.float32)

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        self._numbers[rows] = [stream(seed, Stream.START).uniform(-1, 1, 1) for seed in seeds]
        return self._numbers[rows]

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        time.sleep(self._seconds)
        rewards = (actions == (self._numbers[live, 0] > 0)).astype(float)
        return Step(self._numbers[live], rewards, np.ones(len(live), bool), {})

    def render(self, row: int) -> np.ndarray:
        return np.full((16, 16, 3), 255 * (self._numbers[row, 0] > 0), np.uint8)


class SleepEnv(SingleEnv):
    def __init__(self, seconds: float = 0.0, render_mode: str | None = None) -> None:
        if seconds < 0:
            raise InputError(f"seconds cannot be {seconds}. Give 0 or more.")
        super().__init__(Sleepers(seconds), render_mode)

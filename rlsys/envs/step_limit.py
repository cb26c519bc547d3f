"""A step limit that wrappers can see beneath them, and that counts the policy's steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium

from rlsys.envs.restoring import attributes


class StepLimit(gymnasium.wrappers.TimeLimit):
    """Counts the steps of the outermost wrapper, however many frames the wrappers skip."""

    # The outermost wrapper's steps, and the frames of its current and of its previous step.
    _steps = _frames = _frames_before = 0
    restoring = attributes("_steps", "_frames", "_frames_before")

    def count_steps_of(self, outermost: Any) -> None:
        # One more wrapper would hide the outermost one's class, which may be `Restorable`.
        outermost.step = partial(self._outer_step, outermost.step)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._steps = self._frames = self._frames_before = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._frames += 1
        # A wrapper stops skipping at a truncation, so that waits for the step's last frame.
        if self._steps >= self._max_episode_steps and self._frames >= self._frames_before:
            truncated = True
        return observation, reward, terminated, truncated, info

    def _outer_step(self, step: Callable[[Any], Any], action: Any) -> Any:
        self._frames_before, self._frames = self._frames if self._steps else 0, 0
        self._steps += 1
        return step(action)

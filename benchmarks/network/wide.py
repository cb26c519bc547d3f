"""A simulator with wide observations, which sleeps for $STEP_S a step and so needs few cores."""

import os
import time

import gymnasium
import numpy as np


class Wide(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (2048,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        time.sleep(float(os.environ.get("STEP_S", 0)))
        reward = float(action == (self._seen[0] > 0))
        return self._observe(), reward, False, False, {}

    def _observe(self):
        self._seen = 2 * self.np_random.random(2048, np.float32) - 1
        return self._seen


gymnasium.register("Wide-v0", Wide, max_episode_steps=20)

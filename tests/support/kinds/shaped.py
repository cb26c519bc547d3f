"""An environment of any spaces, which raises at an action outside them."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Shaped(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._look(), {}

    def step(self, action):
        assert action in self.action_space, action
        reward = float(np.tanh(spaces.flatten(self.action_space, action).astype(float)).mean())
        return self._look(), reward, bool(self.np_random.random() < 0.2), False, {}

    def _look(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

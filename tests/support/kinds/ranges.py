"""Tasks whose declared range of actions may be far wider than the useful one."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Aim(gymnasium.Env):
    """Name a target, which lies between `least` and `most`. Each step loses the error's share."""

    def __init__(self, low, high, least, most):
        self.action_space = spaces.Box(*np.float32([low, high]).reshape(2, -1))
        self.least, self.most = np.atleast_1d(least), np.atleast_1d(most)
        self.observation_space = spaces.Box(0, 1, self.least.shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.draw(), {}

    def step(self, action):
        width, self.t = self.most - self.least, self.t + 1
        error = np.abs((action - self.least) / width - self.share).sum()
        return self.draw(), -float(error), False, self.t == 5, {}

    def draw(self):
        self.share = self.np_random.random(self.least.shape)
        return np.float32(self.share)


def declaring(name, bound, scale=1.0):
    """A Gymnasium task that declares ±`bound`, and gets the action times `scale`, clipped."""
    env = gymnasium.make(name)
    box = env.action_space
    return gymnasium.wrappers.TransformAction(
        env,
        lambda action: np.clip(scale * action, box.low, box.high),
        spaces.Box(-bound, bound, box.shape),
    )

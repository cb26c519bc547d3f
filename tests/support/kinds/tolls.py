"""An environment whose scores are known without playing it."""

import gymnasium
import numpy as np


class Toll(gymnasium.Env):
    """Two steps, each of which pays `pay`, and costs `toll` plus `fine` times its action."""

    observation_space = gymnasium.spaces.Box(0, 2, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, pay=1.0, toll=1.0, fine=0.0, note=""):
        self.pay, self.toll, self.fine = pay, toll, fine

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        cost = float(self.toll + self.fine * action)
        return np.float32([self.t]), float(self.pay), self.t == 2, False, {"cost": cost}


gymnasium.register("Toll-v0", Toll)

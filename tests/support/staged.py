"""Environments whose episodes depend on the options of `reset`, and curricula for them."""

import gymnasium
import numpy as np
from gymnasium import spaces

import rlsys


class Staged(gymnasium.Env):
    """An episode has 9 to 11 steps. Each tells its level, and costs 1 and then the level."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, fails=False):
        self.fails = fails

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = options.pop("level") if options else -1  # It changes what it is given.
        self.t, self.length = 0, int(self.np_random.integers(9, 12))
        return self.seen(), {}

    def step(self, action):
        self.t += 1
        if self.fails and self.length == self.t == 9 and self.level >= 0:
            raise ArithmeticError
        info = {"cost": 1, "paid": {"level": self.level}, "name": "text", "is_success": True}
        info |= {"began": self.level} if self.t == 1 else {}
        return self.seen(), self.level + action / 100, self.t == self.length, False, info

    def seen(self):
        return np.array([self.t, self.level], np.float32)


class SavedStaged(Staged, rlsys.Restorable):
    def save(self):
        return self.t

    def restore(self, saved):
        self.t = saved


def counting(options, metrics):
    return {"level": metrics.get("iteration", 0)}


def adapting(options, metrics):
    """Every answer depends on the last, on the metrics, and on a global generator."""
    if options is None:
        return {"level": 0.0}
    options["level"] += (metrics["return"] or 0) % 1 + np.random.random()  # noqa: NPY002
    return options | {"evaluated": metrics.get("evaluation_return")}

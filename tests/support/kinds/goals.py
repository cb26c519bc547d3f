"""Environments with goals. `Bits` has what hindsight replay needs."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Follow(gymnasium.Env):
    """Each of five steps costs the distance from a new target. Standing still returns −2.5."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(0, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.targets = 0, self.np_random.uniform(-1, 1, (6, 1)).astype(np.float32)
        return self.targets[0], {}

    def step(self, action):
        self.steps += 1
        cost = abs(float(action[0]) - 2 - float(self.targets[self.steps - 1, 0]))
        return self.targets[self.steps], -cost, False, self.steps == 5, {}


class Bits(gymnasium.Env):
    """The bit flipping of Andrychowicz et al. (2017), whose goal is seldom reached by chance."""

    def __init__(self, bits=10, batches=True):
        self.bits, self.batches, own = bits, batches, spaces.MultiBinary(bits)
        self.observation_space = spaces.Dict(achieved_goal=own, desired_goal=own)
        self.action_space = spaces.Discrete(bits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.steps = 0
        return self.seen(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        won = bool((self.state == self.goal).all())
        return self.seen(), won - 1.0, won, self.steps >= self.bits, {"is_success": won}

    def compute_reward(self, achieved_goal, desired_goal, info):
        if self.batches == "info":
            return info["distance"]
        return np.all(achieved_goal == desired_goal, axis=-1 if self.batches else None) - 1.0

    def seen(self):
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}

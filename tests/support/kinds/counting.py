"""Vector environments."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Shows its episode's name and step, so that a row that spans two episodes is plain to see."""

    observation_space = spaces.Dict(name=spaces.Box(0, 1, (1,)), step=spaces.Box(0, 9, (1,)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.name, self.steps = self.np_random.random(1, np.float32), 0
        return self._look()

    def step(self, action):
        self.steps += 1
        seen, info = self._look()
        return seen, 1.0, bool(action and self.steps > 1), self.steps == 4, info

    def _look(self):
        return {"name": self.name, "step": np.float32([self.steps])}, {"steps": self.steps}


def counting_vector(num_envs, mode="NextStep"):
    return gymnasium.vector.SyncVectorEnv([Counter] * num_envs, autoreset_mode=mode)


def three_counters():
    return counting_vector(3)


gymnasium.register("CountingVector-v0", vector_entry_point="kinds.counting:counting_vector")

"""An environment with text."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Orders(gymnasium.Env):
    """The right action follows from a word and from a small code in an image."""

    observation_space = spaces.Dict(
        grid=spaces.Box(0, 255, (3, 3, 1), np.uint8), order=spaces.Text(20)
    )
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right = int(self.np_random.integers(4))
        grid = np.full((3, 3, 1), 1 + self.right // 2, np.uint8)
        self.seen = {"grid": grid, "order": ["go left", "go right"][self.right % 2]}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.right), True, False, {}

"""Pictures of noise, which no compression shrinks, in episodes of random length."""

import gymnasium
import numpy as np
from gymnasium import spaces

FRAME = 40 * 40


class Film(gymnasium.Env):
    """`cuts` is how often a whole stack is new, and `parts` puts it in a Dict."""

    action_space = spaces.Box(-1, 1, (2, 2))

    def __init__(self, depth=4, cuts=0.0, parts=False, dtype="uint8"):
        self.picture = spaces.Box(0, 255, (depth, 40, 40), np.dtype(dtype))
        self.cuts, self.parts = cuts, parts
        more = {"age": spaces.Box(0, 99, ()), "side": spaces.Discrete(2), "word": spaces.Text(9)}
        self.observation_space = spaces.Dict(view=self.picture, **more) if parts else self.picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.stack = 0, self.noise()
        return self.seen(), {}

    def step(self, action):
        self.age, new = self.age + 1, self.noise()
        cut, end = self.np_random.random(2)
        self.stack = new if cut < self.cuts else np.concatenate([self.stack[1:], new[:1]])
        return self.seen(), float(action.sum()), bool(end < 0.05), False, {"age": self.age}

    def noise(self):
        return self.np_random.integers(256, size=self.picture.shape).astype(self.picture.dtype)

    def seen(self):
        more = {"age": np.float32(self.age), "side": self.age % 2, "word": f"w{self.age}"}
        return {"view": self.stack, **more} if self.parts else self.stack


gymnasium.register("Film-v0", Film, max_episode_steps=40)

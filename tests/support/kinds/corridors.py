"""Corridors whose declared bounds say nothing of where an agent can go."""

import gymnasium
import numpy as np
from gymnasium import spaces

import rlsys

MOVES = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])


class Winding(gymnasium.Env):
    """Rows of 9 squares, joined at alternate ends."""

    observation_space = spaces.Box(0, 1000, (2,), float)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = np.zeros(2)
        return self.look(), {}

    def step(self, action):
        x, y = self.at + MOVES[action]
        if 0 <= x <= 8 and y >= 0 and (y % 2 == 0 or x == (8 if y % 4 == 1 else 0)):
            self.at = np.array([x, y])
        won = bool(self.at[1] == 9)
        return self.look(), float(won), won, False, {"is_success": won}

    def look(self):
        return self.at.copy()


class Noisy(Winding):
    observation_space = spaces.Box(-9, 9, (22,), float)

    def step(self, action):
        self.np_random.random(action)
        return super().step(action)

    def look(self):
        return np.append(self.at, self.np_random.uniform(-9, 9, 20))


class Forgetful(Winding, rlsys.Restorable):
    """It pays for its third step, and does not save how many it has taken."""

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.t += 1
        return super().step(action)[0], float(self.t == 3), False, False, {}

    def save(self):
        return self.at

    def restore(self, saved):
        self.at = saved


class Beacon(gymnasium.Env):
    """Go to the side that the beacon shows. `see` chooses what is observed."""

    action_space = spaces.Discrete(2)

    def __init__(self, see="side", noisy=False):
        self.see, self.noisy = see, noisy
        pictured = spaces.Box(0, 255, (2, 32, 32), np.uint8)
        self.observation_space = {
            "picture": pictured,
            "both": spaces.Dict(picture=pictured, say=spaces.Text(3)),
        }.get(see, spaces.Box(-1, 1, (1 if see == "side" else 2,), float))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.t = int(self.np_random.integers(2)), 0
        return self.look(), {}

    def step(self, action):
        reward, self.t = float(action == self.side), self.t + 1
        if self.t == 3:
            self.side = int(self.np_random.random() < 0.5)
        return self.look(), reward, self.t == 6, False, {}

    def look(self):
        if self.noisy:  # This takes draws from the task's own generator.
            self.np_random.random()
        sign, picture = 2.0 * self.side - 1, np.zeros((2, 32, 32), np.uint8)
        picture[:, 16 * self.side :][:, :16] = 255
        return {
            "side": np.array([sign]),
            "mirror": np.array([0.5, -sign]),
            "flash": np.array([0.5, sign * (self.t % 3 == 0)]),
            "picture": picture,
            "both": {"picture": picture, "say": "go"},
        }[self.see]


for kind in (Winding, Noisy, Forgetful, Beacon):
    gymnasium.register(f"{kind.__name__}-v0", kind, max_episode_steps=300)

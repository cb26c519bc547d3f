"""A corridor with a key at one end and a locked vault at the other, which chance hardly solves."""

import gymnasium
import numpy as np
from gymnasium import spaces

import rlsys

LEFT, RIGHT, STUMBLE = range(3)


class Vault(gymnasium.Env):
    """The seed decides where the key lies. Stumbling is fatal on every third square."""

    event_names = ("move left", "move right", "fail")
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, length=14, slip=0.0, masked=False, restless=False, render_mode=None):
        self.length, self.slip, self.masked, self.restless = length, slip, masked, restless
        self.observation_space = spaces.Box(0, np.array([2 * length + 1]), dtype=np.int64)
        self.action_space, self.render_mode = spaces.Discrete(3), render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.key, self.has, self.deed = self.length // 2, seed % 2, False, ""
        return self.look(), self.info([0, 0, 0])

    def step(self, action):
        assert not (self.masked and action == STUMBLE)
        luck = np.random.default_rng() if self.restless else self.np_random
        move = 0 if luck.random() < self.slip else (-1, 1, 0)[action]
        before, self.x = self.x, int(np.clip(self.x + move, 0, self.length))
        taken = self.x == self.key and not self.has
        self.has, self.deed = self.has or taken, "take the key" * taken
        won, fell = self.has and self.x == self.length, action == STUMBLE and self.x % 3 == 0
        info = self.info([self.x < before, self.x > before, fell]) | {"is_success": won}
        return self.look(), float(won), bool(won or fell), False, info

    def look(self):
        return np.array([2 * self.x + self.has])

    def info(self, events):
        mask = {"action_mask": np.array([1, 1, 0], np.int8)} if self.masked else {}
        return {"events": np.array(events, float), **mask}

    def render(self):
        picture = np.zeros((8, 8 * self.length + 8, 3), np.uint8)
        picture[:, 8 * self.x : 8 * self.x + 8] = 255
        return picture


class NamedVault(Vault):
    deed_names = ("take the key", "ring the bell")

    def cell(self):
        return rlsys.Cell(self.x, state=self.has, worth=self.has, deed=self.deed)


class SavedVault(NamedVault, rlsys.Restorable):
    def save(self):
        return self.x, self.has, self.np_random.bit_generator.state

    def restore(self, saved):
        self.x, self.has, self.np_random.bit_generator.state = saved


for kind in (Vault, NamedVault, SavedVault):
    gymnasium.register(f"{kind.__name__}-v0", kind, max_episode_steps=80)

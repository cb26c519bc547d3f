"""An environment with action masks, which raises at a forbidden action."""

import gymnasium
import numpy as np
from gymnasium import spaces

from rlsys.envs.batch import Restorable


class Gates(gymnasium.Env):
    """Each step opens other gates. The last option pays most, and is often shut."""

    def __init__(self, told="info", actions="one", fault=None):
        self.told, self.fault = told, fault
        self.action_space, self.sizes = {
            "one": (spaces.Discrete(4, start=-1), [4]),
            "two": (spaces.MultiDiscrete([3, 4]), [3, 4]),
            "mixed": (spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Discrete(3)), [3]),
        }[actions]
        self.observation_space = spaces.Box(0, 1, (2,))
        if told == "key":
            self.observation_space = spaces.Dict(
                seen=self.observation_space,
                action_mask=spaces.MultiBinary(sum(self.sizes)),
                order=spaces.Text(12),
            )
        if told == "method":
            self.action_masks = lambda: list(np.concatenate(self.open))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._look()

    def step(self, action):
        picked = np.ravel(action["b"] if isinstance(action, dict) else action)
        picked = picked - getattr(self.action_space, "start", 0)
        assert all(gates[one] for gates, one in zip(self.open, picked, strict=True)), "shut"
        self.steps += 1
        observation, info = self._look()
        return observation, float(picked.sum()), self.steps == 7, False, info

    def _look(self):
        self.open = [self.np_random.permutation(size) < size / 2 for size in self.sizes]
        if self.told == "late" and not self.steps:
            self.open = [np.ones(size, bool) for size in self.sizes]
        elif self.steps == 7 or (self.steps == 3 and self.fault == "shut"):
            self.open[-1][:] = False
        seen, mask = self.np_random.random(2, np.float32), np.concatenate(self.open).astype(np.int8)
        if self.told == "key":
            return {"seen": seen, "action_mask": mask, "order": f"gate{self.steps}"}, {}
        if self.told == "method" or (self.told == "late" and not self.steps):
            return seen, {}
        mask = mask[1:] if self.fault == "short" else mask
        return seen, {"action_mask": tuple(self.open) if self.told == "tuple" else mask}


class SavedGates(Gates, Restorable):
    def save(self):
        return self.steps, self.open, self.np_random.bit_generator.state

    def restore(self, saved):
        self.steps, self.open, self.np_random.bit_generator.state = saved


def first_open(observation, mask=None):
    return -1 + (0 if mask is None else int(np.argmax(mask)))


def always_zero(observation):
    return 0

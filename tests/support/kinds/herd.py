"""A NumPy vector environment whose members share one generator."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv, VectorWrapper


class Herd(VectorEnv):
    """Each episode has a name and one of some lengths, shows its step, and pays 1 for each.

    Its mask allows only the step's parity as the action, and nothing once it has ended.
    """

    single_observation_space = spaces.Dict(
        name=spaces.Box(0, 1, (1,)), step=spaces.Box(0, np.inf, (1,))
    )
    single_action_space = spaces.Discrete(3)
    #: The steps of all vectors in this process.
    taken: ClassVar[list[int]] = [0]
    _shared: ClassVar[dict] = {}

    def __init__(self, num_envs, mode="NextStep", lengths=(2, 3, 9), odd=None):
        self.num_envs, self._mode, self._lengths, self._odd = num_envs, mode, lengths, odd
        self.metadata = {} if odd == "undeclared" else {"autoreset_mode": mode}
        self._rng, self._resets = np.random.default_rng(None if odd == "unseeded" else 0), 0
        self.names, self.steps, self.ends = np.zeros((3, num_envs))

    def reset(self, *, seed=None, options=None):
        if seed is not None and self._odd not in ("unseeded", "ignores seeds"):
            self._rng = self._shared["rng"] = np.random.default_rng(seed + self._resets)
            self._resets += self._odd == "remembers"
        chosen = np.ones(self.num_envs, bool)
        self._begin(options["reset_mask"] if options and self._mode == "Disabled" else chosen)
        return self._look()

    def step(self, actions):
        self.taken[0] += 1
        over = self.steps == self.ends
        assert self._mode == "NextStep" or not over.any()
        assert (over | (actions % 2 == self.steps % 2)).all()
        self.steps += 1
        self._begin(over)
        rewards, ended = 1.0 - over, self.steps == self.ends
        if self._odd == "nan":
            rewards[(self.names < 0.2) & (self.steps == 1)] = np.nan
        seen, info = self._look()
        if self._mode == "SameStep" and ended.any():
            finals = {} if self._odd in ("loses", "undeclared") else {"final_obs": seen}
            self._begin(ended)
            last, (seen, info) = info, self._look()
            info |= finals | {"final_info": last}
        return seen, rewards, ended, np.zeros_like(ended), info

    def render(self):
        return [np.full((8, 8, 3), 255 * name, np.uint8) for name in self.names]

    def _begin(self, chosen):
        rng = {"global": np.random, "disturbs": self._shared.get("rng")}.get(self._odd, self._rng)
        self.names[chosen], self.steps[chosen] = rng.random(chosen.sum()), 0
        self.ends[chosen] = rng.choice(self._lengths, chosen.sum())

    def _look(self):
        steps, going = self.steps[:, None], (self.steps < self.ends)[:, None]
        seen = {"name": np.float32(self.names[:, None]), "step": np.float32(steps)}
        mask = (np.arange(3) % 2 == steps % 2) & going
        return seen, {"action_mask": mask, "steps": self.steps.astype(int), "is_success": ~going}


class Doubled(VectorWrapper):
    def step(self, actions):
        seen, rewards, *rest = self.env.step(actions)
        return seen, 2 * rewards, *rest

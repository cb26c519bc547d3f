"""Sensors, rewards and solvers that misbehave. Each environment is a `Dial` with one fault."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces
from quirks import Dial

import rlsys
from rlsys.core.scenarios import Purpose, Scenario


class Gauge(Dial):
    """Shows offset + unit · needle, and on a share of steps `wild` in place of it."""

    def __init__(self, offset=0.0, unit=1.0, wild=0.0, share=0.0, dtype="float32", high=np.inf):
        super().__init__()
        self.shown, self.wild, self.share = (offset, unit), wild, share
        low = 0 if high == 1 else -high
        self.observation_space = spaces.Box(low, high, (1,), np.dtype(dtype).type)

    def jump(self):
        self.faulty = self.np_random.random() < self.share
        return 1.0 if self.faulty else super().jump()

    def see(self):
        value = self.wild if self.faulty else self.shown[0] + self.shown[1] * self.needle
        return np.array([value], self.observation_space.dtype)


class Ledger(Dial):
    """Has the needle in every cell of a table of prices, alone or beside a camera."""

    def __init__(self, high=np.inf, camera=False):
        super().__init__()
        self.observation_space = self.table = spaces.Box(-high, high, (2, 16, 16))
        if camera:
            picture = spaces.Box(0, 255, (8, 8, 3), np.uint8)
            self.observation_space = spaces.Dict(camera=picture, prices=self.table)

    def see(self):
        prices = np.float32(700 + 5 * self.needle + self.np_random.normal(0, 1, self.table.shape))
        if self.observation_space is self.table:
            return prices
        return {"camera": np.zeros((8, 8, 3), np.uint8), "prices": prices}


class Jackpot(Dial):
    """Pays `size` once in every episode whose seed is one of `seeds`, or a multiple of `rarity`."""

    def __init__(self, size=0.0, seeds=(), rarity=0):
        super().__init__()
        self.size, self.seeds, self.rarity = size, seeds, rarity

    def reset(self, *, seed=None, options=None):
        self.lucky = seed in self.seeds or (self.rarity and seed % self.rarity == 0)
        return super().reset(seed=seed)

    def pay(self, right):
        return right + self.size * (self.lucky and self.t == 2)


class Bell(Dial):
    """Pays a random sum when the time is up, and nothing before."""

    def pay(self, right):
        return self.np_random.random() * (self.t == 20)

    def step(self, action):
        seen, reward, *_ = super().step(action)
        return seen, reward, False, self.t == 20, {}


class Hazard(Dial):
    """Pays 1 a step, and ends by chance whatever is done."""

    def step(self, action):
        return super().step(action)[0], 1.0, self.np_random.random() < 0.03, False, {}


class Solver(Dial):
    """Raises on step `at` of one seed in `rarity`, where 0 is the reset. That ruins the copy."""

    def __init__(self, rarity=50, at=3, only_once=None, global_luck=False):
        super().__init__()
        self.rarity, self.at, self.only_once, self.global_luck = rarity, at, only_once, global_luck
        self.ruined = False

    def reset(self, *, seed=None, options=None):
        assert not self.ruined
        self.doomed = seed % self.rarity == 0
        self.trains = 0 <= seed - Scenario(0, Purpose.TRAIN, 0).reset_seed < 10**6
        answer = super().reset(seed=seed)
        self.solve()
        return answer

    def step(self, action):
        answer = super().step(action)
        self.solve()
        return answer

    def solve(self):
        if self.global_luck:
            self.doomed = np.random.random() < 1 / self.rarity  # noqa: NPY002
        if self.doomed and self.t == self.at:
            if self.only_once:  # Not in a probe, whose failure goes unreported.
                if not self.trains:
                    return
                try:
                    open(f"{self.only_once}txt", "x").close()  # noqa: PTH123
                except FileExistsError:
                    return
            self.ruined = True
            raise ArithmeticError("no convergence")


class SavedSolver(Solver, rlsys.Restorable):
    def save(self):
        return self.needle, self.t, repr(self.np_random.bit_generator.state["state"]["state"])

    def restore(self, saved):
        self.needle, self.t, luck = saved
        state = self.np_random.bit_generator.state
        self.np_random.bit_generator.state = {
            **state,
            "state": {**state["state"], "state": int(luck)},
        }


class Metered(Dial):
    """Writes a byte to `log` on every step. With `carry`, old age changes its rewards."""

    def __init__(self, log, sleep_s=0.0, carry=False, length=40):
        super().__init__(length)
        self.log, self.sleep_s, self.carry, self.age = log, sleep_s, carry, 0

    def step(self, action):
        with open(self.log, "ab") as file:  # noqa: PTH123
            file.write(b".")
        time.sleep(self.sleep_s)
        self.age += 1
        seen, reward, *rest = super().step(action)
        return seen, reward + (self.carry and self.age > 300), *rest


for kind in (Gauge, Ledger, Jackpot, Bell, Hazard, Solver, SavedSolver, Metered):
    gymnasium.register(f"{kind.__name__}-v0", kind)


class Dawdling(gymnasium.Env):
    """Its steps are slow, its actions are large, and its episodes outlast a test."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), float)
    action_space = gymnasium.spaces.Box(-1, 1, (400,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal()
        return np.array([self.position]), {}

    def step(self, action):
        time.sleep(0.002)
        self.position += float(action.mean())
        return np.array([self.position]), -abs(self.position), False, False, {}


gymnasium.register("Dawdling-v0", Dawdling)

"""Environments as people really write them. Each differs from `Dial` in one way."""

import os
import random
import signal
import time

import gymnasium
import numpy as np
from gymnasium import spaces

import rlsys
from rlsys.envs.helicopter.env import HelicopterEnv
from rlsys.envs.tiger import TigerEnv


class Dial(gymnasium.Env):
    """Say on which side a needle stands, which then jumps. Guessing earns half of the length."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=5, scale=1.0, offset=0.0):
        self.length, self.scale, self.offset = length, scale, offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.needle, self.t = self.jump(), 0
        return self.see(), {}

    def step(self, action):
        right = float(action == (self.needle > 0))
        self.t += 1
        self.needle = self.jump()
        return self.see(), self.pay(right), False, self.t == self.length, {"success": right > 0}

    def jump(self):
        return self.np_random.random() * 2 - 1

    def see(self):
        return np.float32([self.needle])

    def pay(self, right):
        return self.scale * (right + self.offset)


class OneWorld(Dial):
    needle = property(lambda _: OneWorld.shared, lambda _, x: setattr(OneWorld, "shared", x))


class Logged(OneWorld):
    """Takes its time over each step, and adds a byte to a file for it."""

    def __init__(self, log, step_s):
        super().__init__()
        self.log, self.step_s = log, step_s

    def step(self, action):
        time.sleep(self.step_s)
        with open(self.log, "a") as file:  # noqa: PTH123
            file.write(".")
        return super().step(action)


class LateWorld(Dial):
    """Its copies share their needle from an episode's 40th step on."""

    def step(self, action):
        self.needle = LateWorld.shared if self.t >= 40 else self.needle
        answer = super().step(action)
        LateWorld.shared = self.needle
        return answer


class Jealous(Dial):
    """A second copy in a process raises, crashes, hangs, or spoils the first."""

    copies = 0

    def __init__(self, how="raise"):
        super().__init__()
        if Jealous.copies and how != "spoil":
            misbehave(how)
        Jealous.copies += 1

    def step(self, action):
        assert Jealous.copies == 1, "the handle is stale"
        return super().step(action)

    def close(self):
        Jealous.copies -= 1


class Moody(Dial):
    """It misbehaves in any process but one."""

    def __init__(self, how, home):
        super().__init__()
        self.how, self.home = how, home

    def step(self, action):
        if os.getpid() != self.home:
            misbehave(self.how)
        return super().step(action)


def misbehave(how):
    if how == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "raise":
        raise RuntimeError("the port is taken")
    time.sleep({"hang": 3600, "slow": 0.05}[how])


class Global(Dial):
    def jump(self):
        return random.random() - np.random.random()  # noqa: NPY002


class Unseeded(Dial):
    """Its own chance sets in after so many steps of a copy."""

    def __init__(self, after=0, length=5):
        super().__init__(length)
        self.after = after

    def jump(self):
        self.after -= 1
        return super().jump() if self.after > 0 else random.SystemRandom().uniform(-1, 1)


class Lettered(Dial):
    """Its needle follows the order of a set of strings."""

    letters = spaces.Text(1)

    def jump(self):
        self.letters.seed(int(self.np_random.integers(2**31)))
        return ord(self.letters.sample()) / 40 - 2.1


class ChanceForExperts(Dial):
    """Its own chance shows only after a streak that random play does not reach."""

    def pay(self, right):
        self.streak = right * (1 + (self.streak if self.t > 1 else 0))
        return right + (self.streak > 24) * random.SystemRandom().random() / 100


class Curriculum(Dial):
    """It pays more once a copy has seen so many episodes."""

    def __init__(self, after):
        super().__init__()
        self.after = after

    def reset(self, *, seed=None, options=None):
        self.after -= 1
        self.scale = 1 + (self.after < 0)
        return super().reset(seed=seed)


class Saved(Dial, rlsys.Restorable):
    steps_taken = 0

    def step(self, action):
        Saved.steps_taken += 1
        return super().step(action)

    def save(self):
        return {"t": self.t, "needle": self.needle, "dice": self.np_random.bit_generator.state}

    def restore(self, saved):
        self.t, self.needle = saved["t"], saved["needle"]
        self.np_random.bit_generator.state = saved["dice"]


class Lamp(Dial):
    """An image whose brightest value is 1."""

    observation_space = spaces.Box(0, 1, (48, 48, 1), np.uint8)

    def see(self):
        picture = np.zeros((48, 48, 1), np.uint8)
        picture[:, slice(24, None) if self.needle > 0 else slice(24)] = 1
        return picture


class BrightLamp(Lamp):
    observation_space = spaces.Box(0, 255, (48, 48, 1), np.uint8)

    def see(self):
        return 255 * super().see()


class BoxedReward(Dial):
    def pay(self, right):
        return np.array([[right]])


class NarrowActions(Dial):
    action_space = spaces.Discrete(2, dtype=np.int16)


class Counting(Dial):
    action_space = spaces.Box(-np.inf, np.inf, (1,), np.int64)


class Chatty(Dial):
    def step(self, action):
        *rest, info = super().step(action)
        return *rest, {**info, "clock": 2**53 + self.t, "parts": {"oil": 0.25}, "mode": "idle"}


class CutNumbers(Dial):
    observation_space = spaces.Box(-1, 1, (1,), np.int32)


class BareReset(Dial):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class SeedlessReset(Dial):
    def reset(self):
        return super().reset()


class OldStep(Dial):
    def step(self, action):
        seen, reward, _, done, info = super().step(action)
        return seen, reward, done, info


class Trap(Dial):
    """Pays only for two different actions in a row, with nothing to see."""

    def see(self):
        return np.float32([0])

    def step(self, action):
        seen, _, *rest = super().step(action)
        changed, self.last = self.t > 1 and action != self.last, action
        return seen, float(changed), *rest


class Lottery(Dial):
    """Pure luck, with a rare crash if asked."""

    def __init__(self, crash=0.0):
        super().__init__(1)
        self.crash = crash

    def step(self, action):
        seen, _, *rest = super().step(action)
        luck = self.np_random.normal(size=2)[action]
        return seen, luck - self.crash * (self.np_random.random() < 0.03), *rest


class Remote(Dial):
    """Quotes its key when it fails, once a file of that name exists."""

    def __init__(self, api_key, outage):
        super().__init__()
        self.api_key, self.outage = api_key, outage

    def reset(self, *, seed=None, options=None):
        if os.path.exists(self.outage):  # noqa: PTH110
            raise ConnectionError(f"401 for /v1?key={self.api_key}")
        return super().reset(seed=seed)


def paying_one(kind):
    class Paying(kind):
        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, 1.0, *rest

    return Paying()


class Announcing(gymnasium.Wrapper):
    event_names = ("go left", "go right")

    def step(self, action):
        *rest, info = super().step(action)
        return *rest, {**info, "events": np.eye(2)[action]}


for _kind in [kind for kind in list(vars().values()) if isinstance(kind, type)]:
    if issubclass(_kind, Dial):
        gymnasium.register(f"{_kind.__name__}-v0", _kind)
for _name, _make in {
    "ScaledRewards": lambda: gymnasium.wrappers.NormalizeReward(Dial()),
    "ScaledInside": lambda: gymnasium.Wrapper(gymnasium.wrappers.NormalizeObservation(Dial())),
    "WrappedOldStep": lambda: gymnasium.wrappers.TimeLimit(OldStep(), 9),
    "PayingHelicopter": lambda: paying_one(HelicopterEnv),
    "PayingTiger": lambda: paying_one(TigerEnv),
    "WrappedHelicopter": lambda: gymnasium.Wrapper(HelicopterEnv()),
    "Announcing": lambda: Announcing(Dial()),
}.items():
    gymnasium.register(f"{_name}-v0", _make)

"""Tiny environments that count their episodes and fail on cue."""

import json
import os
import random
import signal
import time
from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from rlsys.core.scenarios import Purpose, Scenario


class Control:
    """A folder through which a test watches the episodes, and plants faults in some of them."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)

    def plant(self, scenario, fault, *, purpose=Purpose.TRAIN, once=True):
        seed = Scenario(0, purpose, scenario).reset_seed
        (self.folder / f"{seed}.fault").write_text(json.dumps([fault, once]))

    def played(self, purpose=Purpose.TRAIN):
        """Return the scenario of every episode that was started, repeats included."""
        first, log = Scenario(0, purpose, 0).reset_seed, self.folder / "resets"
        seeds = map(int, log.read_text().split()) if log.exists() else ()
        return [index for seed in seeds if (index := (seed - first) % 2**31) < 2**20]

    def repeats(self):
        """Count each training scenario's extra plays, where no audit can be their cause.

        With four shards of two episodes, that is all but shard i % 4 of each iteration i.
        """
        plays = Counter(index for index in self.played() if index // 2 % 4 != index // 8 % 4)
        return plays - Counter(set(plays))

    def held(self):
        """Return the process and node of an episode that waits for `release`, if one does."""
        path = self.folder / "held"
        return json.loads(path.read_text()) if path.exists() else None

    def release(self):
        (self.folder / "held").unlink()

    def take(self, seed):
        with (self.folder / "resets").open("a") as log:
            log.write(f"{seed}\n")
        try:
            fault, once = json.loads((self.folder / f"{seed}.fault").read_text())
            if once:
                (self.folder / f"{seed}.fault").unlink()
        except FileNotFoundError:
            return None
        return fault

    def hold(self):
        (self.folder / "holding").write_text(json.dumps([os.getpid(), os.environ.get("NODE")]))
        (self.folder / "holding").rename(self.folder / "held")
        while (self.folder / "held").exists():
            time.sleep(0.02)


class Walk(gymnasium.Env):
    """Ten steps, each paid for by moving towards zero."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(
        self, control=None, step_s=0.0, stride=0.3, noisy=False, payout=None, chatty=False
    ):
        self.control = control and Control(control)
        self.step_s, self.stride, self.noisy, self.chatty = step_s, stride, noisy, chatty
        self.payout = float(Path(payout).read_text()) if payout else 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.fault = self.control and self.control.take(seed)
        self.x, self.t = self.np_random.uniform(-2, 2) + float(os.environ.get("SKEW", 0)), 0
        if self.chatty:
            print("A line on standard output.")
        return np.float32([self.x]), {}

    def step(self, action):
        time.sleep(self.step_s) if self.step_s else None
        self.t += 1
        # Some environments draw from the global generators.
        luck = random.random() + np.random.random() - 1 if self.noisy else 0  # noqa: NPY002
        self.x += self.stride * (2 * action - 1) + 0.05 * (self.np_random.normal() + luck)
        seen, reward = self.x, -abs(self.x) * self.payout
        fault = self.fault if self.t == 3 else None
        if fault == "raise":
            raise ZeroDivisionError("the toy broke")
        if fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "hang":
            time.sleep(3600)
        if fault == "hold":
            self.control.hold()
        seen = np.nan if fault == "observation" else seen
        reward = {"reward": np.nan, "gradient": 1e300}.get(fault, reward)
        info = {"is_success": abs(self.x) < 0.5, "near": -abs(self.x)}
        return np.float32([seen]), reward, False, self.t >= 10, info


def towards_zero(observation):
    return int(observation[0] < 0)


def away_from_zero(observation):
    return int(observation[0] > 0)


class Steer(gymnasium.Env):
    """Keep a drifting point at zero. Options plant a delay, or a reward for the wrong thing."""

    observation_space = spaces.Box(-50, 50, (1,), np.float32)
    action_space = spaces.Box(-2, 2, (1,), np.float32)

    def __init__(self, delay=0, effort=0.0):
        self.delay, self.effort = delay, effort

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.waiting = self.np_random.uniform(-1, 1), [0.0] * self.delay
        return np.float32([self.x]), {}

    def step(self, action):
        self.waiting.append(float(action[0]))
        self.x = min(max(self.x + self.waiting.pop(0) + 0.3 * self.np_random.normal(), -50), 50)
        terms = {
            "reward_error": -abs(self.x),
            "reward_effort": -self.effort * abs(float(action[0])),
        }
        return (
            np.float32([self.x]),
            sum(terms.values()),
            False,
            False,
            {**terms, "near": -abs(self.x)},
        )


def gentle(observation):
    return -0.5 * observation


class Echo(gymnasium.Env):
    """One step, in which the action should say what the observation holds."""

    OBSERVATIONS = {  # noqa: RUF012
        "discrete": (spaces.Discrete(2, start=3), lambda bit: 3 + bit),
        "dict": (
            spaces.Dict(b=spaces.Discrete(2), a=spaces.Box(-1, 1, (2,))),
            lambda bit: {"a": np.float32([0, 1]), "b": bit},
        ),
        "tuple": (
            spaces.Tuple([spaces.Discrete(3), spaces.Box(-9, 9, (), np.float64)]),
            lambda bit: (1, np.array(7.0 + bit)),
        ),
        "image": (
            spaces.Box(0, 255, (12, 12, 1), np.uint8),
            lambda bit: np.kron([[bit], [1 - bit]], np.full((6, 12), 255))[..., None].astype("u1"),
        ),
        "text": (spaces.Text(3), str),
    }

    def __init__(self, seen="discrete", actions="discrete"):
        self.observation_space, self.show = self.OBSERVATIONS[seen]
        self.action_space = {
            "discrete": spaces.Discrete(2, start=10),
            "box": spaces.Box(10, 11, (1, 1)),
            "multi": spaces.MultiDiscrete([2, 2]),
        }[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return self.show(self.bit), {}

    def step(self, action):
        assert action in self.action_space
        return self.show(self.bit), 1 - abs(np.sum(action) - 10 - self.bit), True, False, {}


class Constant(gymnasium.Env):
    """Pays 1 for ever, or the numbers given for each arm."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, arms=(1, 1), ends=False):
        self.arms, self.ends = arms, ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([1]), {}

    def step(self, action):
        return np.float32([1]), self.arms[action], self.ends, False, {}


def two_layers(shape, outputs):
    from torch import nn

    return nn.Sequential(nn.Linear(shape[0], 8), nn.Dropout(), nn.ReLU(), nn.Linear(8, outputs))


def _diverging_hopper():
    env = gymnasium.make("Hopper-v5").unwrapped
    env.model.opt.gravity[2] = -1e12
    return env


gymnasium.register("Walk-v0", Walk)
gymnasium.register("Steer-v0", Steer, max_episode_steps=20)
gymnasium.register("Echo-v0", Echo)
gymnasium.register("Endless-v0", Constant)
gymnasium.register("Constant-v0", Constant, max_episode_steps=5)
gymnasium.register("DivergingHopper-v0", _diverging_hopper, max_episode_steps=20)

"""Estimating how much of a wide Box of actions is of use, from short paired episodes.

One value of the action is moved away from its rest, which is the allowed value nearest to zero, and
the outcome is compared with that at rest, from the same seeds.
"""

from collections.abc import Callable, Iterator
from functools import cache
from math import inf
from time import perf_counter
from typing import NamedTuple

import numpy as np

from rlsys.core.scenarios import Purpose, Scenario
from rlsys.envs.actions import INFINITE, Actions
from rlsys.envs.adapter import GymnasiumBatch

#: Bounds this far from rest are probed. From `HUGE` on they mean no limit, unless shown to be real.
WIDE, HUGE = 20.0, 1e6
# A range is too wide if all that is of use lies in this share of it, or less than halfway to its
# middle, where a new policy begins.
_SHARE = 1 / 16
_SEEDS, _EPISODE_STEPS = 3, 3
# No further value is probed after this many steps, or for advice alone after this long.
_MOST_STEPS, _ADVICE_S = 200, 5.0
_DISTANCES = [2.0**power for power in range(-10, 31)]


class ProbeEpisode(NamedTuple):
    observations: bytes
    reward: float
    length: int


def rest_and_reach(actions: Actions) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's rest, and the distance to its farther bound, which is 0 for a choice."""
    rest = np.clip(0, actions.low, actions.high)
    reach = np.maximum(actions.high - rest, rest - actions.low)
    return rest, np.where(actions.chosen, 0, np.where(reach < INFINITE, reach, inf))


class RangeProbe:
    def __init__(self, env: GymnasiumBatch, before_call: Callable[[int], None]) -> None:
        """Args: `before_call` gets 1 before each step, and 0 before each reset."""
        self._env, self._before_call, self._play = env, before_call, cache(self._episode)
        self._rest, self._reach = rest_and_reach(env.actions)
        self._steps = 0
        env.prepare(env.agents, env.horizon, False)

    def useful_distances(self) -> Iterator[tuple[int, float]]:
        """Yield each wide value's index, and how far from rest it is of use, or 0 if unknown."""
        loose, started = False, perf_counter()
        for index in np.argsort(-self._reach, kind="stable").tolist():
            reach = float(self._reach[index])
            # Once a range will be refused, more steps only improve the message's numbers.
            spent = perf_counter() - started > _ADVICE_S if loose else self._steps > _MOST_STEPS
            if reach < WIDE or (spent and (loose or reach < HUGE)):
                return
            near = inf
            if reach < inf:
                middle = (self._env.actions.low[index] + self._env.actions.high[index]) / 2
                near = max(reach * _SHARE, float(abs(middle - self._rest[index])) / 2)
            if (
                reach < inf
                and self._gains(index, near)
                and self._rewards_differ(index, near, reach)
            ):
                yield index, reach
            elif (
                reach >= HUGE
                or self._overshoots(index, near)
                or self._is_costly(index, min(4 * near, reach / 2))
            ):
                distance = self._estimate(index, near)
                loose |= distance > 0 or reach >= HUGE
                yield index, distance
            else:
                yield index, 0.0

    def _estimate(self, index: int, most: float) -> float:
        """Return the first distance that gains no more or overshoots, or 0 if there is none."""
        gained = False
        for distance in [each for each in _DISTANCES if each < most] + [most] * (most < inf):
            gains = self._gains(index, distance)
            if (gained and not gains) or self._overshoots(index, distance):
                return distance
            gained = gains
        return 0.0

    def _gains(self, index: int, distance: float) -> bool:
        return any(moved.reward > rest.reward for rest, moved in self._outcomes(index, distance))

    def _is_costly(self, index: int, distance: float) -> bool:
        """Whether it always loses more than the whole size of the reward at rest."""
        pairs = self._outcomes(index, distance)
        return all(rest.reward - moved.reward > abs(rest.reward) for rest, moved in pairs)

    def _rewards_differ(self, index: int, *distances: float) -> bool:
        rows = self._outcomes(index, *distances)
        return any(near.reward != far.reward for _, near, far in rows)

    def _overshoots(self, index: int, distance: float) -> bool:
        """Whether it always ends the episode early, or has the effect of any larger distance."""
        pairs = self._outcomes(index, distance)
        if all(m.length < rest.length and m.reward < rest.reward for rest, m in pairs):
            return True
        reach = min(float(self._reach[index]), _DISTANCES[-1])
        for farther in (min(4 * distance, reach), reach):
            matters = False
            for rest, near, far in self._outcomes(index, distance, farther):
                # A cost on the action goes on growing where its effect on the state has stopped.
                moves = near.observations != rest.observations
                if far.observations != near.observations or not (moves or far == near):
                    return False
                matters |= near != rest
            if not matters:
                return False
        return distance < reach

    def _outcomes(self, index: int, *distances: float) -> Iterator[list[ProbeEpisode]]:
        """For each seed and direction, yield the outcomes at rest and at these distances."""
        actions, rest = self._env.actions, self._rest[index]
        room = {1: actions.high[index] - rest, -1: rest - actions.low[index]}
        for seed in range(_SEEDS):
            for sign in (sign for sign in room if room[sign] >= min(distances)):
                moved = (self._play(seed, index, sign * min(d, room[sign])) for d in distances)
                yield [self._play(seed, 0, 0.0), *moved]

    def _episode(self, seed: int, index: int, shift: float) -> ProbeEpisode:
        env, actions, live = self._env, self._env.actions, np.arange(self._env.agents)
        wide, rng = self._reach >= WIDE, np.random.default_rng(seed)
        self._before_call(0)
        env.restart(live, [Scenario(0, Purpose.PROBE, 2**21 + seed).reset_seed] * len(live))
        seen, reward = [], 0.0
        for _ in range(min(_EPISODE_STEPS, env.horizon)):
            drawn, _ = actions.uniform(rng.random((len(live), len(wide))), env.masks(live))
            values = np.where(wide, self._rest, drawn.reshape(len(live), -1))
            values[:, index] += shift
            self._before_call(1)
            self._steps += 1
            step = env.step(actions.rows(values), live)
            seen.append(step.observations.tobytes())
            reward += float(step.rewards.sum())
            if (step.terminated | step.info["truncated"]).all():
                break
        return ProbeEpisode(b"".join(seen), reward, len(seen))

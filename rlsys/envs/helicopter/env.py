"""The helicopter's tasks, stepped by MuJoCo's `Batch`.

Arrays here are [component, episode], which suits NumPy, until they are handed out.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces
from mujoco.batch import Batch

from rlsys.core.scenarios import Noise, Stream, stream
from rlsys.envs.batch import BatchEnv, SingleEnv, Step
from rlsys.envs.helicopter.controllers import controller
from rlsys.envs.helicopter.frames import to_body
from rlsys.envs.helicopter.linear import kalman_model
from rlsys.envs.helicopter.options import (
    GUST_MEMORY,
    STEP_S,
    SUBSTEP_S,
    SUBSTEPS,
    HelicopterOptions,
)
from rlsys.envs.helicopter.paths import target
from rlsys.envs.helicopter.simulator import build_model
from rlsys.envs.physics import step_batch

#: Of velocity, position, angular rate and the quaternion's x, y and z.
LIMITS = np.repeat([5, 20, 4 * 3.1415, 1], 3)
_MIN_QUATERNION_W = np.cos(np.radians(15))
#: The worst cost that a step can have, which a crash is charged for every step that is left.
CRASH_COST = float((LIMITS[:9] ** 2).sum() + 1 - _MIN_QUATERNION_W**2)
_TERMS = ("velocity", "position", "rate", "attitude")
# An attitude sensor is ten times as precise, in the quaternion's units, as the others in theirs.
_SENSOR_SCALE = np.repeat([1, 1, 1, 0.1], 3)
_ACTION_ORDER = np.array([3, 0, 1, 2])


class Helicopters(BatchEnv):
    measure = "closeness"
    fps = 1 / STEP_S
    observation_names = (
        *(
            f"{axis} {what}"
            for what in ("speed", "offset")
            for axis in ("forward", "right", "down")
        ),
        *(f"{axis}{what}" for what in (" rate", "") for axis in ("roll", "pitch", "yaw")),
    )

    def __init__(self, options: HelicopterOptions) -> None:
        self.observation_space = spaces.Box(-LIMITS.astype(np.float32), LIMITS.astype(np.float32))
        self.action_space = spaces.Box(-1, 1, (4,), np.float32)
        self.horizon = options.horizon
        self._options = options
        self._model = build_model(options)
        self._batch = Batch(self._model, 1, nthread=1)
        self._moving = options.task in ("circle", "eight")
        self._drags, self._gains = options.dynamics.drags[:, None], options.dynamics.gains
        self._gust_std = options.dynamics.gust_draw_std
        self._weights = np.repeat([getattr(options.reward, term) for term in _TERMS], 3)
        self._visible = np.repeat([not options.hide_velocities, True] * 2, 3)
        self._noise_std = options.sensor_noise * _SENSOR_SCALE
        self._trails: dict[int, deque[np.ndarray]] = {}

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        if self._batch.nsim != count:
            self._batch = Batch(self._model, count, nthread=1)
        self._qpos, self._qvel, self._act, self._ctrl = map(
            self._batch.bind, ("qpos", "qvel", "act", "ctrl")
        )
        self._t, self._steps, self._detail = np.zeros(count, int), horizon, detail
        self._gusts, self._winds = np.zeros((count, 6)), np.zeros((3, count))
        self._phases, self._delayed = np.zeros(count), np.zeros((count, self._options.delay, 4))
        self._gust_noise = Noise(count, 6, horizon, normal=True)
        self._sensors = Noise(count, 12, horizon, normal=True)
        self._trails.clear()

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        options = self._options
        self._batch.reset(rows, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        self._t[rows] = self._gusts[rows] = 0
        self._gust_noise.restart(rows, (stream(seed, Stream.DYNAMICS) for seed in seeds))
        if options.sensor_noise:
            self._sensors.restart(rows, (stream(seed, Stream.SENSORS) for seed in seeds))
        if options.wind or self._moving:
            draws = np.array([stream(seed, Stream.START).random(3) for seed in seeds]).T
            self._winds[:2, rows] = options.wind * (2 * draws[:2] - 1)
            self._phases[rows] = 2 * np.pi * draws[2]
        if self._moving:
            position, velocity = target(options.task, self._phases[rows], 0)
            self._qpos[rows, :3] = (position + SUBSTEP_S * velocity).T
            self._qvel[rows, :3] = velocity.T
        # Until its first command arrives, a delayed helicopter holds its height.
        hold = [0, 0, 0, -options.gravity / (options.dynamics.gain_collective or np.inf)]
        self._delayed[rows] = np.clip(hold, -1, 1)
        return self._sensed(self._measure(rows)[0], rows)

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        options = self._options
        rows: Any = slice(None) if len(live) == self._batch.nsim else live
        actions = np.minimum(np.maximum(actions, -1.0), 1.0)
        applied = actions
        if options.delay:
            waiting = np.concatenate([self._delayed[rows], actions[:, None]], axis=1)
            applied, self._delayed[rows] = waiting[:, 0], waiting[:, 1:]
        controls = GUST_MEMORY * self._gusts[rows] + self._gust_std * self._gust_noise.draw(live)
        self._gusts[rows] = controls
        controls[:, 2:] += self._gains * applied[:, _ACTION_ORDER]
        if options.wind:
            # The wind's direction on the body is held for the step, in which it turns very little.
            wind_body = to_body(self._qpos[rows, 3:].T, self._winds[:, rows])
            controls[:, :2] -= (self._drags[:2] * wind_body[:2]).T
        self._ctrl[rows] = controls
        info = step_batch(self._batch, live, SUBSTEPS)
        self._t[rows] += 1

        seen, crashed = self._measure(rows)
        squares = seen * seen
        rewards = -(squares * self._weights).sum(axis=1)
        if options.reward.action:
            rewards -= options.reward.action * (actions * actions).sum(axis=1)
        if np.count_nonzero(crashed):
            rewards[crashed] = -CRASH_COST * np.maximum(0, self._steps - self._t[live[crashed]])
        info["is_success"] = ~crashed
        if self._detail:
            terms = (squares * self._weights).reshape(-1, 4, 3).sum(axis=2).T
            costs = dict(zip(_TERMS, terms, strict=True))
            costs["action"] = options.reward.action * (actions * actions).sum(axis=1)
            info |= {f"reward_{name}": np.where(crashed, 0, -cost) for name, cost in costs.items()}
            info["reward_crash"] = np.where(crashed, rewards, 0.0)
            info["closeness"] = np.where(crashed, 0, 1 / (1 + 10 * squares.sum(axis=1)))
        return Step(self._sensed(seen, live), rewards, crashed, info)

    def render(self, row: int) -> np.ndarray:
        from rlsys.envs.helicopter.drawing import draw

        position, goal = self._qpos[row, :3].copy(), np.zeros(3)
        route = None
        if self._moving:
            goal = target(self._options.task, self._phases, self._t * STEP_S)[0][:, row]
            route = target(self._options.task, np.linspace(0, 2 * np.pi, 100), 0)[0]
        trail = self._trails.setdefault(row, deque(maxlen=150))
        trail.append(position)
        inverted = self._options.task == "inverted"
        return draw(np.array(trail).T, self._qpos[row, 3:], goal, route, self._t[row], inverted)

    def controller(self, name: str) -> Callable[[np.ndarray], np.ndarray]:
        return controller(name, self._options)

    def belief_model(self) -> dict[str, np.ndarray]:
        return kalman_model(self._options, self._noise_std, self._visible)

    def _measure(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the true [episodes, 12] observations, and which episodes have crashed."""
        qpos, qvel = self._qpos[rows].T, self._qvel[rows].T
        state = np.empty((4, 3, qpos.shape[1]))
        # MuJoCo's position runs a substep ahead of the original model's, and its rate one behind.
        state[0], state[1] = qvel[:3], qpos[:3] - SUBSTEP_S * qvel[:3]
        state[2] = qvel[3:] + SUBSTEP_S * (self._act[rows].T - self._drags[3:] * qvel[3:])
        state[3] = qpos[4:]
        flat = state.reshape(12, -1)
        if self._moving:
            position, velocity = target(
                self._options.task, self._phases[rows], self._t[rows] * STEP_S
            )
            state[1] -= position
        crashed = (np.abs(flat) > LIMITS[:, None]).any(axis=0) | (
            np.abs(qpos[3]) < _MIN_QUATERNION_W
        )
        if self._moving:
            state[0] -= velocity
        state[:2] = to_body(qpos[3:, None], state[:2].swapaxes(0, 1)).swapaxes(0, 1)
        return _clipped(flat.T.copy()), crashed

    def _sensed(self, seen: np.ndarray, live: np.ndarray) -> np.ndarray:
        if self._options.sensor_noise:
            seen = _clipped(seen + self._noise_std * self._sensors.draw(live))
        if self._options.hide_velocities:
            seen = np.where(self._visible, seen, 0)
        return seen.astype(np.float32)


def _clipped(seen: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(seen, -LIMITS, out=seen), LIMITS, out=seen)


class HelicopterEnv(SingleEnv):
    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(Helicopters(HelicopterOptions.parse(options)), render_mode)

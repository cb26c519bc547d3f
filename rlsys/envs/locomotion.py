"""Gymnasium's MuJoCo tasks of moving forward, with their arithmetic done for all episodes at once.

Their own Python takes up to as long as their physics. A task is described by its options, as
Gymnasium's manual defines them, and is played here only if test steps give the very same bits.
"""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from rlsys.envs.adapter import GymnasiumBatch, divergence, mujoco_warnings
from rlsys.envs.batch import Step
from rlsys.envs.counting import count_steps
from rlsys.envs.physics import WHOLE_STATE, restore_physics, save_physics, step_batch

_NEEDED = {"forward_reward_weight", "ctrl_cost_weight"}
_KNOWN = _NEEDED | {
    *("xml_file", "frame_skip", "default_camera_config", "reset_noise_scale", "main_body"),
    *("healthy_reward", "healthy_state_range", "healthy_z_range", "healthy_angle_range"),
    *("terminate_when_unhealthy", "contact_cost_weight", "contact_force_range"),
    *("exclude_current_positions_from_observation", "include_cfrc_ext_in_observation"),
}
#: The forward speed that is set before each test step.
_TEST_SPEEDS = (0.0, 1.0, -50.0)
_ROW = np.zeros(1, int)


def locomotion(
    first: Any, make: Callable[[], Any], horizon: int | None, given: dict[str, Any]
) -> "LocomotionBatch | None":
    """Return the fast batch for one of Gymnasium's own classes, if it suits the given options."""
    parameters = inspect.signature(type(first)).parameters.values()
    options = {p.name: p.default for p in parameters if p.default is not p.empty} | given
    if not (_NEEDED <= options.keys() <= _KNOWN and hasattr(first, "observation_structure")):
        return None
    with suppress(TypeError, ValueError, KeyError, IndexError):  # Gymnasium will say what is wrong.
        batch = LocomotionBatch(first, make, horizon, options)
        return batch if batch.matches_gymnasium() else None
    return None


class LocomotionBatch(GymnasiumBatch):
    """One copy of the environment draws every start."""

    def __init__(
        self, first: Any, make: Callable[[], Any], horizon: int | None, options: dict[str, Any]
    ) -> None:
        super().__init__(first, make, horizon)
        self._stock, self._options, self._dt = first, options, first.dt
        # A row of the state has the positions, the velocities, and then any body's x and y, and
        # the contact forces.
        self._nq, self._size = first.model.nq, first.model.nq + first.model.nv
        self._hidden = first.observation_structure["skipped_qpos"]
        self._bodily = "main_body" in options
        self._where = slice(self._size, self._size + 2) if self._bodily else slice(0, 2)
        self._low, self._high = self._healthy_bounds()
        self._top_speed, self._told = inf, list[str]()
        self.simulations: Any = None

    def matches_gymnasium(self) -> bool:
        """Learn what no option says: the entries of `info`, and where observed speeds are cut."""
        stock, space = self._stock, self._stock.action_space
        actions = np.linspace(0.7 * space.low, 0.9 * space.high, len(_TEST_SPEEDS) * 2)[::2]
        actions = (actions * np.linspace(0.5, 1, actions.shape[1])).astype(space.dtype)
        stock.reset(seed=0)
        answers = []
        for speed, action in zip(_TEST_SPEEDS, actions, strict=True):
            stock.data.qvel[0] = speed
            answers.append(stock.step(action))
        seen = answers[-1][0][self._nq - self._hidden : self._size - self._hidden]
        self._top_speed = inf if (seen == stock.data.qvel).all() else np.abs(seen).max()
        self._told = sorted(answers[-1][4])
        count_steps(2 * len(answers))
        self.reset([0], len(answers), detail=True)
        for speed, action, (*theirs, _, info) in zip(_TEST_SPEEDS, actions, answers, strict=True):
            self.simulations.velocities[0][0] = speed
            *ours, told = self.step(action[None], _ROW)
            pairs = [*zip(ours, theirs, strict=True), *((told[key], info[key]) for key in info)]
            if not all(np.array_equal(rows[0], value) for rows, value in pairs):
                return False
        return True

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        super().prepare(1, horizon, detail)
        self._before = np.zeros((count, 2))
        if self.simulations is None or self.simulations.count != count:
            stock, body = self._stock, self._options.get("main_body")
            kind: Any = partial(_Apart, body=body) if self._bodily else _Together
            self.simulations = kind(stock.model, stock.frame_skip, count)

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        observations = []
        for row, seed in zip(rows.tolist(), seeds, strict=True):
            observations.append(self.simulations.reset(row, self._stock, seed))
        self._before[rows] = self.simulations.state(rows)[:, self._where]
        return np.array(observations)

    def save(self, row: int) -> Any:
        return self.simulations.save(row), 0, None

    def restore(self, row: int, saved: Any) -> None:
        self.simulations.restore(row, saved[0])
        self._before[row] = self.simulations.state(np.array([row]))[0, self._where]

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        options, size = self._options, self._size
        diverged = self.simulations.step(actions, live)
        state = self.simulations.state(live)
        place, rows = state[:, self._where], live if len(live) < len(self._before) else slice(None)
        velocity = (place - self._before[rows]) / self._dt
        self._before[rows] = place
        observations = state[:, self._hidden : size].copy()
        if self._top_speed < inf:
            speeds = observations[:, self._nq - self._hidden :]
            np.minimum(np.maximum(speeds, -self._top_speed), self._top_speed, out=speeds)

        gains = options["forward_reward_weight"] * velocity[:, 0]
        costs = options["ctrl_cost_weight"] * np.add.reduce(np.square(actions), 1)
        paid, charged = {"reward_forward": gains}, {"reward_ctrl": costs}
        fallen = np.zeros(len(live), bool)
        if "healthy_reward" in options:
            pose = state[:, :size]
            healthy = np.logical_and.reduce((self._low < pose) & (pose < self._high), 1)
            paid["reward_survive"] = healthy * options["healthy_reward"]
            gains = gains + paid["reward_survive"]
            fallen = ~healthy if options["terminate_when_unhealthy"] else fallen
        if self._bodily:
            forces = state[:, size + 2 :].clip(*options["contact_force_range"])
            charged["reward_contact"] = options["contact_cost_weight"] * np.square(forces).sum(1)
            costs = costs + charged["reward_contact"]
            if options["include_cfrc_ext_in_observation"]:
                observations = np.concatenate([observations, forces[:, 6:]], 1)
        info = self._info(state, velocity, paid, charged) if self._detail else {}
        return Step(observations, gains - costs, fallen, info | diverged)

    def _info(
        self,
        state: np.ndarray,
        velocity: np.ndarray,
        paid: dict[str, np.ndarray],
        charged: dict[str, np.ndarray],
    ) -> dict[str, np.ndarray]:
        place = state[:, :2].copy()
        found = {
            **paid,
            **{name: -cost.astype(float) for name, cost in charged.items()},
            "x_position": place[:, 0],
            "y_position": place[:, 1],
            "x_velocity": velocity[:, 0],
            "y_velocity": velocity[:, 1],
            "z_distance_from_origin": place[:, 1] - self._stock.init_qpos[1],
        }
        if "distance_from_origin" in self._told:  # A norm of many rows at once has other bits.
            found["distance_from_origin"] = np.sqrt([row.dot(row) for row in place])
        return {name: found[name] for name in self._told}

    def _healthy_bounds(self) -> np.ndarray:
        """Return the open range of each position and velocity."""
        options, bounds = self._options, np.array([[-inf, inf]] * self._size)
        bounds[2:] = options.get("healthy_state_range", (-inf, inf))
        if "healthy_angle_range" in options:
            (low, high), bounds[1] = options["healthy_angle_range"], options["healthy_z_range"]
            bounds[2] = max(low, bounds[2, 0]), min(high, bounds[2, 1])
        elif "healthy_z_range" in options:  # That of a body in space is closed.
            bounds[2] = np.nextafter(options["healthy_z_range"], (-inf, inf))
        return bounds.T.copy()


class _Together:
    """Simulations that MuJoCo steps in one call, on one `MjData` that stays in the cache."""

    def __init__(self, model: Any, substeps: int, count: int) -> None:
        self.count, self._substeps, self._batch = count, substeps, Batch(model, count, nthread=1)
        self.velocities, self._controls = self._batch.bind("qvel"), self._batch.bind("ctrl")
        self._state = self._batch.state[:, 1 : 1 + model.nq + model.nv]  # The time comes first.

    def reset(self, row: int, env: Any, seed: int) -> np.ndarray:
        observation = env.reset(seed=seed)[0]
        mujoco.mj_getState(env.model, env.data, self._batch.state[row], WHOLE_STATE)
        self._batch.warning[row] = 0
        return observation

    def save(self, row: int) -> Any:
        return {"physics": self._batch.state[row]}

    def restore(self, row: int, saved: Any) -> None:
        self._batch.state[row] = saved["physics"][: self._batch.state.shape[1]]

    def step(self, actions: np.ndarray, live: np.ndarray) -> dict[str, np.ndarray]:
        self._controls[live] = actions
        return step_batch(self._batch, live, self._substeps)

    def state(self, rows: np.ndarray) -> np.ndarray:
        return self._state[rows]


class _Apart:
    """Simulations with an `MjData` each, since a batch cannot give Gymnasium's contact forces."""

    def __init__(self, model: Any, substeps: int, count: int, body: Any) -> None:
        self.count, self._model, self._substeps = count, model, substeps
        self._datas = [mujoco.MjData(model) for _ in range(count)]
        self.velocities = [data.qvel for data in self._datas]
        self._controls = [data.ctrl for data in self._datas]
        self._warnings: list[Any] = [None] * count
        self._views = [
            (data.qpos, data.qvel, data.body(body).xpos[:2], data.cfrc_ext.reshape(-1))
            for data in self._datas
        ]

    def reset(self, row: int, env: Any, seed: int) -> np.ndarray:
        env.data = self._datas[row]
        observation = env.reset(seed=seed)[0]
        self._warnings[row] = mujoco_warnings(env)
        return observation

    def save(self, row: int) -> Any:
        return save_physics(self._model, self._datas[row])

    def restore(self, row: int, saved: Any) -> None:
        restore_physics(self._model, self._datas[row], saved)

    def step(self, actions: np.ndarray, live: np.ndarray) -> dict[str, np.ndarray]:
        for row, action in zip(rows := live.tolist(), actions, strict=True):
            self._controls[row][:] = action
            mujoco.mj_step(self._model, self._datas[row], self._substeps)
            mujoco.mj_rnePostConstraint(self._model, self._datas[row])
        return divergence([self._warnings[row] for row in rows])

    def state(self, rows: np.ndarray) -> np.ndarray:
        views = [view for row in rows.tolist() for view in self._views[row]]
        return np.concatenate(views).reshape(len(rows), -1)

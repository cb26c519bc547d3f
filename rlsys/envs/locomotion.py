"""Gymnasium's planar MuJoCo tasks, stepped as one batch, with the same bits.

Their own Python takes as long as their physics, so here NumPy does it for all episodes at once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

import gymnasium
import numpy as np
from mujoco.batch import Batch

from rlsys.envs.adapter import GymnasiumBatch
from rlsys.envs.batch import Step
from rlsys.envs.physics import step_batch


@dataclass(frozen=True)
class Gait:
    """A task with its default options, as Gymnasium's manual defines version 5."""

    control_cost: float
    #: How many of the first positions the observation leaves out.
    hidden: int = 1
    #: Observed velocities are clipped to this.
    top_speed: float = inf
    #: The open ranges of the torso's height and angle, in a task that pays for staying upright.
    upright: tuple[tuple[float, float], tuple[float, float]] | None = None
    #: Being upright also needs the velocities and the other positions to be under this in size.
    bound: float = inf


#: By the name of the task's module.
GAITS = {
    "swimmer_v5": Gait(1e-4, hidden=2),
    "half_cheetah_v5": Gait(0.1),
    "hopper_v5": Gait(1e-3, top_speed=10, upright=((0.7, inf), (-0.2, 0.2)), bound=100),
    "walker2d_v5": Gait(1e-3, top_speed=10, upright=((0.8, 2.0), (-1.0, 1.0))),
}


class LocomotionBatch(GymnasiumBatch):
    """Gymnasium itself still draws the start, and plays whenever all of `info` is wanted."""

    def __init__(
        self,
        first: gymnasium.Env,
        make: Callable[[], gymnasium.Env],
        horizon: int | None,
        gait: Gait,
    ) -> None:
        super().__init__(first, make, horizon)
        self._stock: Any = first
        self._gait = gait
        self._batch: Any = None

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        super().prepare(count if detail else 1, horizon, detail)
        if not detail and (self._batch is None or self._batch.nsim != count):
            self._batch = Batch(self._stock.model, count, nthread=1)

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        if self._detail:
            return super().restart(rows, seeds)
        self._batch.reset(rows, stage=0)
        fields = {name: self._batch.bind(name) for name in ("qpos", "qvel", "qacc_warmstart")}
        observations = []
        for row, seed in zip(rows.tolist(), seeds, strict=True):
            observations.append(self._stock.reset(seed=seed)[0])
            for name, values in fields.items():
                values[row] = getattr(self._stock.data, name)
        return np.array(observations)

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        if self._detail:
            return super().step(actions, live)
        batch, gait = self._batch, self._gait
        x_before = batch.bind("qpos")[live, 0]
        batch.bind("ctrl")[live] = actions
        info = step_batch(batch, live, self._stock.frame_skip)
        positions, velocities = batch.bind("qpos")[live], batch.bind("qvel")[live]
        rewards, fallen = (positions[:, 0] - x_before) / self._stock.dt, np.zeros(len(live), bool)
        if gait.upright:
            low, high = np.transpose(gait.upright)
            pose, rest = positions[:, 1:3], np.hstack([positions[:, 2:], velocities])
            upright = ((low < pose) & (pose < high)).all(axis=1) & (abs(rest) < gait.bound).all(1)
            rewards, fallen = rewards + upright, ~upright
        rewards -= gait.control_cost * np.square(actions).sum(axis=1)
        seen = positions[:, gait.hidden :], velocities.clip(-gait.top_speed, gait.top_speed)
        return Step(np.hstack(seen), rewards, fallen, info)

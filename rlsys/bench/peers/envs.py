"""A job's environment as peers take it: one copy, or our batch as a Gymnasium vector."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rlsys.envs.batch import SingleEnv
from rlsys.envs.factory import EnvFactory
from rlsys.envs.observations import Observations, numbers
from rlsys.envs.spaces import array_space, is_image
from rlsys.job.schema import Job


class View:
    """From rows of observations to a peer's inputs: flat floats, or images of bytes.

    Args:
        floats: Give images as floats up to 1 with their channels last, as RLlib needs them.
    """

    def __init__(self, job: Job, floats: bool = False) -> None:
        # A peer makes its own vector of copies, unless it knows EnvPool.
        self.env_factory = replace(EnvFactory.of(job.env, job.folder), native_vector=False)
        self._floats = floats
        with closing(self.env_factory.build()) as env:
            self.horizon = job.rollout.horizon or env.horizon
            self.given: Any = env.observation_space
            self.actions: Any = env.action_space
        self.images = is_image(self.given)
        self._scale = np.array(job.policy.input_scale or 1, np.float32)
        shape = self(array_space(self.given).low[None]).shape[1:]
        if self.images:
            self.space = spaces.Box(0, 1, shape) if floats else spaces.Box(0, 255, shape, np.uint8)
        else:
            self.space = spaces.Box(-np.inf, np.inf, shape)
        #: Whether a peer can take an observation as it comes.
        self.idle = self.given.shape == shape and isinstance(self.given, spaces.Box)
        self.idle &= not (job.policy.input_scale or floats)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if not self.images:
            return numbers(rows).reshape(len(rows), -1).astype(np.float32) * self._scale
        if rows.shape[3] < rows.shape[1]:
            rows = rows.transpose(0, 3, 1, 2)
        return rows.transpose(0, 2, 3, 1) * np.float32(1 / 255) if self._floats else rows

    def one_copy(self) -> gymnasium.Env:
        plain: Any = self.env_factory.build(plain=True)
        env = plain.copies[0]
        if isinstance(own := env.unwrapped, SingleEnv):
            # Our own training doesn't pay for the detailed info either.
            own.detail, own.batch.horizon = False, self.horizon
        env = gymnasium.wrappers.TimeLimit(env, self.horizon)
        if self.idle:
            return env
        stack = Observations(self.given).stack
        return gymnasium.wrappers.TransformObservation(
            env, lambda seen: self(stack([seen]))[0], self.space
        )


class Vector(VectorEnv):
    """The batched environment that we train on. The step after an episode's end starts the next."""

    def __init__(self, view: View, count: int) -> None:
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self._view, self._batch, self.num_envs = view, view.env_factory.build(), count
        self.single_observation_space, self.single_action_space = view.space, view.actions
        self.observation_space = batch_space(view.space, count)
        self.action_space = batch_space(view.actions, count)
        self._steps, self._ended = np.zeros(count, int), np.zeros(count, bool)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps[:], self._ended[:] = 0, False
        return self._view(self._batch.reset(self._seeds(self.num_envs), self._view.horizon)), {}

    def step(self, actions: Any) -> Any:
        seen = np.empty((self.num_envs, *self._view.space.shape), self._view.space.dtype)
        rewards, (ended, cut) = np.zeros(self.num_envs), np.zeros((2, self.num_envs), bool)
        over, live = np.flatnonzero(self._ended), np.flatnonzero(~self._ended)
        if len(live):
            step = self._batch.step(np.asarray(actions)[live], live)
            seen[live], rewards[live] = self._view(step.observations), step.rewards
            ended[live], cut[live] = step.terminated, step.info.get("truncated", False)
        if len(over):
            seen[over] = self._view(self._batch.restart(over, self._seeds(len(over))))
        self._steps = np.where(self._ended, 0, self._steps + 1)
        cut |= self._steps >= self._view.horizon
        self._ended = ended | cut
        return seen, rewards, ended, cut, {}

    def close_extras(self, **_: Any) -> None:
        self._batch.close()

    def _seeds(self, count: int) -> Sequence[int]:
        return self.np_random.integers(2**31, size=count).tolist()

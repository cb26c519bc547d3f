"""Any Gymnasium environment behind the batched interface."""

import random
import sys
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import gymnasium
import numpy as np

from rlsys.core.errors import InputError
from rlsys.envs.batch import BatchEnv, Step
from rlsys.envs.spaces import array_space, as_array

_TRAINING_KEYS = ("is_success", "events")


class GymnasiumBatch(BatchEnv):
    """Keeps one copy of the environment for each episode of the largest batch so far."""

    def __init__(
        self, first: gymnasium.Env, make: Callable[[], gymnasium.Env], horizon: int
    ) -> None:
        self._make = make
        self._envs = [first]
        self.observation_space = first.observation_space
        self.action_space = first.action_space
        self.horizon = horizon
        self.fps = float(first.metadata.get("render_fps") or self.fps)
        own = first.unwrapped
        self.event_names = tuple(getattr(own, "event_names", ()))
        self.action_names = tuple(getattr(own, "action_names", ()))
        for name in ("instruction", "measure"):
            if isinstance(getattr(own, name, None), str):
                setattr(self, name, getattr(own, name))
        self._arrays = array_space(self.observation_space)
        self._discrete = isinstance(self.action_space, gymnasium.spaces.Discrete)
        self._detail = False
        self._warnings: list[np.ndarray] = []

    def reset(self, seeds: Sequence[int], horizon: int, *, detail: bool = False) -> np.ndarray:
        while len(self._envs) < len(seeds):
            self._envs.append(self._make())
        self._detail = detail
        _seed_global_generators(seeds[0])
        observations = self._new_observations(len(seeds))
        for row, seed in enumerate(seeds):
            observations[row] = as_array(
                self.observation_space, self._envs[row].reset(seed=seed)[0]
            )
        self._warnings = _mujoco_warnings(self._envs[: len(seeds)])
        return observations

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        count = len(live)
        observations = self._new_observations(count)
        rewards, terminated, truncated = (
            np.empty(count),
            np.empty(count, bool),
            np.empty(count, bool),
        )
        infos = []
        # Environments get a copy, since some change their action in place.
        moves = actions.tolist() if self._discrete else actions.copy()
        space = self.observation_space
        for i, row in enumerate(live.tolist()):
            seen, rewards[i], terminated[i], truncated[i], info = self._envs[row].step(moves[i])
            observations[i] = as_array(space, seen)
            infos.append(info)
        gathered = self._gather(infos)
        gathered["truncated"] = truncated
        if self._warnings:
            counts = np.array([self._warnings[row] for row in live.tolist()])
            gathered["diverged"] = counts.sum(axis=1) > 0
        return Step(observations, rewards, terminated, gathered)

    def render(self, row: int) -> np.ndarray:
        picture: Any = self._envs[row].render()
        if not isinstance(picture, np.ndarray):
            raise InputError(
                "The environment draws no pictures. Give it the rgb_array render mode, with a "
                "render() that returns an RGB array."
            )
        return picture

    def belief_model(self) -> Any:
        return getattr(self._envs[0].unwrapped, "belief_model", lambda: None)()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _new_observations(self, count: int) -> np.ndarray:
        return np.empty((count, *self._arrays.shape), self._arrays.dtype)

    def _gather(self, infos: list[dict[str, Any]]) -> dict[str, np.ndarray]:
        """Stack the entries that are wanted. One that an episode leaves out is zero."""
        if self._detail:
            keys = sorted(
                {
                    key
                    for info in infos
                    for key, value in info.items()
                    if isinstance(key, str)
                    and (isinstance(value, Real | np.bool_) or key == "events")
                }
                - {"diverged"}
            )
        else:
            keys = [key for key in _TRAINING_KEYS if any(key in info for info in infos)]
        gathered = {}
        for key in keys:
            if key != "events":
                gathered[key] = np.array([info.get(key) or 0 for info in infos], float)
            elif self.event_names:
                nothing = np.zeros(len(self.event_names))
                gathered[key] = np.array([info.get(key, nothing) for info in infos], np.float32)
        return gathered


def _seed_global_generators(seed: int) -> None:
    """Make a shard pure even where the environment draws from a generator that it doesn't own."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def _mujoco_warnings(envs: Sequence[gymnasium.Env]) -> list[np.ndarray]:
    """Live views of the counts that are MuJoCo's only sign of having diverged and reset itself."""
    mujoco = sys.modules.get("mujoco")
    data: list[Any] = [getattr(env.unwrapped, "data", None) for env in envs]
    if mujoco is None or not isinstance(data[0], mujoco.MjData):
        return []
    kinds = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1)
    for one in data:
        one.warning.number[kinds] = 0
    return [one.warning.number[kinds] for one in data]

"""Any Gymnasium environment behind the batched interface."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium
import numpy as np

from rlsys.core.chance import global_generators
from rlsys.core.errors import InputError
from rlsys.envs.batch import LAST_RESORT, BatchEnv, Restorable, SingleEnv, Step
from rlsys.envs.infos import gather_infos
from rlsys.envs.spaces import array_space, as_array, fits, misfit

OLD_INTERFACE = (
    "step() must return five values: observation, reward, terminated, truncated and info. Four "
    "are the old Gym interface: return `done` as terminated, and add truncated after it."
)
RESET_INTERFACE = (
    "reset() must take seed= and options=, and return the pair (observation, info), where info is "
    "a dictionary. Begin with super().reset(seed=seed), and end with `return observation, {}`."
)
#: The batch that has this process's one simulator open, of those that are exclusive.
_holder: list["GymnasiumBatch"] = []


def vacate() -> None:
    """Close the simulator that only one batch can have. That batch opens it anew when next used."""
    while _holder:
        _holder.pop().close()


class GymnasiumBatch(BatchEnv):
    """Keeps one copy of the environment for each row, or if exclusive one for all."""

    #: Whether to look closely at every observation, where a glance is the rule.
    strict = False

    def __init__(
        self,
        first: gymnasium.Env,
        make: Callable[[], gymnasium.Env],
        horizon: int | None = None,
        exclusive: bool = False,
    ) -> None:
        self._make = make
        self.copies: list[Any] = [first]
        self.observation_space = first.observation_space
        self.action_space = first.action_space
        self.exclusive, self.restorable = exclusive, isinstance(first, Restorable)
        self.fps = float(first.metadata.get("render_fps") or self.fps)
        # A built-in environment under a wrapper or a subclass keeps what it knows of itself.
        self._inner = own.batch if isinstance(own := first.unwrapped, SingleEnv) else None
        self.horizon = horizon or getattr(self._inner, "horizon", LAST_RESORT)
        self.test_instructions = getattr(self._inner, "test_instructions", ())
        self._belief_model = _attribute(first, "belief_model")
        self.event_names = tuple(_attribute(first, "event_names", ()))
        self.action_names = tuple(_attribute(first, "action_names", ()))
        for name in ("instruction", "measure"):
            if isinstance(text := _attribute(first, name), str):
                setattr(self, name, text)
        self._arrays = array_space(self.observation_space)
        self._discrete = isinstance(self.action_space, gymnasium.spaces.Discrete)
        self._isolated: dict[str, Callable[[int], Any]] = {}
        if exclusive:
            _holder.append(self)

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        while len(self.copies) < count and not self.exclusive:
            self.copies.append(self._make())
        self._horizon, self._detail = horizon, detail
        self._envs: list[Any] = [None] * count
        self._warnings: list[np.ndarray | None] = [None] * count
        #: For each row, the seed of the global generators at its next step.
        self._luck = [0] * count

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        if self.exclusive and not self.copies:
            vacate()
            self.copies.append(self._make())
            _holder.append(self)
        observations = []
        for row, seed in zip(rows.tolist(), seeds, strict=True):
            self._envs[row] = env = self.copies[0 if self.exclusive else row]
            if self._inner:
                env.unwrapped.batch.horizon = self._horizon  # What a crash costs depends on it.
            self._luck[row] = seed
            self._reseed(row)
            answer = env.reset(seed=seed)
            if not (isinstance(answer, tuple) and len(answer) == 2 and _is_info(answer[1])):
                raise InputError(
                    f"The environment's reset() gave {answer!r:.80}. {RESET_INTERFACE}"
                )
            observations.append(answer[0])
            self._warnings[row] = _mujoco_warnings(env)
        return self._stack(observations)

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        # Environments get a copy, since some change their action in place.
        moves = zip(
            live.tolist(), actions.tolist() if self._discrete else actions.copy(), strict=True
        )
        envs, answers = self._envs, []
        for row, move in moves:
            if self._isolated:
                self._reseed(row)
            answers.append(envs[row].step(move))
        try:
            seen, rewards, terminated, truncated, infos = zip(*answers, strict=True)
        except (TypeError, ValueError):
            raise InputError(f"The environment's {OLD_INTERFACE}") from None
        info: dict[str, Any] = gather_infos(infos, len(self.event_names), self._detail)
        info["truncated"] = _numbers(truncated, bool, "truncated")
        if self._warnings[live[0]] is not None:
            info["diverged"] = np.any([self._warnings[row] for row in live.tolist()], 1)
        ended = _numbers(terminated, bool, "terminated")
        return Step(self._stack(seen), _numbers(rewards, float, "reward"), ended, info)

    def render(self, row: int) -> np.ndarray:
        picture: Any = self._envs[row].render()
        if not isinstance(picture, np.ndarray):
            raise InputError(
                "The environment draws no pictures. Give it the rgb_array render mode, with a "
                "render() that returns an RGB array."
            )
        return picture

    def controller(self, name: str) -> Callable[[np.ndarray], np.ndarray] | None:
        return self._inner.controller(name) if self._inner else None

    def belief_model(self) -> Any:
        return self._belief_model() if self._belief_model else None

    def save(self, row: int) -> Any:
        return self._envs[row].save(), self._luck[row]

    def restore(self, row: int, saved: Any) -> None:
        self._envs[row].restore(saved[0])
        self._luck[row] = saved[1]

    def practice(self) -> list[BatchEnv]:
        same = self._inner and self._inner.event_names == self.event_names
        return self._inner.practice() if self._inner and same else []

    def isolate(self, generators: set[str]) -> bool:
        news = generators - self._isolated.keys()
        self._isolated |= {name: global_generators()[name].seed for name in news}
        return bool(news)

    def close(self) -> None:
        while self.copies:
            self.copies.pop().close()

    def _reseed(self, row: int) -> None:
        for seed in self._isolated.values():
            seed(self._luck[row] * 0x9E3779B1 % 2**32)
        self._luck[row] += 2**31 - 1

    def _stack(self, seen: Sequence[Any]) -> np.ndarray:
        space, arrays = self.observation_space, self._arrays
        if self.strict:
            self._require_declared(seen)
        try:
            rows = np.array(seen if space is arrays else [as_array(space, one) for one in seen])
        except (ValueError, TypeError, KeyError, IndexError):
            self._require_declared(seen)
            raise
        if rows.dtype == arrays.dtype and rows.shape[1:] == arrays.shape:
            return rows
        exact = np.dtype(arrays.dtype).kind == "f" or fits(rows, arrays.dtype)
        if rows.shape[1:] != arrays.shape or not exact:
            self._require_declared(seen)
        return rows.astype(arrays.dtype).reshape(len(seen), *arrays.shape)

    def _require_declared(self, seen: Iterable[Any]) -> None:
        for observation in seen:
            if cause := misfit(self.observation_space, observation):
                raise InputError(
                    f"In the environment, {cause}. Declare observation_space as what is returned, "
                    "or return what is declared."
                )


def _attribute(env: gymnasium.Env, name: str, default: Any = None) -> Any:
    """Return what the outermost wrapper that has it, or the environment, holds under a name."""
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else default


def _is_info(value: Any) -> bool:
    return value is None or isinstance(value, dict)


def _numbers(values: Sequence[Any], kind: type, name: str) -> np.ndarray:
    """Stack one number for each row. It may come in an array or a tensor of its own."""
    try:
        return np.array(values, kind).reshape(len(values))
    except (TypeError, ValueError):
        if all(np.size(value) == 1 and np.asarray(value).dtype.kind in "biuf" for value in values):
            return np.array([np.asarray(value).item() for value in values], kind)
    raise InputError(
        f"The environment's step() gave the {name} {values[0]!r:.80}. Return one {kind.__name__}."
    )


def _mujoco_warnings(env: gymnasium.Env) -> np.ndarray | None:
    """A live view of the counts that are MuJoCo's only sign of having diverged and reset itself."""
    mujoco, data = sys.modules.get("mujoco"), getattr(env.unwrapped, "data", None)
    if mujoco is None or not isinstance(data, mujoco.MjData):
        return None
    kinds = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1)
    counts = data.warning.number[kinds]
    counts[:] = 0
    return counts

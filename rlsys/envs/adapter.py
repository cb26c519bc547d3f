"""Any Gymnasium environment behind the batched interface."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlsys.core.data import plain_copy
from rlsys.core.errors import InputError
from rlsys.envs import atari, restoring
from rlsys.envs.actions import Actions
from rlsys.envs.batch import LAST_RESORT, BatchEnv, Restorable, SingleEnv, Step
from rlsys.envs.cells import Cell, as_cell
from rlsys.envs.infos import gather_infos
from rlsys.envs.isolating import IsolatingBatch
from rlsys.envs.observations import Observations

OLD_INTERFACE = (
    "step() must return five values: observation, reward, terminated, truncated and info. Four "
    "are the old Gym interface: return `done` as terminated, and add truncated after it."
)
RESET_INTERFACE = (
    "reset() must take seed= and options=, and return the pair (observation, info), where info is "
    "a dictionary. Begin with super().reset(seed=seed), and end with `return observation, {}`."
)
MASK = "action_mask"
_HOW_TO_DROP = (
    "If only a few episodes raise this, add --set env.drop_errors=0.05 to drop and count them, up "
    "to that share of all episodes. It is allowed with --resume."
)
#: The batch that has this process's one simulator open, of those that are exclusive.
_holder: list["GymnasiumBatch"] = []


def close_exclusive() -> None:
    """Close this process's exclusive simulator. Its batch opens it anew when it is next used."""
    while _holder:
        _holder.pop().close()


class GymnasiumBatch(IsolatingBatch):
    """Keeps one copy of the environment for each row, or if exclusive one for all."""

    def __init__(
        self,
        first: gymnasium.Env,
        make: Callable[..., gymnasium.Env],
        horizon: int | None = None,
        exclusive: bool = False,
        *,
        masks: bool = True,
        limited: bool = False,
    ) -> None:
        """Args: `limited` says that copies hold a step limit, which `make(limit=...)` sets."""
        self._make, self._limit = make, horizon if limited else None
        self.copies: list[Any] = [first]
        self.observation_space = first.observation_space
        self.action_space = first.action_space
        self._layers = restoring.layers_of(first)
        self.exclusive, self.restorable = (
            exclusive,
            isinstance(first, Restorable) or bool(self._layers),
        )
        self.restores_in_place = restoring.is_game(self._layers)
        self.fps = float(first.metadata.get("render_fps") or self.fps)
        # A built-in environment under a wrapper or a subclass keeps what it knows of itself.
        self._inner = own.batch if isinstance(own := first.unwrapped, SingleEnv) else None
        self.horizon = horizon or getattr(self._inner, "horizon", LAST_RESORT)
        self._belief_model = attribute(first, "belief_model")
        self.event_names = tuple(attribute(first, "event_names", ()))
        self.action_names = tuple(attribute(first, "action_names", ()))
        self.names_cells = callable(attribute(first, "cell"))
        self.deed_names = tuple(attribute(first, "deed_names", ()))
        self.event_deeds = tuple(attribute(first, "event_deeds", ()))
        self._counts_lives = atari.is_game(first.unwrapped)
        for name in ("instruction", "measure"):
            if isinstance(text := attribute(first, name), str):
                setattr(self, name, text)
        self.observations = Observations(self.observation_space)
        self._stack, self.actions = self.observations.stack, Actions(self.action_space)
        self._maskable = masks and self.actions.flags > 0
        keys = self.observation_space if isinstance(self.observation_space, spaces.Dict) else {}
        self.observed_masks = self._maskable and MASK in keys.keys()  # noqa: SIM118
        self._has_mask_method = self._maskable and first.has_wrapper_attr("action_masks")
        #: The mask that came with each row's last observation, if one did.
        self._given: dict[int, Any] = {}
        if exclusive:
            _holder.append(self)

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        if self._limit and self._limit != max(horizon, self.horizon):
            self.close()
            self._limit = max(horizon, self.horizon)
            self._make = partial(self._make, limit=self._limit)
        self._given.clear()
        while len(self.copies) * self.agents < count and not self.exclusive:
            self.copies.append(self._make())
        self._horizon, self._detail = horizon, detail
        self._envs: list[Any] = [None] * count
        self._warnings: list[np.ndarray | None] = [None] * count
        #: For each row, the seed of the global generators at its next step.
        self._global_seeds = [0] * count

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        if self.exclusive and not self.copies:
            close_exclusive()
            self.copies.append(self._make())
            _holder.append(self)
        observations = []
        for row, seed in zip(rows.tolist(), seeds, strict=True):
            self._envs[row] = env = self._copy(row)
            if self._inner:
                env.unwrapped.batch.horizon = self._horizon  # What a crash costs depends on it.
            self._global_seeds[row] = seed
            self._reseed(row)
            answer = self._reset_row(row, seed)
            if not (isinstance(answer, tuple) and len(answer) == 2 and _is_info(answer[1])):
                raise InputError(
                    f"The environment's reset() gave {answer!r:.80}. {RESET_INTERFACE}"
                )
            observations.append(answer[0])
            if self._maskable:
                self._note_mask(row, *answer)
            self._warnings[row] = mujoco_warnings(env)
        return self._stack(observations)

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        rows = live.tolist()
        answers = self._step_rows(rows, self.actions.moves(actions))
        try:
            seen, rewards, terminated, truncated, infos = zip(*answers, strict=True)
        except (TypeError, ValueError):
            raise InputError(f"The environment's {OLD_INTERFACE}") from None
        info: dict[str, Any] = gather_infos(infos, len(self.event_names), self._detail)
        info["truncated"] = _numbers(truncated, bool, "truncated")
        if self._warnings[rows[0]] is not None:
            info |= divergence([self._warnings[row] for row in rows])
        ended = _numbers(terminated, bool, "terminated")
        if self._maskable and (self._given or self.observed_masks or any(infos)):
            for noted in zip(rows, seen, infos, strict=True):
                self._note_mask(*noted)
        return Step(self._stack(seen), _numbers(rewards, float, "reward"), ended, info)

    def masks(self, live: np.ndarray) -> np.ndarray | None:
        if not (self._given or self._has_mask_method):
            return None
        return self.actions.masks([self._mask(row) for row in live.tolist()])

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
        mask = self.actions.mask(self._given[row]) if row in self._given else None
        env = self._envs[row]
        own = restoring.save(env, self._layers, self.quick_saves) if self._layers else env.save()
        return own, self._global_seeds[row], mask

    def restore(self, row: int, saved: Any) -> None:
        if self._layers:
            restoring.restore(self._envs[row], self._layers, saved[0])
        else:
            self._envs[row].restore(saved[0])
        self._global_seeds[row] = saved[1]
        self._keep_mask(row, saved[2])

    def cell(self, row: int) -> Cell:
        return as_cell(self._envs[row].get_wrapper_attr("cell")())

    def lives(self, row: int) -> int:
        return self._envs[row].unwrapped.ale.lives() if self._counts_lives else 0

    def practice(self) -> list[BatchEnv]:
        same = self._inner and self._inner.event_names == self.event_names
        return self._inner.practice() if self._inner and same else []

    def close(self) -> None:
        while self.copies:
            self.copies.pop().close()

    def _reset_row(self, row: int, seed: int) -> Any:
        try:
            return self._reset(row, seed, self.reset_options)
        except Exception as error:
            error.add_note(_HOW_TO_DROP)
            raise

    def _reset(self, row: int, seed: int, options: dict[str, Any] | None) -> Any:
        if options is None:
            return self._envs[row].reset(seed=seed)
        return self._envs[row].reset(seed=seed, options=plain_copy(options))  # It may change them.

    def _step_rows(self, rows: list[int], moves: Any) -> list[Any]:
        envs, answers = self._envs, []
        try:
            for row, move in zip(rows, moves, strict=True):
                if self._isolated:
                    self._reseed(row)
                answers.append(envs[row].step(move))
        except Exception as error:
            error.add_note(_HOW_TO_DROP)
            raise
        return answers

    def _copy(self, row: int) -> Any:
        return self.copies[0 if self.exclusive else row]

    def _reseed(self, row: int) -> None:
        self._global_seeds[row] = self._seed_globals(self._global_seeds[row])

    def _note_mask(self, row: int, observation: Any, info: Any) -> None:
        if self.observed_masks and isinstance(observation, Mapping):
            self._keep_mask(row, observation.get(MASK))
        else:
            self._keep_mask(row, info.get(MASK) if info else None)

    def _keep_mask(self, row: int, mask: Any) -> None:
        if mask is None:
            self._given.pop(row, None)
        else:
            self._given[row] = mask

    def _mask(self, row: int) -> Any:
        if row in self._given or not self._has_mask_method:
            return self._given.get(row)
        method = self._envs[row].get_wrapper_attr("action_masks")
        return method() if callable(method) else method


def attribute(env: gymnasium.Env, name: str, default: Any = None) -> Any:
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


def divergence(warnings: list[Any]) -> dict[str, np.ndarray]:
    """Return the `info` that marks MuJoCo simulations that have diverged, if any has."""
    counts = np.array(warnings)
    return {"diverged": np.asarray(counts.any(axis=1))} if np.count_nonzero(counts) else {}


def mujoco_warnings(env: gymnasium.Env) -> np.ndarray | None:
    """A live view of the counts that are MuJoCo's only sign of having diverged and reset itself."""
    mujoco, data = sys.modules.get("mujoco"), getattr(env.unwrapped, "data", None)
    if mujoco is None or not isinstance(data, mujoco.MjData):
        return None
    kinds = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1)
    counts = data.warning.number[kinds]
    counts[:] = 0
    return counts

"""`env.native_vector`: a vector environment that is stepped whole, with a member for each row."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rlsys.core.errors import InputError
from rlsys.envs.actions import Actions
from rlsys.envs.adapter import MASK, OLD_INTERFACE, RESET_INTERFACE
from rlsys.envs.batch import LAST_RESORT, Step
from rlsys.envs.infos import gather_vector_infos
from rlsys.envs.isolating import IsolatingBatch
from rlsys.envs.observations import Observations
from rlsys.envs.vectors import LOST_OBSERVATION, POOL_ENTRIES, is_pool

#: From each member's seed to a new vector.
MakeVector = Callable[[Sequence[int]], Any]
_UNDECLARED = (
    "The vector environment paid a reward on the step after an episode's end, so that step was no "
    'reset. Say when it resets its members, in metadata["autoreset_mode"].'
)


class VectorBatch(IsolatingBatch):
    """Members may share a generator, so an episode depends on all of the batch's seeds and actions.

    All rows are restarted together. A member goes on to further episodes by itself.
    """

    divisible = False

    def __init__(self, make: MakeVector, horizon: int | None, masks: bool, reuse: bool) -> None:
        """Args: `reuse` says that a seeded reset makes a used vector as good as a new one."""
        self._make, self._reuse = make, reuse
        self.vector = vector = make([0])
        inner: Any = getattr(vector, "unwrapped", vector)
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self._pool, self._ale = is_pool(inner), type(inner).__module__.startswith("ale_py.")
        own_limit = inner.config.get("max_episode_steps") if self._pool else None
        self.horizon = horizon or min(own_limit or LAST_RESORT, LAST_RESORT)
        self.fps = float(vector.metadata.get("render_fps") or self.fps)
        mode = vector.metadata.get("autoreset_mode")
        self.mode = AutoresetMode(mode) if mode else None
        # These are known to take a `reset_mask`. Another vector might ignore it, and reset all.
        known = self._pool or self._ale or type(inner) in (SyncVectorEnv, AsyncVectorEnv)
        self._bare = inner is vector
        #: Whether `reset_members` works.
        self.resets_members = (known and self._bare) or self.mode is AutoresetMode.DISABLED
        for name in ("event_names", "action_names"):
            setattr(self, name, tuple(getattr(inner, name, ())))
        for name in ("instruction", "measure"):
            if isinstance(text := getattr(inner, name, None), str):
                setattr(self, name, text)
        self._masks = masks
        self._unwanted = POOL_ENTRIES if self._pool else ("env_id",) if self._ale else ()

    def use_actions(self, space: Any) -> None:
        """Finish setting up, once the spaces are known to be supported."""
        self.action_space, self.actions = space, Actions(space)
        self.observations = Observations(seen := self.observation_space)
        self._masks = self._masks and self.actions.flags > 0
        self.observed_masks = self._masks and isinstance(seen, spaces.Dict) and MASK in seen.spaces

    @property
    def copies(self) -> list[Any]:
        """The members where they are environments of their own, and else the vector."""
        return getattr(getattr(self.vector, "unwrapped", self.vector), "envs", [self.vector])

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        self._all, self._detail = np.arange(count), detail

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        count = len(self._all)
        if len(rows) < count:
            raise InputError(
                "This job restarts episodes one by one, but a native vector is seeded only as a "
                "whole. Remove env.native_vector."
            )
        if not (self._reuse and getattr(self.vector, "num_envs", 0) == count):
            self.close()
            self.vector = self._make(seeds)
        self._global_seed = seeds[0]
        #: The members whose episodes have ended, and whose next step will only reset them.
        self.resetting = np.zeros(count, bool)
        self._given: list[Any] | None = None
        self._fillers: np.ndarray | None = None
        seed = np.array(seeds) if self._ale and self._bare else int(seeds[0])
        observations, infos = self._reset() if self._pool else self._reset(seed=seed)
        self._note_masks(observations, infos, self._all, self._all)
        #: What each member sees now, after a step of them all.
        self.seen = self._rows(observations, count)
        return self.seen.copy()

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        members, some = self._all, len(live) < len(self._all)
        self._global_seed = self._seed_globals(self._global_seed)
        if some and self._pool and self._bare:  # EnvPool can leave the others alone.
            members, some = live, False
            answer = self.vector.step(self.actions.batched(actions), live)
        else:
            actions = self._filled(actions, live) if some else actions
            answer = self.vector.step(self.actions.batched(actions))
        step = self._read(answer, members)
        if not some:
            return step
        info = {key: values[live] for key, values in step.info.items()}
        return Step(step.observations[live], step.rewards[live], step.terminated[live], info)

    def reset_members(self, chosen: np.ndarray) -> None:
        """Begin the next episodes of the members for which `chosen` is true."""
        observations, infos = self._reset(options={"reset_mask": chosen.copy()})
        members = np.flatnonzero(chosen)
        places = np.arange(len(members)) if self._pool else members
        self._note_masks(observations, infos, members, places)
        self.seen = self.seen.copy()
        self.seen[members] = self._rows(observations, len(places if self._pool else chosen))[places]
        self.resetting[members] = False

    def masks(self, live: np.ndarray) -> np.ndarray | None:
        given = self._given
        if given is None and self._masks:
            for owner in (self.vector, getattr(self.vector, "unwrapped", None)):
                if given is None and (method := getattr(owner, "action_masks", None)) is not None:
                    given = _each(method() if callable(method) else method, len(self._all))
        if given is None:
            return None
        resetting = self.resetting.tolist()
        return self.actions.masks([None if resetting[row] else given[row] for row in live.tolist()])

    def render(self, row: int) -> np.ndarray:
        if self._ale and self._bare:  # It draws nothing but its observations.
            return np.dstack([self.seen[row, -1]] * 3)[..., :3]
        pool = self._pool and self._bare
        pictures = self.vector.render([row]) if pool else self.vector.render()
        if pictures is None:
            raise InputError(
                "The vector environment draws no pictures. Give it the rgb_array render mode, with "
                "a render() that returns an RGB array for each member."
            )
        return np.asarray(pictures[0 if pool else row])

    def close(self) -> None:
        vector, self.vector = self.vector, None  # A pool's threads end only as it is deleted.
        if vector is not None:
            vector.close()

    def _reset(self, **arguments: Any) -> tuple[Any, Any]:
        self._global_seed = self._seed_globals(self._global_seed)
        # EnvPool warns of the precision of its spaces' bounds.
        with warnings.catch_warnings(action="ignore" if self._pool else None):
            answer = self.vector.reset(**arguments)
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise InputError(f"The environment's reset() gave {answer!r:.80}. {RESET_INTERFACE}")
        return answer

    def _read(self, answer: Any, members: np.ndarray) -> Step:
        """Return a step with the last observation and `info` of each episode that it has ended."""
        try:
            observations, rewards, terminated, truncated, infos = answer
        except (TypeError, ValueError):
            raise InputError(f"The environment's {OLD_INTERFACE}") from None
        count = len(members)
        rewards = _column(rewards, float, count, "reward")
        terminated = _column(terminated, bool, count, "terminated")
        truncated = _column(truncated, bool, count, "truncated")
        self.seen = last = self._rows(observations, count)
        self._note_masks(observations, infos, members, slice(None))
        if self.mode is None and rewards[self.resetting[members]].any():
            raise InputError(_UNDECLARED)
        ended = terminated | truncated
        any_ended = bool(np.count_nonzero(ended))
        same_step = any_ended and (self.mode is AutoresetMode.SAME_STEP or "final_obs" in infos)
        finals = ended if same_step else None
        events = len(self.event_names)
        info = gather_vector_infos(infos, count, events, self._detail, finals, self._unwanted)
        if same_step:
            last = last.copy()
            last[ended] = self._finals(infos.get("final_obs"), ended)
        elif any_ended and self.mode is AutoresetMode.DISABLED:
            self.reset_members(ended)
        later = not same_step and self.mode is not AutoresetMode.DISABLED
        self.resetting[members] = ended if later else False
        return Step(last, rewards, terminated, info | {"truncated": truncated})

    def _finals(self, finals: Any, ended: np.ndarray) -> np.ndarray:
        if finals is None:
            raise InputError(LOST_OBSERVATION)
        if isinstance(finals, list) or getattr(finals, "dtype", None) == np.dtype(object):
            return self.observations.stack([finals[at] for at in np.flatnonzero(ended)])
        return self._rows(finals, len(ended))[ended]

    def _rows(self, observations: Any, count: int) -> np.ndarray:
        """Return rows that the vector cannot change."""
        space = self.observation_space
        if isinstance(space, spaces.Box) and not isinstance(observations, Mapping | tuple):
            # EnvPool makes new arrays for each step.
            rows = np.array(observations, copy=None if self._pool and self._bare else True)
            if rows.dtype == space.dtype and rows.shape == (count, *space.shape):
                return rows
        try:
            rows = self.observations.from_nested(observations)
            if len(rows) != count:
                raise ValueError(f"observations has {len(rows)} rows for {count} members")
        except ValueError as error:
            raise InputError(
                f"In the vector environment, {error}. Declare single_observation_space as what "
                "each member returns, or return what is declared."
            ) from None
        return rows

    def _note_masks(self, observations: Any, infos: Any, members: np.ndarray, places: Any) -> None:
        """Args: `places` are those of the members in what the vector returned."""
        if not self._masks:
            return
        source = observations if self.observed_masks else infos or {}
        key = "legal_action_mask" if self._pool and MASK not in source else MASK
        if key not in source and self._given is None:
            return
        count = len(members) if self._pool else len(self._all)
        found = np.fromiter(_each(source.get(key), count), object, count)
        found[~np.asarray(source.get(f"_{key}", np.ones(count)), bool)] = None
        self._given = self._given or [None] * len(self._all)
        for member, mask in zip(members.tolist(), found[places], strict=True):
            self._given[member] = mask

    def _filled(self, actions: np.ndarray, live: np.ndarray) -> np.ndarray:
        """Give the members whose episodes are over an allowed action, which needs no policy."""
        if (masks := self.masks(self._all)) is not None or self._fillers is None:
            noise = np.full((len(self._all), len(self.actions.low)), 0.5)
            self._fillers = self.actions.uniform(noise, masks)[0]
        filled = self._fillers.copy()
        filled[live] = actions
        return filled


def _each(batch: Any, count: int) -> list[Any]:
    """Return each member's part of a batched value."""
    if batch is None:
        return [None] * count
    if isinstance(batch, Mapping | tuple):
        parts = batch.values() if isinstance(batch, Mapping) else batch
        rows = zip(*(_each(part, count) for part in parts), strict=True)
        if isinstance(batch, tuple):
            return list(rows)
        named = (zip(batch, row, strict=True) for row in rows)
        return [{key: part for key, part in each if f"{key}"[:1] != "_"} for each in named]
    return list(batch if isinstance(batch, list) else np.array(batch))


def _column(values: Any, kind: type, count: int, name: str) -> np.ndarray:
    try:
        return np.array(values, kind).reshape(count)
    except (TypeError, ValueError):
        raise InputError(
            f"The vector environment's step() gave the {name} {values!r:.80}. Return one "
            f"{kind.__name__} for each of its {count} members."
        ) from None

"""Events that a job names, reported by a wrapper as if they were the environment's own."""

import copy
import enum
import inspect
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces

from rlsys.core.errors import InputError, suggest
from rlsys.envs.adapter import GymnasiumBatch, attribute
from rlsys.envs.batch import BatchEnv
from rlsys.envs.event_names import is_approach, is_deed
from rlsys.envs.restoring import Layer, Saved
from rlsys.job.events import EventSource, parse_path
from rlsys.job.modules import import_callable

#: The event that is no step to take, but says that the episode has succeeded.
SUCCEED = "succeed"
#: The last event, where each episode has an instruction of its own. It holds that one's `tag`.
TAG = "<instruction>"
_ARGUMENTS = ("env", "observation", "action", "reward", "info")

_Moment = dict[str, Any]


def tag(instruction: str) -> int:
    """Name an instruction by a number that a float32 holds exactly."""
    return zlib.crc32(instruction.encode(errors="replace")) % 2**24


def declared(env: BatchEnv, name: str) -> Any:
    """Return an attribute of an environment or of its wrappers, or None."""
    if isinstance(env, GymnasiumBatch) and env.copies:
        return attribute(env.copies[0], name)
    return getattr(env, name, None)


def named_actions(env: gymnasium.Env) -> tuple[str, ...]:
    """Return what the actions are called: in our way, in ALE's, or by an enumeration."""
    for name in ("action_names", "get_action_meanings", "actions"):
        found = attribute(env, name, ())
        if isinstance(found, enum.EnumType):
            found = list(found.__members__)
        elif name == "get_action_meanings" and callable(found):
            found = found()
        listed = isinstance(found, list | tuple) and all(isinstance(each, str) for each in found)
        if listed and len(found) == getattr(env.action_space, "n", None):
            return tuple(found)
    return ()


class JobEvents(gymnasium.Wrapper):
    """Adds the job's events to `event_names` and `info["events"]`, after the environment's."""

    def __init__(
        self,
        env: gymnasium.Env,
        events: Mapping[str, Any],
        instruction_from: str | int | None = None,
        folder: str = ".",
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InputError(
                "env.events and env.instruction_from are for a single agent's environment. Give "
                'yours `event_names` and `info["events"]` instead.'
            )
        super().__init__(env)
        own = attribute(env, "event_names", ())
        sources = {name: EventSource.model_validate(source) for name, source in events.items()}
        for name, source in list(sources.items()):
            if name in own:
                raise InputError(f"The environment already has an event {name!r}. Rename yours.")
            if is_approach(name) and source.change in ("up", "down"):
                back = {"change": "up" if source.change == "down" else "down"}
                sources.setdefault("away from" + name[6:], source.model_copy(update=back))
        self.watches = [_Watch(name, source, env, Path(folder)) for name, source in sources.items()]
        self.watches.sort(key=lambda watch: watch.name == SUCCEED)
        self._first, self._reports_success = len(own), SUCCEED in sources
        self._path = instruction_from
        names = [name for name in sources if name != SUCCEED]
        self.event_names = (*own, *names, *[TAG] * (instruction_from is not None))
        self.event_deeds = [name for name in names if is_deed(name.lower())]
        #: The instruction of the episode in progress, if it comes from the observation.
        self.said = ""
        # A function may keep a state of its own, or give a value that cannot be stored.
        if not any(source.function for source in sources.values()):
            self.restoring = Layer(JobEvents._save, JobEvents._restore)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        moment = dict(zip(_ARGUMENTS, (self.unwrapped, observation, None, 0.0, info), strict=True))
        for watch in self.watches:
            watch.begin(moment)
        if self._path is not None:
            said = _part(observation, parse_path(self._path), "env.instruction_from", "observation")
            if not isinstance(said, str):
                raise InputError(
                    f"env.instruction_from names {said!r:.40}, which is no text. Name the part of "
                    "the observation that holds the instruction."
                )
            self.said = said
        self._succeeded = False
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        values = self.unwrapped, observation, action, reward, info
        moment, info = dict(zip(_ARGUMENTS, values, strict=True)), dict(info or {})
        happened: list[float] = [watch.happened(moment) for watch in self.watches]
        if self._reports_success:
            info["is_success"] = self._succeeded = bool(happened.pop()) or self._succeeded
        if self._path is not None:
            happened.append(tag(self.said))
        own = info.get("events", np.zeros(self._first)) if self._first else ()
        if self.event_names:
            info["events"] = np.array([*own, *happened], np.float32)
        return observation, reward, terminated, truncated, info

    def _save(self) -> Saved:
        return {"watched": {w.name: w.last for w in self.watches}, "succeeded": self._succeeded}

    def _restore(self, saved: Saved) -> None:
        self._succeeded = saved.get("succeeded", False)
        for watch in self.watches:
            watch.last = saved.get("watched", {}).get(watch.name, watch.last)


class _Watch:
    """Tells whether one event has happened."""

    def __init__(self, name: str, source: EventSource, env: gymnasium.Env, folder: Path) -> None:
        self.name, self.source, self._whose = name, source, f"The event {name!r}"
        #: Whether the value that it watches has ever been there. `info` may lack it on any step.
        self.found = source.info is None
        self._actions = None if source.action is None else self._numbered(source.action, env)
        self._look: Callable[[_Moment], Any] | None = None
        if source.function:
            self._look = self._caller(source.function, folder)
        elif source.observation is not None:
            keys = parse_path(source.observation)
            self._look = lambda now: _part(now["observation"], keys, self._whose, "observation")
        elif source.info is not None:
            self._keys, self._look = parse_path(source.info), self._entry
        # An observation is there on every step, so by itself it can only mean its change.
        bare = not source.tests and not source.compares
        self._change = "any" if bare and source.observation is not None else source.change
        self._bare = bare and not self._change
        self.last: Any = None

    def begin(self, moment: _Moment) -> None:
        if self._look and (self._change or self.source.compares):
            self.last = copy.deepcopy(self._look(moment))

    def happened(self, moment: _Moment) -> bool:
        wanted, reward = self.source.reward, moment["reward"]
        return bool(
            (self._look is None or self._holds(self._look(moment)))
            and (self._actions is None or int(moment["action"]) in self._actions)
            and (
                wanted is None
                or (wanted == "positive" and reward > 0)
                or (wanted == "negative" and reward < 0)
                or (not isinstance(wanted, str) and abs(reward - wanted) <= 1e-6 * abs(wanted))
            )
        )

    def _holds(self, value: Any) -> bool:
        if self._bare:
            return bool(np.any(value))
        source, last, self.last = self.source, self.last, copy.deepcopy(value)
        if last is None and not np.any(value) and not source.tests:
            return False  # A first sight of zero is no change.
        if source.equals is not None and not _is(value, source.equals):
            return False
        if (source.above, source.below) != (None, None) and not self._within(value):
            return False
        if source.was is not None and (_is(value, source.was) or not _is(last, source.was)):
            return False
        if source.becomes is not None and (
            _is(last, source.becomes) or not _is(value, source.becomes)
        ):
            return False
        if self._change in ("up", "down"):
            if value is None or last is None:
                return False
            try:
                rise = np.sum(value, dtype=float) - np.sum(last, dtype=float)
            except (TypeError, ValueError):
                raise InputError(
                    f"{self._whose} watches {value!r:.40}, which cannot go {self._change}. Name a "
                    'number, or give change = "any".'
                ) from None
            return bool(rise > 0 if self._change == "up" else rise < 0)
        return not (self._change and np.array_equal(value, last))

    def _within(self, value: Any) -> bool:
        """As with `equals`, any one cell of an array will do."""
        if value is None:
            return False
        if (cells := np.asarray(value)).dtype.kind not in "biuf":
            raise InputError(
                f"{self._whose} watches {value!r:.40}, which is not above or below anything. Name "
                "a number, or use equals."
            )
        above, below = self.source.above, self.source.below
        return bool(np.any((above is None or cells > above) & (below is None or cells < below)))

    def _entry(self, moment: _Moment) -> Any:
        info = moment["info"] or {}
        try:
            name = self.source.info
            value = info[name] if name in info else _part(info, self._keys, self._whose, "info")
        except InputError:
            return None
        self.found = True
        return value

    def _caller(self, reference: str, folder: Path) -> Callable[[_Moment], Any]:
        function = import_callable(reference, folder)
        parameters = inspect.signature(function).parameters
        for name, parameter in parameters.items():
            spread = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if name not in _ARGUMENTS and parameter.default is parameter.empty and not spread:
                raise InputError(
                    f"{self._whose} calls {reference}, which takes {name!r}. Have it take any of "
                    f"{', '.join(_ARGUMENTS)}, by those names."
                )
        taken = [name for name in _ARGUMENTS if name in parameters]
        return lambda moment: function(**{name: moment[name] for name in taken})

    def _numbered(self, given: Any, env: gymnasium.Env) -> set[int]:
        space = env.action_space
        if not isinstance(space, spaces.Discrete):
            raise InputError(
                f"{self._whose} names an action, but the actions are {space}. Give it a function."
            )
        numbers = range(int(space.start), int(space.start) + int(space.n))
        names = [name.lower() for name in named_actions(env)]
        known = dict(zip(names, numbers, strict=False)) | {str(n): n for n in numbers}
        actions = [str(each).lower() for each in (given if isinstance(given, list) else [given])]
        for action in actions:
            if action not in known:
                raise InputError(
                    f"{self._whose} names the action {action!r}, which there is not. "
                    + suggest(action, names or known)
                )
        return {known[action] for action in actions}


def _is(value: Any, wanted: Any) -> bool:
    """One number is also found among many, as a kind of cell is in a grid."""
    if isinstance(wanted, list):
        return np.array_equal(np.ravel(value), wanted)
    return bool(np.any(np.asarray(value) == wanted))


def _part(whole: Any, keys: tuple[Any, ...], whose: str, what: str) -> Any:
    for key in keys:
        try:
            whole = whole[key]
        except (KeyError, IndexError, TypeError):
            if isinstance(whole, Mapping):
                advice = suggest(str(key), list(map(str, whole)))
            elif isinstance(whole, np.ndarray) and whole.ndim:
                advice = f"Give indices within the shape {whole.shape}."
            else:
                advice = f'It holds {whole!r:.40} there, and "" names the whole.'
            raise InputError(f"{whose} needs {key!r}, which the {what} lacks. {advice}") from None
    return whole

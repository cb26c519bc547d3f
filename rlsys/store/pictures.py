"""Observations with pictures as a dataset holds them: each frame once, as bytes.

The frames of an episode make one stream. Its first observation is the start of that stream, and
each later one is the end of the stream so far. So a step adds one frame to a stack that has only
moved on, and a whole observation otherwise.
"""

import json
from dataclasses import asdict, dataclass
from math import prod
from typing import Self

import numpy as np
import pyarrow as pa
from gymnasium import spaces

from rlsys.envs.actions import Actions
from rlsys.envs.batch import BatchEnv
from rlsys.envs.observations import Observations
from rlsys.envs.spaces import array_space, is_picture, is_text

_KEY = b"rlsys.shapes"
_DEEPEST_STACK = 16
#: The fewest values of a picture. A smaller grid is of more use as a list.
_SMALLEST = 1024


@dataclass(frozen=True)
class Shapes:
    """What a file's footer says of the arrays that its rows hold flat."""

    observation: list[int]
    action: list[int]
    #: The type and shape of each picture, by its key, which is "" if it is the whole observation.
    pictures: dict[str, tuple[str, list[int]]]
    #: The keys of all parts but text, in order, if there are pictures.
    parts: list[str]

    @classmethod
    def of(cls, env: BatchEnv) -> Self:
        space = env.observation_space
        parts = {"": space} if isinstance(space, spaces.Box) else Observations(space).parts
        pictures = {
            key: (np.dtype(part.dtype).str, list(part.shape))
            for key, part in parts.items()
            if is_picture(part) and prod(part.shape) >= _SMALLEST
        }
        keys = [key for key, part in parts.items() if pictures and not is_text(part)]
        action = Actions(env.action_space).shape
        return cls(list(array_space(space).shape), list(action), pictures, keys)

    @classmethod
    def read(cls, schema: pa.Schema) -> Self | None:
        said = (schema.metadata or {}).get(_KEY)
        return cls(**json.loads(said)) if said else None

    def metadata(self) -> dict[bytes, str]:
        return {_KEY: json.dumps(asdict(self))}

    def columns(self) -> list[str]:
        """Name the columns that hold all of an observation but its text."""
        plain = [key for key in self.parts if key not in self.pictures] if self.parts else [""]
        pairs = (named(column, key) for key in plain for column in ("obs", "new_obs"))
        return [*(named("frames", key) for key in self.pictures), *pairs]

    def whole(self, episode: dict[str, np.ndarray]) -> np.ndarray:
        """Return the T + 1 observations in an episode's rows."""
        parts = [
            _unpacked(episode[named("frames", key)], *self.pictures[key])
            if key in self.pictures
            else through(episode, key)
            for key in self.parts or [""]
        ]
        if self.parts not in ([], [""]):
            parts = [
                np.concatenate([part.reshape(len(part), -1) for part in parts], 1, dtype=float)
            ]
        return parts[0].reshape(len(parts[0]), *self.observation)


class Packer:
    """Keeps of each episode's pictures only the bytes that they add to its stream."""

    def __init__(self, shapes: Shapes) -> None:
        self._pictures = shapes.pictures
        self._last: dict[tuple[str, int], bytes] = {}

    def __call__(self, observations: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if not (fields := observations.dtype.names):
            return self._added("", observations, rows)
        kinds = [(k, object if k in self._pictures else observations.dtype[k]) for k in fields]
        packed = np.empty(len(rows), kinds)
        for key in fields:
            part = observations[key]
            packed[key] = self._added(key, part, rows) if key in self._pictures else part
        return packed

    def _added(self, key: str, pictures: np.ndarray, rows: np.ndarray) -> np.ndarray:
        dtype, shape = self._pictures[key]
        depth = shape[0] if len(shape) > 2 and shape[0] <= _DEEPEST_STACK else 1
        added = np.empty(len(rows), object)
        for at, (row, picture) in enumerate(zip(rows.tolist(), pictures, strict=True)):
            data, last = (
                picture.astype(dtype, copy=False).tobytes(),
                self._last.get((key, row), b""),
            )
            old = len(data) - len(data) // depth
            added[at] = data[old:] if last.endswith(memoryview(data)[:old]) else data
            self._last[key, row] = data
        return added


def named(column: str, key: str) -> str:
    return f"{column}_{key}" if key else column


def through(episode: dict[str, np.ndarray], key: str = "") -> np.ndarray:
    """Return what was seen before an episode's first step, and after each."""
    return np.concatenate([episode[named("obs", key)][:1], episode[named("new_obs", key)]])


def _unpacked(added: np.ndarray, dtype: str, shape: list[int]) -> np.ndarray:
    size = prod(shape) * np.dtype(dtype).itemsize
    ends = np.array([size, *np.cumsum([len(data) for data in added])])
    stream = np.frombuffer(b"".join(added), np.uint8)
    return np.lib.stride_tricks.sliding_window_view(stream, size)[ends - size].view(dtype)

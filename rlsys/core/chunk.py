"""Large state that only grows or ages out, such as a replay buffer, is held in chunks."""

import hashlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from rlsys.core.data import plain_copy
from rlsys.core.trees import tree_from_bytes, tree_to_bytes

VERSION = 1


class Chunk:
    """An immutable copy of plain data, which a run stores once however many checkpoints hold it."""

    def __init__(self, data: Any) -> None:
        self._data = _read_only(plain_copy(data, "A Chunk"))
        self._read: Callable[[], Any] | None = None
        self._sha256: str | None = None

    @classmethod
    def deferred(cls, read: Callable[[], Any], sha256: str | None = None) -> Self:
        """Return a chunk that holds no copy. `read` must give the same plain data every time."""
        chunk = cls(None)
        chunk._read, chunk._sha256 = read, sha256
        return chunk

    @classmethod
    def from_bytes(cls, stored: bytes, sha256: str) -> Self:
        chunk = cls(None)
        chunk._data, chunk._sha256 = _read_only(tree_from_bytes(stored, "chunk", VERSION)), sha256
        return chunk

    @property
    def data(self) -> Any:
        return self._read() if self._read else self._data

    def to_bytes(self) -> bytes:
        return tree_to_bytes(self.data, VERSION)

    @property
    def sha256(self) -> str:
        self._sha256 = self._sha256 or hashlib.sha256(self.to_bytes()).hexdigest()
        return self._sha256


def _read_only(data: Any) -> Any:
    if isinstance(data, np.ndarray):
        data.flags.writeable = False
    elif isinstance(data, dict | list | tuple):
        for part in data.values() if isinstance(data, dict) else data:
            _read_only(part)
    return data

"""Preallocated columns that keep their latest rows, and are checkpointed as chunks."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from rlsys.core.chunk import Chunk

# A full ring is about this many chunks, unless they would have too few rows or too many bytes.
_CHUNKS, _FEWEST_ROWS, _MOST_BYTES = 128, 1024, 32 * 2**20


class Ring:
    """Rows are numbered from 0 as they are added. Those from `first` up to `count` can be read.

    A full chunk only refers to its rows, so they are held once. It is dropped before they are
    overwritten, for which the columns have one chunk to spare.

    Args:
        compress: Whether to store the rows compressed, which pays for pictures.
    """

    def __init__(self, capacity: int, compress: bool = False) -> None:
        self.capacity, self._compress, self.count = capacity, compress, 0
        self._columns: dict[str, np.ndarray] = {}
        self._chunks: dict[int, Chunk] = {}
        self._chunk_rows = self._size = 1

    @property
    def first(self) -> int:
        return max(0, self.count - self.capacity)

    def take(self, name: str, rows: np.ndarray) -> np.ndarray:
        return self._columns[name].take(rows % self._size, axis=0)

    def extend(self, columns: Mapping[str, np.ndarray]) -> None:
        if not self._columns:
            rows = max(self.capacity // _CHUNKS, min(_FEWEST_ROWS, self.capacity // 4))
            self._allocate(columns, max(1, min(rows, _MOST_BYTES // row_bytes(columns))))
        done, total, size = 0, len(next(iter(columns.values()))), self._chunk_rows
        while done < total:
            start, rows = self.count % self._size, min(total - done, size - self.count % size)
            for name, column in self._columns.items():
                column[start : start + rows] = columns[name][done : done + rows]
            done, self.count = done + rows, self.count + rows
            self._chunks.pop(self.first // size - 1, None)
            if self.count % size == 0:
                number = self.count // size - 1
                self._chunks[number] = Chunk.deferred(partial(self._stored, number, size))

    def state_dict(self) -> dict[str, Any]:
        """Only the rows after the last full chunk are written by every checkpoint."""
        return {
            "capacity": self.capacity,
            "compress": self._compress,
            "count": self.count,
            "chunk_rows": self._chunk_rows,
            "like": {name: column[:0] for name, column in self._columns.items()},
            "chunks": dict(self._chunks),
            "newest": self._stored(*divmod(self.count, self._chunk_rows)),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.capacity, self._compress = state["capacity"], state["compress"]
        self._allocate(state["like"], size := state["chunk_rows"])
        self.count, self._chunks = state["count"], {}
        for number, chunk in state["chunks"].items():
            self._restore(number, size, chunk.data)
            self._chunks[number] = Chunk.deferred(partial(self._stored, number, size), chunk.sha256)
        self._restore(self.count // size, self.count % size, state["newest"])

    def _allocate(self, like: Mapping[str, np.ndarray], chunk_rows: int) -> None:
        """The system gives memory to a page of zeros only when it is first written."""
        self._chunk_rows = chunk_rows
        self._size = size = (-(-self.capacity // chunk_rows) + 1) * chunk_rows
        self._columns = {k: np.zeros((size, *v.shape[1:]), v.dtype) for k, v in like.items()}

    def _views(self, number: int, rows: int) -> dict[str, np.ndarray]:
        start = number * self._chunk_rows % self._size
        return {name: column[start : start + rows] for name, column in self._columns.items()}

    def _stored(self, number: int, rows: int) -> dict[str, Any]:
        views = self._views(number, rows)
        if not self._compress:
            return views
        return {name: _zstd().compress(view.ravel(), asbytes=True) for name, view in views.items()}

    def _restore(self, number: int, rows: int, stored: dict[str, Any]) -> None:
        for name, view in self._views(number, rows).items() if rows else ():
            data = stored[name]
            if self._compress:
                data = np.frombuffer(_zstd().decompress(data, view.nbytes), view.dtype)
            view[:] = data.reshape(view.shape)


def row_bytes(columns: Mapping[str, np.ndarray]) -> int:
    return sum(each.itemsize * int(np.prod(each.shape[1:])) for each in columns.values())


def _zstd() -> Any:
    import pyarrow

    return pyarrow.Codec("zstd", 1)

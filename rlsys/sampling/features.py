"""How a batch holds wide observations without copies. Each kind is indexed by rows, as an array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

_DEEPEST_STACK = 16
#: Features of more bytes than this are wide.
WIDE_BYTES = 2**24


@dataclass(frozen=True)
class Concatenated:
    """The rows of several arrays, which stay where they are."""

    arrays: Sequence[np.ndarray]

    def __len__(self) -> int:
        return sum(map(len, self.arrays))

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows, like = np.arange(len(self))[rows], self.arrays[0]
        starts = np.cumsum([0, *map(len, self.arrays)])
        owners = np.searchsorted(starts, rows, "right") - 1
        found = np.empty(rows.shape + like.shape[1:], like.dtype)
        for owner in np.unique(owners).tolist():
            found[owners == owner] = self.arrays[owner][rows[owners == owner] - starts[owner]]
        return found

    def take(self, rows: np.ndarray, axis: int = 0) -> np.ndarray:
        return self[rows]


def concatenated(arrays: Sequence[np.ndarray]) -> Any:
    wide = sum(array.nbytes for array in arrays) > WIDE_BYTES
    return Concatenated(arrays) if wide else np.concatenate(arrays)


@dataclass(frozen=True)
class Frames:
    """Stacks of frames, such as an Atari game's last four screens, with each frame held once."""

    frames: Any
    #: [stacks, depth]
    index: np.ndarray

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.frames[self.index[rows]]

    def take(self, rows: np.ndarray, axis: int = 0) -> Self:
        """Return some stacks, with only their frames, in the order in which those first appear."""
        index = self.index[rows]
        used, firsts, inverse = np.unique(index, return_index=True, return_inverse=True)
        order = firsts.argsort()
        return type(self)(self.frames[used[order]], order.argsort()[inverse].reshape(index.shape))


class FrameStream:
    """Gathers [lanes, depth, ...] blocks. A stack may continue its row of the block before."""

    def __init__(self) -> None:
        self._frames: list[np.ndarray] = []
        self._indices: list[np.ndarray] = []
        self._count = 0
        self._before: tuple[np.ndarray, np.ndarray] | None = None

    def append(self, block: np.ndarray) -> None:
        self._add(block, self._before)
        self._before = block, self._indices[-1]

    def append_apart(self, block: np.ndarray, lanes: np.ndarray) -> None:
        """Add the last stacks of some lanes' episodes, which no later block continues."""
        self._add(block, self._before and (self._before[0][lanes], self._before[1][lanes]))

    def frames(self) -> Frames:
        return Frames(np.concatenate(self._frames), np.concatenate(self._indices))

    def _add(self, block: np.ndarray, before: tuple[np.ndarray, np.ndarray] | None) -> None:
        index, new = np.zeros(block.shape[:2], int), np.ones(block.shape[:2], bool)
        if before:
            goes_on = (block[:, :-1] == before[0][:, 1:]).reshape(len(block), -1).all(axis=1)
            index[:, :-1], new[goes_on, :-1] = before[1][:, 1:], False
        self._frames.append(block[new])
        index[new] = self._count + np.arange(len(self._frames[-1]))
        self._indices.append(index)
        self._count += len(self._frames[-1])


def is_stack(block: np.ndarray) -> bool:
    return block.ndim == 4 and block.dtype == np.uint8 and 1 < block.shape[1] <= _DEEPEST_STACK

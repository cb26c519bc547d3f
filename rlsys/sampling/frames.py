"""Stacks of frames, such as an Atari game's last four screens, with each frame held once."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

_DEEPEST_STACK = 16


@dataclass(frozen=True)
class Frames:
    """Indexing gives the stacks."""

    frames: np.ndarray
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

    def append_apart(self, block: np.ndarray) -> None:
        """Add stacks that continue none, and that none continues."""
        self._add(block, None)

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

"""A fixed number of steps from each of some lanes, in which episodes end and begin."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Frames:
    """Stacks of frames, with each frame held once. Indexing gives the stacks."""

    frames: np.ndarray
    #: [stacks, depth]
    index: np.ndarray

    @classmethod
    def of(cls, blocks: Sequence[np.ndarray]) -> Self:
        """Take [B, depth, ...] blocks. A stack may continue its row of the block before."""
        indices: list[np.ndarray] = []
        frames, count, before = [], 0, blocks[0][:0]
        for block in blocks:
            index, new = np.zeros(block.shape[:2], int), np.ones(block.shape[:2], bool)
            if len(block) == len(before):
                goes_on = (block[:, :-1] == before[:, 1:]).reshape(len(block), -1).all(axis=1)
                index[:, :-1], new[goes_on, :-1] = indices[-1][:, 1:], False
            frames.append(block[new])
            index[new] = count + np.arange(len(frames[-1]))
            indices.append(index)
            count, before = count + len(frames[-1]), block
        return cls(np.concatenate(frames), np.concatenate(indices))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.frames[self.index[rows]]


@dataclass(frozen=True)
class Segment:
    #: What the policy saw, and what its body remembered just before, with a row for each time.
    features: np.ndarray | Frames
    memory: np.ndarray
    #: From here on all is [T, B, ...]. The rows of `features` before each step, and after it.
    at: np.ndarray
    after: np.ndarray
    samples: np.ndarray
    log_probabilities: np.ndarray
    rewards: np.ndarray
    #: From the job's `Shaper`, or zeros.
    bonus: np.ndarray
    credit: np.ndarray
    terminated: np.ndarray
    #: Terminated, or cut short.
    ended: np.ndarray
    #: False in an episode that was dropped for not being finite.
    kept: np.ndarray
    #: For each of the head's outputs, whether the step's action mask allowed it.
    allowed: np.ndarray

    @classmethod
    def join(cls, parts: Sequence[Any]) -> "Segment":
        """Put the lanes of several segments side by side."""
        if len(parts) == 1:
            return parts[0]
        seen = [part.features for part in parts]
        if isinstance(seen[0], Frames):
            index = _shifted([each.index for each in seen], [each.frames for each in seen])
            features: Any = Frames(np.concatenate([each.frames for each in seen]), np.vstack(index))
        else:
            features = np.concatenate(seen)
        at, after, *rest = ([getattr(part, f.name) for part in parts] for f in fields(cls)[2:])
        steps = (np.hstack(arrays) for arrays in (_shifted(at, seen), _shifted(after, seen), *rest))
        return cls(features, np.concatenate([part.memory for part in parts]), *steps)


def pieces(ended: np.ndarray, longest: int) -> np.ndarray:
    """Cut each lane where an episode ends, and every `longest` steps.

    Returns:
        [L, pieces], lane by lane: the flat number of each step in [T, B], and then −1.
    """
    steps, lanes = ended.shape
    starts = np.roll(ended, 1, axis=0)
    starts[::longest] = True
    piece, t = (starts.T.cumsum() - 1).reshape(lanes, steps).T, np.arange(steps)[:, None]
    offset = t - np.maximum.accumulate(t * starts, axis=0)
    index = np.full((offset.max() + 1, piece.max() + 1), -1)
    index[offset, piece] = np.arange(ended.size).reshape(ended.shape)
    return index


def _shifted(indices: Sequence[np.ndarray], indexed: Sequence[Any]) -> list[np.ndarray]:
    starts = np.cumsum([0, *map(len, indexed)])
    return [index + start for index, start in zip(indices, starts, strict=False)]

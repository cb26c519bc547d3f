"""A `Batch`: a segment of each of some lanes, in which episodes end and begin."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from gymnasium import Space

from rlsys.core.data import mapped
from rlsys.envs.observations import Observations
from rlsys.sampling.features import Frames, concatenated


@dataclass(frozen=True)
class Batch:
    """T steps of B lanes. Every array from `at` on is time-major, [T, B, ...]."""

    #: Each observation once, indexed as an array is, and the policy's hidden state just before.
    features: Any
    hidden_states: np.ndarray
    #: The rows of `features` before each step, and after it.
    at: np.ndarray
    after: np.ndarray
    #: What the distribution drew, and the action that this was clipped and scaled to.
    samples: np.ndarray
    actions: np.ndarray
    log_probabilities: np.ndarray
    #: The task's alone.
    rewards: np.ndarray
    #: From the job's `Guide`, or zeros: what to add to the rewards, and a second advantage.
    bonus: np.ndarray
    credit: np.ndarray
    terminated: np.ndarray
    #: Terminated or truncated.
    ended: np.ndarray
    #: False in an episode that was dropped, and for an agent that has left its game.
    valid: np.ndarray
    #: The action masks before each step and after it, all true where the environment gave none.
    masks: np.ndarray
    next_masks: np.ndarray
    info: dict[str, np.ndarray]
    #: That of the observations, unless `features` are beliefs.
    space: Space | None = field(default=None, compare=False)

    @classmethod
    def join(cls, parts: Sequence[Any], space: Space | None = None) -> Self:
        """Copy the lanes of several batches, side by side. Only wide features are not copied."""
        seen = [part.features for part in parts]
        if isinstance(seen[0], Frames):
            index = _shifted([each.index for each in seen], [each.frames for each in seen])
            features: Any = Frames(concatenated([each.frames for each in seen]), np.vstack(index))
        else:
            features = concatenated(seen)
        at, after, *rest = ([getattr(part, f.name) for part in parts] for f in fields(cls)[2:-2])
        steps: Any = [
            np.hstack(arrays) for arrays in (_shifted(at, seen), _shifted(after, seen), *rest)
        ]
        entries = {key: values for part in parts for key, values in part.info.items()}
        info = {
            key: np.hstack([p.info[key] if key in p.info else _zeros_for(p, like) for p in parts])
            for key, like in sorted(entries.items())
        }
        steps += info, space
        return cls(features, np.concatenate([part.hidden_states for part in parts]), *steps)

    def compact(self, lanes: Any = slice(None), since: int = 0) -> Self:
        """Return some lanes, with only their features, in an order that the steps alone decide."""
        at, after = self.at[since:, lanes], self.after[since:, lanes]
        renumbered = np.full(len(self.features), -1)
        renumbered[at] = np.arange(at.size).reshape(at.shape)
        last = after[renumbered[after] < 0]
        renumbered[last] = at.size + np.arange(len(last))
        rows = np.concatenate([at.ravel(), last])
        steps = {f.name: getattr(self, f.name)[since:, lanes] for f in fields(self)[4:-2]}
        return replace(
            self,
            features=self.features.take(rows, axis=0),
            hidden_states=self.hidden_states[rows],
            at=renumbered[at],
            after=renumbered[after],
            **{name: array.copy() for name, array in steps.items()},
            info={key: each[since:, lanes].copy() for key, each in self.info.items()},
        )

    @property
    def observations(self) -> Any:
        """As the environment gave them. Of a Dict space, this is a dictionary of arrays."""
        return self._observed(self.at)

    @property
    def next_observations(self) -> Any:
        """Where an episode ended, this is its last observation, and not the next one's first."""
        return self._observed(self.after)

    @property
    def truncated(self) -> np.ndarray:
        return self.ended & ~self.terminated

    def sequences(self, longest: int) -> np.ndarray:
        """Return [L, sequences]: the flat numbers of the valid steps, in runs within an episode.

        A run has at most `longest` steps, and −1 after its end.
        """
        found = pieces(self.ended, longest)
        return found[:, self.valid.ravel()[found[0]]]

    def _observed(self, rows: np.ndarray) -> Any:
        flat = self.features[rows.ravel()]
        nested = flat if self.space is None else Observations(self.space).nested(flat)
        return mapped(nested, np.ndarray, lambda part: part.reshape(*rows.shape, *part.shape[1:]))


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


def _zeros_for(batch: Batch, like: np.ndarray) -> np.ndarray:
    return np.zeros(batch.at.shape + like.shape[2:], like.dtype)

"""Whole episodes, such as a dataset's, laid out as a `Batch` that a replay buffer can take."""

import io
from collections.abc import Iterable
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from rlsys.sampling.batch import Batch
from rlsys.sampling.features import Frames, FrameStream, is_stack

_ARRAYS = [field.name for field in fields(Batch) if field.name not in ("features", "info", "space")]


class Played(NamedTuple):
    """An episode of T steps."""

    #: T + 1 rows, as a policy's `features` gives them.
    features: np.ndarray
    samples: np.ndarray
    rewards: np.ndarray
    masks: np.ndarray
    terminated: bool


def batch_of(episodes: Iterable[Played], lanes: int) -> Batch:
    """Lay episodes end to end through the lanes. One that runs over a lane's end is truncated."""
    stream, seen, parts, rows = FrameStream(), [], [], 0
    for features, samples, rewards, masks, terminated in episodes:
        if is_stack(features):
            for stack in features:
                stream.append(stack[None])
        else:
            seen.append(features)
        at, last = rows + np.arange(len(rewards)), np.arange(len(rewards)) == len(rewards) - 1
        next_masks = np.concatenate([masks[1:], np.ones_like(masks[:1])])
        parts.append((at, samples, rewards, masks, next_masks, last & terminated, last))
        rows += len(features)

    def in_lanes(column: Any) -> np.ndarray:
        steps = np.concatenate(column)
        padding = np.zeros((-len(steps) % lanes, *steps.shape[1:]), steps.dtype)
        return np.stack(np.split(np.concatenate([steps, padding]), lanes), axis=1)

    at, samples, rewards, masks, next_masks, ends, ended = map(in_lanes, zip(*parts, strict=True))
    ended[-1], nothing = True, np.zeros(at.shape, np.float32)
    return Batch(
        features=np.concatenate(seen) if seen else stream.frames(),
        hidden_states=np.zeros((rows, 0), np.float32),
        at=at,
        after=at + 1,
        samples=samples,
        actions=np.zeros((*at.shape, 0)),
        log_probabilities=nothing,
        rewards=rewards.astype(float),
        bonus=nothing,
        credit=nothing,
        terminated=ends,
        ended=ended,
        valid=in_lanes([np.ones(rows - len(parts), bool)]),
        masks=masks,
        next_masks=next_masks,
        info={},
    )


def batch_to_bytes(batch: Batch) -> bytes:
    seen: dict[str, Any] = {"features": batch.features}
    if isinstance(batch.features, Frames):
        seen = {"frames": batch.features.frames, "index": batch.features.index}
    arrays = {name: getattr(batch, name) for name in _ARRAYS}
    np.savez_compressed(file := io.BytesIO(), **seen, **arrays)
    return file.getvalue()


def batch_from_bytes(data: bytes) -> Batch:
    with np.load(io.BytesIO(data), allow_pickle=False) as held:
        seen = held["features"] if "features" in held else Frames(held["frames"], held["index"])
        return Batch(features=seen, info={}, **{name: held[name] for name in _ARRAYS})

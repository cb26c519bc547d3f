"""The bounds of the actions that a policy sees: those beneath `ClipAction`, or the job's."""

from collections.abc import Iterator
from copy import deepcopy
from math import prod
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import ClipAction

from rlsys.core.errors import InputError
from rlsys.envs.spaces import leaves
from rlsys.envs.vectors import SubEnv


def reveal_bounds(env: Any) -> None:
    """Give each `ClipAction` in an environment the bounds that it clips to.

    Its Box is changed in place, since the wrappers around it may hold that Box too.
    """
    for inner in _inside(env):
        reveal_bounds(inner)
    if isinstance(env, ClipAction) and type(env).action is ClipAction.action:
        vars(env.action_space).update(vars(deepcopy(env.env.action_space)))


def _inside(env: Any) -> Iterator[Any]:
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield env.env
    if isinstance(env, gymnasium.wrappers.vector.VectorizeTransformAction):
        yield env.wrapper
    if isinstance(env, SyncVectorEnv):
        yield from env.envs
    if isinstance(env, SubEnv):
        yield env.vector


def narrowed(space: Space, action_range: list[Any]) -> Space:
    """Return the actions that lie within `env.action_range`."""
    parts = list(leaves(space).values())
    count = sum(prod(part.shape) for part in parts if isinstance(part, spaces.Box))
    if not count:
        raise InputError(f"env.action_range is for a Box, but the actions are {space}. Remove it.")
    try:
        wanted = np.array([np.broadcast_to(side, count) for side in action_range], float)
    except ValueError:
        raise InputError(
            f"env.action_range does not fit the actions {space}. Give [low, high], where each is "
            f"a number or a list of {count}: one for each value of each Box, in order."
        ) from None
    for index, part in enumerate(parts):
        if isinstance(part, spaces.Box):
            own, wanted = np.hsplit(wanted, [prod(part.shape)])
            parts[index] = _within(part, *own.reshape(2, *part.shape))
    return _nested(space, iter(parts))


def _nested(space: Space, parts: Iterator[Space]) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _nested(part, parts)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_nested(part, parts) for part in space])
    return next(parts)


def _within(box: spaces.Box, least: np.ndarray, most: np.ndarray) -> spaces.Box:
    dtype: Any = box.dtype
    if dtype.kind != "f":
        least, most = np.ceil(least), np.floor(most)
    else:
        with np.errstate(over="ignore"):
            least, most = least.astype(dtype), most.astype(dtype)
    low, high = np.maximum(box.low, least), np.minimum(box.high, most)
    if ((low > high) | ((low == high) & (box.low < box.high) & (least < most))).any():
        raise InputError(
            f"env.action_range leaves nothing of the actions {box}. Give a range within them."
        )
    return spaces.Box(np.asarray(low, dtype), np.asarray(high, dtype), box.shape, dtype)

"""The spaces that rlsys supports, as arrays and as JSON."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsys.core.errors import InputError


def require_supported(name: str, observations: Space, actions: Any) -> None:
    if not isinstance(actions, spaces.Box | spaces.Discrete):
        raise InputError(
            f"{name} has the action space {actions}, but rlsys supports Box and Discrete "
            "actions only. Wrap the environment to give it one of those."
        )
    box: Any = actions
    whole = isinstance(actions, spaces.Box) and box.dtype.kind in "iu"
    if whole and not (box.is_bounded() and (1.0 * box.high - box.low < 2**31 - 1).all()):
        raise InputError(
            f"{name} has the action space {actions}, whose whole numbers have no real bounds, so "
            "nothing says which to try. Give the Box the bounds that the task needs."
        )
    if isinstance(observations, spaces.Dict | spaces.Tuple):
        parts = observations.spaces
        for part in parts.values() if isinstance(parts, dict) else parts:
            require_supported(name, part, actions)
    elif not isinstance(observations, spaces.Box | spaces.Discrete):
        raise InputError(
            f"{name} observes a {observations}, but rlsys supports Box, Discrete, Dict and Tuple "
            "observations only. Wrap the environment, with FlattenObservation for one."
        )


def array_space(space: Space) -> spaces.Box:
    """The space of `as_array`'s results."""
    if isinstance(space, spaces.Box):
        return space
    flat = spaces.flatten_space(space)
    assert isinstance(flat, spaces.Box)
    return spaces.Box(flat.low.astype(float), flat.high.astype(float), dtype=np.float64)


def as_array(space: Space, observation: Any) -> Any:
    """Leave a Box's observation as it is, and flatten any other, with Discrete parts one-hot."""
    return observation if isinstance(space, spaces.Box) else spaces.flatten(space, observation)


def from_array(space: Space, array: np.ndarray) -> Any:
    return array if isinstance(space, spaces.Box) else spaces.unflatten(space, array)


def misfit(space: Any, value: Any, name: str = "the observation") -> str | None:
    """Say how a value differs from its space, if taking it for one of the space would change it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys: Any = list(space.keys() if isinstance(space, spaces.Dict) else range(len(space)))
        try:
            parts = [(space[key], value[key], f"{name}[{key!r}]") for key in keys]
        except (KeyError, IndexError, TypeError):
            return f"{name} is declared as {outline(space)}, but is {value!r:.80}"
        return next(filter(None, (misfit(*part) for part in parts)), None)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        return f"{name} is declared as {outline(space)}, but is {value!r:.80}"
    if array.squeeze().shape != tuple(side for side in space.shape if side != 1):
        return f"{name} is declared with the shape {space.shape}, but has {array.shape}"
    if space.dtype.kind != "f" and not fits(array, space.dtype):
        return f"{name} is declared as {space.dtype}, but holds {array.dtype} values: {array!s:.80}"
    if isinstance(space, spaces.Discrete) and not 0 <= array.item() - space.start < space.n:
        return f"{name} is declared as {space}, but is {array}"
    return None


def fits(array: np.ndarray, dtype: Any) -> bool:
    """Whether every value is one of a type of whole numbers."""
    with np.errstate(invalid="ignore"):
        return np.can_cast(array.dtype, dtype) or bool((array.astype(dtype) == array).all())


def is_image(space: Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8


def outline(space: Any) -> str:
    """Describe a space without its bounds. A policy fits any space with the same outline."""
    if isinstance(space, spaces.Box):
        return f"Box{space.shape}"
    if isinstance(space, spaces.Dict):
        return f"Dict({', '.join(f'{key}: {outline(part)}' for key, part in space.items())})"
    if isinstance(space, spaces.Tuple):
        return f"Tuple({', '.join(map(outline, space))})"
    if isinstance(space, spaces.Discrete):
        return str(spaces.Discrete(int(space.n), start=int(space.start)))
    return str(space)


def to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[key, to_json(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [to_json(part) for part in space]}
    low, high = (
        bound.flat[0].item() if (bound == bound.flat[0]).all() else bound.tolist()
        for bound in (space.low, space.high)
    )
    return {
        "type": "Box",
        "shape": space.shape,
        "dtype": space.dtype.name,
        "low": low,
        "high": high,
    }


def from_json(data: dict[str, Any]) -> Space:
    if data["type"] == "Discrete":
        return spaces.Discrete(data["n"], start=data["start"])
    if data["type"] == "Dict":
        return spaces.Dict([(key, from_json(part)) for key, part in data["parts"]])
    if data["type"] == "Tuple":
        return spaces.Tuple(map(from_json, data["parts"]))
    low, high = (np.full(data["shape"], data[side], data["dtype"]) for side in ("low", "high"))
    return spaces.Box(low, high, dtype=data["dtype"])

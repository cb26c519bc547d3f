"""The spaces that rlsys supports, as arrays and as JSON."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsys.core.errors import InputError

_NUMBERS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
_OWN_WRAPPER = "with a wrapper of your own in env.wrappers"
#: The characters of a text whose space does not say how long it may be.
_TEXT_LENGTH = 128


def leaves(space: Any) -> dict[tuple[Any, ...], Any]:
    """Return the spaces in any nesting of Dicts and Tuples, by the keys that lead to them."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {(): space}
    parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return {(key, *path): leaf for key, part in parts for path, leaf in leaves(part).items()}


def part_of(value: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        value = value[key]
    return value


def assembled(space: Space, parts: Iterator[Any]) -> Any:
    """Nest a value for each of the space's `leaves`."""
    if isinstance(space, spaces.Dict):
        return {key: assembled(part, parts) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple([assembled(part, parts) for part in space])
    return next(parts)


def blank(space: Space) -> Any:
    """Return a stand-in for an observation that was never made."""

    def of_part(part: Any) -> Any:
        if is_text(part):
            return ""
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
            return part.start
        zeros = np.zeros(part.shape or (), part.dtype)
        return zeros.clip(part.low, part.high) if isinstance(part, spaces.Box) else zeros

    return assembled(space, map(of_part, leaves(space).values()))


def require_supported(name: str, observations: Space, actions: Space) -> None:
    for part in leaves(actions).values() or [actions]:
        if not isinstance(part, _NUMBERS):
            raise InputError(
                f"{name} has the actions {part}, but rlsys supports Box, Discrete, MultiDiscrete "
                f"and MultiBinary, also in a Dict or Tuple. Give it those, {_OWN_WRAPPER}."
            )
        box: Any = part
        whole = isinstance(part, spaces.Box) and box.dtype.kind in "iu"
        if whole and not (box.is_bounded() and (1.0 * box.high - box.low < 2**31 - 1).all()):
            raise InputError(
                f"{name} has the actions {part}, whose whole numbers have no real bounds, so "
                "nothing says which to try. Give the Box the bounds that the task needs."
            )
    if (odd := _unreadable(observations)) is None:
        return
    advice = f"Give it those, {_OWN_WRAPPER}."
    parts = observations.items() if isinstance(observations, spaces.Dict) else ()
    if isinstance(odd, spaces.OneOf) and observations.is_np_flattenable:
        advice = 'Add { id = "gymnasium.wrappers:FlattenObservation" } to env.wrappers.'
    elif keys := [key for key, part in parts if _unreadable(part) is None]:
        advice += (
            ' Or leave that part out, by adding { id = "gymnasium.wrappers:FilterObservation", '
            f"filter_keys = {json.dumps(keys)} }} there."
        )
    raise InputError(
        f"{name} observes {odd}, but rlsys reads Box, Discrete, MultiDiscrete, MultiBinary and "
        f"Text, also in a Dict or Tuple. {advice}"
    )


def _unreadable(space: Space) -> Space | None:
    parts = leaves(space).values() or [space]
    return next((p for p in parts if not (isinstance(p, _NUMBERS) or is_text(p))), None)


def array_space(space: Space) -> spaces.Box:
    """A Box itself, or else the space of all but text, flattened and with choices one-hot."""
    if isinstance(space, spaces.Box):
        return space
    flat: Any = [spaces.flatten_space(p) for p in leaves(space).values() if not is_text(p)]
    low, high = (
        np.concatenate([[], *(getattr(part, side) for part in flat)]) for side in ("low", "high")
    )
    return spaces.Box(low, high, dtype=np.float64)


def misfit(space: Any, value: Any, name: str = "the observation") -> str | None:
    """Say how a value differs from its space, if taking it for one of the space would change it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys: Any = list(space.keys() if isinstance(space, spaces.Dict) else range(len(space)))
        try:
            parts = [(space[key], value[key], f"{name}[{key!r}]") for key in keys]
        except (KeyError, IndexError, TypeError):
            return f"{name} is declared as {outline(space)}, but is {value!r:.80}"
        return next(filter(None, (misfit(*part) for part in parts)), None)
    if is_text(space):
        return (
            None if isinstance(value, str) else f"{name} is declared as text, but is {value!r:.80}"
        )
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        return f"{name} is declared as {outline(space)}, but is {value!r:.80}"
    if array.squeeze().shape != tuple(side for side in space.shape if side != 1):
        return f"{name} is declared with the shape {space.shape}, but has {array.shape}"
    if space.dtype.kind != "f" and not fits(array, space.dtype):
        return f"{name} is declared as {space.dtype}, but holds {array.dtype} values: {array!s:.80}"
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        picked = array.reshape(space.shape).astype(int) - space.start
        options = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if ((picked < 0) | (picked >= options)).any():
            return f"{name} is declared as {space}, but is {array}"
    return None


def fits(array: np.ndarray, dtype: Any) -> bool:
    """Whether every value is one of a type of whole numbers."""
    with np.errstate(invalid="ignore"):
        return np.can_cast(array.dtype, dtype) or bool((array.astype(dtype) == array).all())


def is_image(space: Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8


def picture_axes(shape: tuple[int, ...]) -> list[int]:
    """Order a picture's axes as frames and channels, if it has any, and then height and width."""
    axes = list(range(len(shape)))
    if len(shape) > 2:
        first, middle, last = shape[-3:]
        if middle != last and (last < first or first == middle):
            axes.insert(-2, axes.pop())
    return axes


def is_picture(space: Space) -> bool:
    """Whether it is an image, or another Box that has the shape of one or of a stack of them."""
    if not isinstance(space, spaces.Box) or not 2 <= len(space.shape) <= 4:
        return False
    if len(space.shape) > 2 and space.dtype == np.uint8:
        return True
    # A table of measurements has the shape of a grey picture, but hardly its bounds.
    grey = (space.low == 0).all() and any((space.high == white).all() for white in (1, 255))
    sides = [space.shape[axis] for axis in picture_axes(space.shape)[-2:]]
    return min(sides) >= 16 and bool(len(space.shape) > 2 or grey)


def picture_range(picture: spaces.Box) -> tuple[float, float]:
    """Return the darkest value, and how far above it the brightest is. Without bounds, 0 and 1."""
    low, high = float(picture.low.min()), float(picture.high.max())
    return (low, high - low) if 0 < high - low < 2**16 else (0, 1)


def has_pixel_range(picture: spaces.Box) -> bool:
    """Whether its bounds are those of brightness or of small codes, and so give it a scale."""
    low, high = picture.low.min(), picture.high.max()
    if picture.low.dtype.kind == "f":
        return (low, high) in ((0, 1), (0, 255), (-1, 1))
    return bool(low >= -128 and high <= 255)


def needs_convolutions(space: Space) -> bool:
    """Whether it holds an image. A narrow Box of measurements, such as prices by day, is none."""
    return any(
        has_pixel_range(part) or min(part.shape[a] for a in picture_axes(part.shape)[-2:]) >= 32
        for part in filter(is_picture, leaves(space).values())
    )


def has_pictures(space: Space) -> bool:
    return any(map(is_picture, leaves(space).values()))


def is_small(picture: spaces.Box) -> bool:
    height, width = (picture.shape[axis] for axis in picture_axes(picture.shape)[-2:])
    return height * width < 32 * 32 or min(height, width) < 16


def is_text(space: Space) -> bool:
    """Whether it is Gymnasium's Text, or another space of strings."""
    return space.dtype is not None and space.dtype.kind == "U"


def text_length(space: Space) -> int:
    return int(getattr(space, "max_length", _TEXT_LENGTH)) or 1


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
    if isinstance(space, spaces.MultiDiscrete):
        start = f", start={space.start.tolist()}" if space.start.any() else ""
        return f"MultiDiscrete({space.nvec.tolist()}{start})"
    if isinstance(space, spaces.MultiBinary):
        return f"MultiBinary{space.shape}"
    return "Text" if is_text(space) else str(space)


def to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[key, to_json(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [to_json(part) for part in space]}
    if isinstance(space, spaces.MultiDiscrete):
        options = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", "dtype": np.dtype(space.dtype).name, **options}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": space.shape}
    if is_text(space):
        return {"type": "Text", "max_length": text_length(space)}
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
    if data["type"] == "MultiDiscrete":
        return spaces.MultiDiscrete(data["nvec"], data["dtype"], start=data["start"])
    if data["type"] == "MultiBinary":
        return spaces.MultiBinary(data["shape"])
    if data["type"] == "Text":
        return spaces.Text(data["max_length"])
    low, high = (np.full(data["shape"], data[side], data["dtype"]) for side in ("low", "high"))
    return spaces.Box(low, high, dtype=data["dtype"])

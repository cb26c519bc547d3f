"""From the `info` of each episode's step to one array for each entry."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlsys.core.errors import InputError

#: The most values in an entry that is kept. A larger one is a picture or a state, not a measure.
MAX_ENTRY_SIZE = 4096
_MAX_DEPTH = 8
_WIDEST = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}


def gather_infos(infos: Sequence[Any], events: int, detail: bool) -> dict[str, np.ndarray]:
    """Stack what training reads or, in detail, every entry. Nested ones get dotted names."""
    if not any(infos):
        return {}
    infos = [info or {} for info in infos]
    gathered = {}
    if detail:
        flat = [dict(_entries(info, "", 0)) for info in infos]
        names = {name for entries in flat for name in entries} - {"diverged", "truncated", "events"}
        gathered = {name: stack([entries.get(name) for entries in flat]) for name in sorted(names)}
    said = [info.get("is_success", info.get("success")) for info in infos]
    if any(value is not None for value in said):
        gathered["is_success"] = np.array([np.all(value) for value in said], bool)
    if events and any("events" in info for info in infos):
        rows = [info.get("events", np.zeros(events)) for info in infos]
        if any(np.shape(row) != (events,) for row in rows):
            raise InputError(
                f'The environment has {events} event_names, but its info["events"] is '
                f"{rows[0]!r:.80}. Give one number for each name."
            )
        gathered["events"] = np.array(rows, np.float32)
    return gathered


def stack(values: Sequence[Any]) -> np.ndarray:
    """Stack numbers, or arrays of one size, with zeros for None. Anything else becomes text."""
    given = [value for value in values if value is not None]
    if not any(isinstance(value, str) for value in given) and len({*map(np.shape, given)}) == 1:
        nothing = np.zeros_like(given[0])
        array = np.array([nothing if value is None else value for value in values])
        if array.dtype.kind in _WIDEST and (array.dtype != np.uint64 or array.max() < 2**63):
            return array.astype(_WIDEST[array.dtype.kind])
    plain = (value.tolist() if isinstance(value, np.ndarray) else value for value in values)
    return np.array(["" if value is None else str(value) for value in plain], object)


def _entries(info: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in info.items():
        name = f"{prefix}{key}"
        if isinstance(value, str | int | float | np.generic):
            yield name, value
        elif isinstance(value, Mapping) and depth < _MAX_DEPTH:
            yield from _entries(value, f"{name}.", depth + 1)
        elif isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
            yield from _entries(dict(enumerate(value[:64])), f"{name}.", depth + 1)
        elif isinstance(value, list | tuple | np.ndarray) and 0 < np.size(value) <= MAX_ENTRY_SIZE:
            yield name, np.ravel(value) if np.ndim(value) else np.asarray(value).item()

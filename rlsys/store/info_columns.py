"""The columns that a dataset gives to the entries of `info`, and how they widen."""

from collections.abc import Mapping
from math import prod

import numpy as np

#: For each entry, its type and the length of its lists, or None if it is a single value.
Layout = dict[str, tuple[str, int | None]]

# Each type takes the values of those before it.
_TYPES = ("bool", "int64", "float64", "text")
_TYPE_OF_KIND = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}


def layout_of(info: Mapping[str, np.ndarray]) -> Layout:
    return {
        key: (
            _TYPE_OF_KIND.get(values.dtype.kind, "text"),
            prod(values.shape[1:]) if values.ndim > 1 else None,
        )
        for key, values in info.items()
    }


def widest(*layouts: Layout) -> Layout:
    """Return the least layout that takes them all. Their order makes no difference to it."""
    found: Layout = {}
    for key in sorted({key for layout in layouts for key in layout}):
        types, widths = zip(*(layout[key] for layout in layouts if key in layout), strict=True)
        width = max((width for width in widths if width is not None), default=None)
        if width == 0 and None in widths:
            width = 1
        found[key] = max(types, key=_TYPES.index), width
    return found


def info_column(values: np.ndarray | None, rows: int, kind: str, width: int | None) -> np.ndarray:
    """Return an entry's values as their column holds them, with 0 or "" where there are none."""
    shape = rows, 1 if width is None else width
    column = np.full(shape, "", object) if kind == "text" else np.zeros(shape, kind)
    # Only a column of `fixed_info`, which cannot widen, meets values that it has no place for.
    if values is not None and (kind in _TYPES or (values.ndim == 1 and values.dtype != object)):
        values = values.reshape(rows, -1)
        column[:, : values.shape[1]] = (
            np.frompyfunc(str, 1, 1)(values) if kind == "text" else values
        )
    return column[:, 0] if width is None else column

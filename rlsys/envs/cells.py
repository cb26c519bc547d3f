"""Cells: which states of an environment count as the same place, for exploring."""

import hashlib
from typing import Any, NamedTuple

import numpy as np

from rlsys.core.errors import InputError


class Cell(NamedTuple):
    """States with the same `x`, `y`, `area` and `state` are one cell. All are whole numbers."""

    #: The place within its area, as coarse as it can be without hiding a way onward.
    x: int = 0
    y: int = 0
    #: Such as a room.
    area: int = 0
    #: Whatever else decides what can be done from here, such as what is carried.
    state: int = 0
    #: Within an area, cells of high worth are selected more often. Count useful things carried.
    worth: int = 0
    #: False where the player has no control, as in a jump. No exploration starts there.
    steady: bool = True
    #: True where going on is of no use, as when dying.
    lost: bool = False
    #: What the last step achieved, as a command in English, such as "open a door".
    deed: str = ""


def as_cell(given: Any) -> Cell:
    """Take what an environment's `cell()` returned: a `Cell`, or numbers and text that name one."""
    if isinstance(given, Cell):
        try:
            numbers: Any = np.array(given[:5]).astype(np.int64, casting="safe").tolist()
        except (TypeError, ValueError):
            raise InputError(
                f"The environment's cell() gave {given!r:.120}. Give x, y, area, state and worth "
                "as whole numbers."
            ) from None
        return Cell._make([*numbers, bool(given.steady), bool(given.lost), str(given.deed)])
    parts = [np.asarray(part) for part in (given if isinstance(given, tuple | list) else [given])]
    if any(part.dtype == object for part in parts):
        raise InputError(
            f"The environment's cell() gave {given!r:.80}. Return an rlsys.Cell, or a tuple of "
            "numbers, arrays and text."
        )
    return Cell(state=digest(repr([part.tolist() for part in parts]).encode()))


def digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)

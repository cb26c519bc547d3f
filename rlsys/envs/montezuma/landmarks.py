"""Where a room's ladders, ropes and rolling skull are, read from its picture.

The picture comes from a spare emulator, lit and without the player, so that what is found depends
on the room alone.
"""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from rlsys.envs.montezuma import emulator as at

# The play area begins at this row of the screen, and the top floor at that one.
_TOP_ROW, _FLOOR_ROW = 52, 93
_FLOOR_Y, _UNSEEN_Y = 235, 100
_SKULL_PLACES = 40, 56
_PLAYER_COLUMNS, _FEWEST_PIXELS = slice(68, 92), 100
# The player's x is this far left of what they hold, and they jump about so high.
_REACH, _JUMP = 3, 23
# Rungs and ropes are looked for in windows of this many rows.
_WINDOW, _FEWEST_EDGES = 24, 6
_LADDER_WIDTHS, _ROPE_WIDTHS = range(4, 9), range(1, 3)


class Landmarks(NamedTuple):
    #: The x of each ladder, by the y of its top.
    ladders: dict[int, list[int]]
    ropes: list[int]
    #: The y of the floor on which a skull rolls, if one does.
    skull_floor: int | None

    def ladder(self, x: int, y: int) -> int | None:
        """Return the nearest of those that lead down from the player's floor, or else up to it.

        Where there is only a rope, that is the way up and down, and people call it a ladder too.
        """
        if not self.ladders:
            return self.rope(x)
        tops = [top for top in self.ladders if top >= y - _JUMP]
        return _nearest(self.ladders[min(tops, default=max(self.ladders))], x)

    def rope(self, x: int) -> int | None:
        return _nearest(self.ropes, x)


@cache
def landmarks(room: int, layout: tuple[int, ...]) -> Landmarks:
    ram = {**dict(zip(at.LAYOUT, layout, strict=True)), at.ROOM: room}
    screen, other = (_picture({**ram, at.ROLLING_SKULL: x}) for x in _SKULL_PLACES)
    rolled = np.flatnonzero((screen != other).any(axis=1))
    skull_floor = _FLOOR_Y + _FLOOR_ROW - 1 - int(rolled[-1]) if len(rolled) else None
    tops: dict[int, int] = {}
    ropes: set[int] = set()
    for row in range(_TOP_ROW, len(screen) - _WINDOW):
        window, below = screen[row : row + _WINDOW], row > _FLOOR_ROW
        edges = (window[1:] != window[:-1]).sum(axis=0)
        solid = (edges == 0) & (window[0] != 0)
        dark = (edges == 0) & ~solid
        # Stripes without rails are lasers or doors.
        for x in _runs(edges >= _FEWEST_EDGES, solid, _LADDER_WIDTHS):
            tops.setdefault(x, _FLOOR_Y + _FLOOR_ROW - row)
        ropes.update(_runs(solid, dark & below, _ROPE_WIDTHS))
    ladders: dict[int, list[int]] = {}
    for x, top in sorted(tops.items()):
        ladders.setdefault(top, []).append(x)
    return Landmarks(ladders, sorted(ropes), skull_floor)


@lru_cache(maxsize=2**14)
def ways_from(room: int, layout: tuple[int, ...], x: int, y: int) -> tuple[int | None, int | None]:
    """Return the x of the ladder and of the rope that a player there would think of."""
    found = landmarks(room, layout)
    return found.ladder(x, y), found.rope(x)


@cache
def follows_the_clock(room: int) -> bool:
    """Whether something in the room comes and goes, as lasers and bridges do."""
    ale = at.acquire()
    at.set_up(ale, {at.ROOM: room, at.CARRIED: at.TORCH, at.OBJECT_KIND: 0})
    still = {address: int(ale.getRAM()[address]) for address in (at.X, at.Y, at.ROLLING_SKULL)}
    screens = []
    for _ in range(at.CYCLE // at.FRAME_SKIP):
        for address, value in still.items():
            ale.setRAM(address, value)
        ale.act(0)
        screens.append(np.delete(ale.getScreenGrayscale()[_TOP_ROW:], _PLAYER_COLUMNS, 1) > 0)
    at.release([ale])
    # Half a cycle apart, what is only animated looks the same.
    first, second = np.split(np.array(screens), 2)
    return bool((first != second).sum(axis=(1, 2)).max() > _FEWEST_PIXELS)


def _picture(ram: dict[int, int]) -> np.ndarray:
    ale = at.acquire()
    at.set_up(ale, {**ram, at.CARRIED: at.TORCH, at.OBJECT_KIND: 0, at.Y: _UNSEEN_Y})
    screen = ale.getScreenRGB().astype(np.int32) @ np.array([1 << 16, 1 << 8, 1])
    at.release([ale])
    return screen


def _runs(inside: np.ndarray, beside: np.ndarray, widths: range) -> Iterator[int]:
    """Yield the player's x at each run of such columns that has such a column on either side."""
    end = 0
    for flag, run in groupby(inside.tolist()):
        start, end = end, end + len(list(run))
        enclosed = start > 0 and end < len(inside) and beside[start - 1] and beside[end]
        if flag and end - start in widths and enclosed:
            yield (start + end) // 2 - _REACH


def _nearest(places: list[int], x: int) -> int | None:
    return min(reversed(places), key=lambda place: abs(place - x), default=None)

"""What the game's memory means for exploring. Nothing here says where to go."""

from rlsys.envs.cells import Cell
from rlsys.envs.montezuma import emulator as at
from rlsys.envs.montezuma.scene import JEWEL, Pose, pose_of

_TAKEN = {
    at.KEYS: "get the key",
    at.SWORDS: "get the sword",
    at.TORCH: "get the torch",
    at.AMULET: "get the amulet",
}
_SPENT = {at.KEYS: "open a door", at.SWORDS: "kill an enemy"}
_ORB, _LEVEL = "get the orb", "finish the level"
_ROOMS = [f"enter room {room}" for room in range(at.ROOMS)]
DEED_NAMES = (*_TAKEN.values(), _ORB, *_SPENT.values(), _LEVEL, *_ROOMS)
_WIDTH, _HEIGHT, _MIDDLE = 8, 12, 77


def door_opened(before: bytes, after: bytes) -> int:
    """Return a bit for the door that a step has opened, if it has: two to a room."""
    spent = _gain(before, after, at.KEYS) < 0 and before[at.LEVEL] == after[at.LEVEL]
    return spent << 2 * (after[at.ROOM] % at.ROOMS) + (after[at.X] > _MIDDLE)


def cell_of(before: bytes, ram: bytes, doors: int) -> Cell:
    """Return the cell of a step's end.

    Args:
        doors: The bits of those that were opened. Keys are few, so it matters where they went.
    """
    carried = ram[at.CARRIED] & ~at.AMULET  # That one wears off by itself.
    lost = ram[at.DYING] > 0 or ram[at.LIVES] < before[at.LIVES]
    area, state = ram[at.LEVEL] * at.ROOMS + ram[at.ROOM], doors * 256 + carried
    if ram[at.ROOM] != before[at.ROOM]:  # The player's place may still be that in the last room.
        return Cell(0, 0, area, state, carried.bit_count(), False, lost, _deed(before, ram))
    return Cell(
        ram[at.X] // _WIDTH,
        ram[at.Y] // _HEIGHT,
        area,
        state,
        carried.bit_count(),
        pose_of(ram) < Pose.JUMPING,
        lost,
        "" if ram[at.SCORE] == before[at.SCORE] else _deed(before, ram),
    )


def _deed(before: bytes, after: bytes) -> str:
    if after[at.ROOM] != before[at.ROOM]:
        return _LEVEL if after[at.LEVEL] > before[at.LEVEL] else _ROOMS[after[at.ROOM] % at.ROOMS]
    deeds = [deed for bits, deed in _TAKEN.items() if _gain(before, after, bits) > 0]
    deeds += [deed for bits, deed in _SPENT.items() if _gain(before, after, bits) < 0]
    return deeds[0] if deeds else _ORB * (before[at.OBJECT_KIND] == JEWEL)


def _gain(before: bytes, after: bytes, bits: int) -> int:
    return (after[at.CARRIED] & bits).bit_count() - (before[at.CARRIED] & bits).bit_count()

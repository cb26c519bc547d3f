"""What one state of the game's memory shows: the player's pose and the things in the room."""

from enum import IntEnum
from operator import itemgetter
from typing import NamedTuple

from rlsys.envs.montezuma import emulator as at


class Pose(IntEnum):
    STANDING = 0
    ON_LADDER = 1
    ON_ROPE = 2
    JUMPING = 3
    FALLING = 4


class Scene(NamedTuple):
    room: int
    x: int
    y: int
    pose: Pose
    lives: int
    frame: int
    #: Where the player must be to touch the room's item, if there is one.
    item_x: int | None
    #: The same for each enemy on the player's floor.
    enemies: tuple[int, ...]
    enemy_y: int
    #: After a jump, the button must be let go before it works again.
    can_jump: bool
    #: Which way a rolling skull is going.
    rolling_right: bool
    #: Where a rolling skull would be, unless the room's enemy is gone.
    rolling_x: int | None
    #: How many of its item the room has.
    items: int
    layout: tuple[int, ...]


_SPRITE_POSES = {
    62: Pose.ON_LADDER,
    82: Pose.ON_LADDER,
    123: Pose.ON_ROPE,
    144: Pose.ON_ROPE,
    165: Pose.JUMPING,
}
_layout = itemgetter(*at.LAYOUT)
_FALLING_MOTION = 7
JEWEL = 1
# Jewel, sword, amulet, key and torch. The other kinds of object are skulls, snakes and spiders.
_ITEM_KINDS = frozenset({1, 2, 3, 4, 6})
# The console repeats a sprite at these offsets, by the low bits of its size register.
_COPIES = ((0,), (0, 16), (0, 32), (0, 16, 32), (0, 64), (0,), (0, 32, 64), (0,))
_SKULL_OFFSET = 32
_FIRST_ROOM_FLOOR_TOP = 170


def pose_of(ram: bytes) -> Pose:
    if ram[at.MOTION] == _FALLING_MOTION:
        return Pose.FALLING
    return _SPRITE_POSES.get(ram[at.SPRITE], Pose.STANDING)


def read_scene(ram: bytes) -> Scene:
    room, y, kind = ram[at.ROOM], ram[at.Y], ram[at.OBJECT_KIND]
    copies, rolling_x = _COPIES[ram[at.OBJECT_COPIES] & 7], ram[at.ROLLING_SKULL] + _SKULL_OFFSET
    item_x = None
    enemies: tuple[int, ...] = ()
    if kind in _ITEM_KINDS:
        item_x = ram[at.OBJECT_X] - 1
    elif kind:
        first = ram[at.OBJECT_X] - 1
        enemies = tuple([first + offset for offset in copies])
    if room == at.FIRST_ROOM and y < _FIRST_ROOM_FLOOR_TOP:
        enemies = (rolling_x,)
    return Scene(
        room,
        ram[at.X],
        y,
        pose_of(ram),
        ram[at.LIVES],
        ram[at.FRAME],
        item_x,
        enemies,
        ram[at.OBJECT_Y],
        not ram[at.JUMP_LATCH],
        ram[at.ROLLING_RIGHT] > 0,
        rolling_x if ram[at.PRESENT] & at.ENEMY else None,
        0 if item_x is None else len(copies),
        _layout(ram),
    )

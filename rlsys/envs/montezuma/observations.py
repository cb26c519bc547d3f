"""What the policy sees: tiles read from memory, or small grey frames."""

from functools import lru_cache
from itertools import accumulate

import numpy as np
from ale_py import ALEInterface

from rlsys.envs.montezuma.emulator import FIRST_ROOM, ROOMS
from rlsys.envs.montezuma.scene import Pose, Scene

_ENEMY_REACH = 32
_GROUPS = {
    "coarse x on this floor": 3 * 10,
    "fine x on this floor": 3 * 21,
    "y": 17,
    "pose, whether the item is there, and whether a jump is possible": 4 * len(Pose),
    "offset of the nearest enemy": _ENEMY_REACH // 2 + 2,
    "height of the enemy": 5,
    "phase of the room's hazard": 16,
    "x at this phase": 21 * 8,
    "room": ROOMS,
}
_COARSE, _FINE, _Y, _POSE, _ENEMY, _HEIGHT, _PHASE, _TIMING, _ROOM, _TILES = accumulate(
    _GROUPS.values(), initial=0
)
# An action in the air rarely matters, so those steps have tiles of their own. On shared tiles
# they would only add noise to what is learned about the ground.
FEATURES = 2 * _TILES
FRAME_STACK = (4, 84, 84)


@lru_cache(maxsize=2**14)
def tiles(scene: Scene) -> tuple[int, ...]:
    """Return the features that are 1, one from each group."""
    room, x, y, pose, _, frame, item_x, enemies, enemy_y, can_jump, rolling_right, *_ = scene
    floor = 0 if y >= 222 else 1 if y >= 180 else 2
    column = min(x, 159)
    enemy = height = 0
    nearest = _ENEMY_REACH + 1
    for enemy_x in enemies:
        if abs(enemy_x - x) < abs(nearest):
            nearest = enemy_x - x
            enemy = 1 + (nearest + _ENEMY_REACH) // 4
            height = 1 + min(max(enemy_y - 224, 0) // 8, 3)
    first = _TILES if pose >= Pose.JUMPING else 0
    fine, phase = (column + 4) // 8, frame % 128 // 8
    timing = fine * 8 + phase // 2
    if room == FIRST_ROOM:
        # Nothing here follows the clock. What must be timed is the skull, or else a jump's start.
        phase, timing = 0, column // 2
        if enemy:
            offset = min(nearest + _ENEMY_REACH, 2 * _ENEMY_REACH - 1)
            phase, timing = (
                1 + 7 * rolling_right + offset // 10,
                80 + 32 * rolling_right + offset // 2,
            )
    return (
        first + _COARSE + floor * 10 + column // 16,
        first + _FINE + floor * 21 + fine,
        first + _Y + max(y - 120, 0) // 8,
        first + _POSE + 4 * pose + 2 * can_jump + (item_x is None),
        first + _ENEMY + enemy,
        first + _HEIGHT + height,
        first + _PHASE + phase,
        first + _TIMING + timing,
        first + _ROOM + room % ROOMS,
    )


def features(scenes: list[Scene]) -> np.ndarray:
    """Return [len(scenes), FEATURES] float32 of zeros and ones."""
    result = np.zeros((len(scenes), FEATURES), np.float32)
    result.put(
        [row * FEATURES + tile for row, scene in enumerate(scenes) for tile in tiles(scene)], 1.0
    )
    return result


def draw_frame(ale: ALEInterface, out: np.ndarray) -> None:
    """Write the play area at half size into the middle 80 columns of `out`, [84, 84] uint8.

    Each pixel is the brightest of four, so that a rope one pixel wide stays visible.
    """
    screen = ale.getScreenGrayscale()
    rows = np.maximum(screen[20:188:2], screen[21:188:2])
    np.maximum(rows[:, ::2], rows[:, 1::2], out=out[:, 2:82])

"""An observation for the whole game: several views of memory, each hashed to a table's row.

All views but one include what is carried and the score, so a place is not taken for the same place
at another stage of the game.
"""

from zlib import crc32

from rlsys.envs.montezuma import emulator as at
from rlsys.envs.montezuma.events import enemies_of
from rlsys.envs.montezuma.landmarks import follows_the_clock
from rlsys.envs.montezuma.scene import Pose, Scene

CODE_COUNTS = (1024, 4096, 16384, 16384, 32768, 32768, 32768, 16384, 16384)
_ENEMY_REACH = 36


def codes(before: bytes, ram: bytes, scene: Scene) -> list[int]:
    """Args: `before` is the memory one step earlier, which shows where an enemy is heading."""
    x, y, pose = scene.x, scene.y, scene.pose
    # Where timing matters, dying at one moment must not teach the policy to wait at every other.
    clock = scene.frame % at.CYCLE if follows_the_clock(scene.room) else 0
    carried, flying = ram[at.CARRIED] & ~at.AMULET, pose >= Pose.JUMPING
    stage = crc32(bytes([ram[at.LEVEL], scene.room, carried, flying]) + ram[at.SCORE])
    # With no enemy to see, these two views tell the place more finely.
    near: tuple[int, ...] = (x + 2) // 4, (y + 4) // 8, clock // 8
    far: tuple[int, ...] = x // 16, y // 12, (clock + 4) // 8 % 16
    if enemies := enemies_of(scene):
        enemy = min(enemies, key=lambda each: abs(each - x))
        heading, height = 3 + scene.rolling_right, 0
        if scene.enemies and scene.room != at.FIRST_ROOM:
            heading = 1 + _sign(ram[at.OBJECT_X] - before[at.OBJECT_X])
            height = 1 + scene.enemy_y // 8
        far = x // 16, y // 12, enemy // 8, heading
        if abs(enemy - x) < _ENEMY_REACH:
            near = (enemy - x + _ENEMY_REACH) // 3, y // 12, heading, height, scene.can_jump
    views = (
        (pose, scene.can_jump),
        (x // 32, y // 12, (clock + 8) // 32 % 4),
        (x // 8, y // 12, clock // 16),
        ((x + 4) // 8, (y + 6) // 12, (clock + 8) // 16 % 8),
        (x // 4, y // 8, clock // 32, 1 + _sign(x - before[at.X])),
        () if flying else (x // 2, y // 4, pose, scene.can_jump, (clock + 16) // 32 % 4),
        near,
        far,
    )
    # What is deadly here is so at any stage.
    hashes = [
        *(crc32(bytes(view), stage) for view in views),
        crc32(bytes([scene.room, flying, *near])),
    ]
    return [_mixed(each) % count for each, count in zip(hashes, CODE_COUNTS, strict=True)]


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)


def _mixed(number: int) -> int:
    """A CRC is linear, so without this two stages that share one row would share them all."""
    return number * 0x9E3779B1 >> 24

"""What happened in one step, as anyone watching would say it. No task or goal is consulted."""

import numpy as np

from rlsys.envs.montezuma.landmarks import landmarks, ways_from
from rlsys.envs.montezuma.scene import Pose, Scene

EVENT_NAMES = (
    "move left",
    "move right",
    "climb up",
    "climb down",
    "jump",
    "fall",
    "wait",
    "take the item",
    "pass an enemy",
    "grab the rope",
    "toward the ladder",
    "away from the ladder",
    "toward the rope",
    "away from the rope",
    "toward the item",
    "away from the item",
    "fail",
)
(
    _LEFT,
    _RIGHT,
    _UP,
    _DOWN,
    _JUMP,
    _FALL,
    _WAIT,
    _TAKE,
    _PASS,
    _GRAB,
    _TO_LADDER,
    _,
    _TO_ROPE,
    _,
    _TO_ITEM,
    _,
    _FAIL,
) = (1 << column for column in range(len(EVENT_NAMES)))

_CLIMBING = (Pose.ON_LADDER, Pose.ON_ROPE)
# The player is on a floor from `_STEP` pixels under it to `_LEAP` pixels above it.
_STEP, _LEAP = 24, 21


def events_between(before: Scene, after: Scene, confined: bool) -> int:
    """Return the step's events as bits, in the order of `EVENT_NAMES`.

    Args:
        confined: Whether leaving the room ends the episode, as losing a life does.
    """
    room, x0, y0, pose0, lives, _, item_x, *_ = before
    _, x, y, pose, *_ = after
    if after.lives < lives:
        return _FAIL
    if after.room != room:
        return _FAIL if confined else 0
    bits = 0
    if x != x0:
        # Catching a ladder or a rope pulls the player sideways, which is no move of theirs.
        if pose not in _CLIMBING:
            bits = _LEFT if x < x0 else _RIGHT
        ladder_x, rope_x = ways_from(room, before.layout, x0, y0)
        bits |= _approach(x0, x, ladder_x, _TO_LADDER) | _approach(x0, x, rope_x, _TO_ROPE)
        bits |= _approach(x0, x, item_x, _TO_ITEM)
        for was, now in zip(enemies_of(before), enemies_of(after), strict=False):
            if (x0 < was) != (x < now):
                bits |= _PASS
    if pose == Pose.FALLING:
        bits |= _FALL
    elif pose == Pose.JUMPING:
        if pose0 != Pose.JUMPING:
            bits |= _JUMP
    elif y != y0:
        if pose0 in _CLIMBING or (pose in _CLIMBING and pose0 == Pose.STANDING):
            bits |= _UP if y > y0 else _DOWN
    elif x == x0:
        bits |= _WAIT
    if pose == Pose.ON_ROPE and pose0 != Pose.ON_ROPE:
        bits |= _GRAB
    if after.items < before.items:
        bits |= _TAKE
    return bits


def enemies_of(scene: Scene) -> tuple[int, ...]:
    """Return where the enemies on the player's floor are."""
    floor = landmarks(scene.room, scene.layout).skull_floor
    if floor is None:
        return scene.enemies
    rolls = floor - _STEP <= scene.y < floor + _LEAP
    return (scene.rolling_x,) if rolls and scene.rolling_x is not None else ()


def unpack_events(bits: list[int]) -> np.ndarray:
    """Return [len(bits), len(EVENT_NAMES)] uint8."""
    packed = np.array(bits, "<u4").view(np.uint8).reshape(-1, 4)
    return np.unpackbits(packed, axis=1, count=len(EVENT_NAMES), bitorder="little")


def _approach(x0: int, x: int, target: int | None, toward: int) -> int:
    gain = 0 if target is None else abs(x0 - target) - abs(x - target)
    return 0 if gain == 0 else toward if gain > 0 else toward << 1

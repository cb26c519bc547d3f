"""What to do in the game: LEARN's 15 tasks, the first key, the whole game, or a user's own."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field, ValidationError

from rlsys.core.errors import InputError, suggest
from rlsys.envs.montezuma.emulator import FIRST_ROOM, ROOM, ROOMS, X, Y
from rlsys.job.section import Section

#: The goal is reached within this many pixels of it, in x and in y.
GOAL_RADIUS = 5


@dataclass(frozen=True)
class GameTask:
    room: int
    #: The bytes that are written into a new game, besides the room.
    ram: dict[int, int]
    goal: tuple[int, int] | None
    instruction: str | None
    needs_item: bool = False
    horizon: int = 200

    @property
    def start(self) -> dict[int, int]:
        return {**self.ram, ROOM: self.room}

    @property
    def whole_game(self) -> bool:
        return self.goal is None and not self.needs_item


_LASERS = {44: 25, 49: 1, 50: 1, 97: 193, 99: 1}
_SPIDER = {0: 192, 43: 246, 44: 82, 45: 226, 49: 10, 50: 10, 52: 32, 53: 0, 80: 1, 97: 193, 99: 1}
_SKULLS = {44: 67, 45: 248, 48: 8, 49: 5, 50: 5, 63: 7, 80: 1, 84: 1, 97: 193, 99: 1}
_BRIDGE = {44: 16, 49: 1, 50: 1, 80: 2}
_ABOVE_BRIDGE = {**_BRIDGE, 0: 144, 43: 244, 52: 32, 53: 0, 83: 20}
_SNAKES = {0: 22, 43: 250, 44: 18, 45: 228, 49: 8, 50: 8, 52: 32, 80: 2, 84: 2}
_ROPE = {44: 78, 80: 2}

#: The starts and goals are those of Goyal, Niekum and Mooney (2019). The instructions are
#: model-written.
TASKS: dict[int | str, GameTask] = {
    1: GameTask(0, {**_LASERS, 0: 253, 42: 151}, (27, 235), "walk left through the laser gates"),
    2: GameTask(
        0,
        {**_LASERS, 0: 253, 42: 151},
        (77, 138),
        "walk left to the ladder, then climb down the ladder",
    ),
    3: GameTask(
        0,
        {**_LASERS, 0: 34, 42: 27},
        (77, 138),
        "jump to get the orb, walk right to the ladder, then climb down the ladder",
        needs_item=True,
    ),
    4: GameTask(4, _SPIDER, (77, 137), "wait for the spider to pass, then climb all the way down"),
    5: GameTask(4, _SPIDER, (21, 235), "climb down to the floor, then walk left"),
    6: GameTask(
        3,
        {**_SKULLS, 0: 158, 42: 144},
        (77, 137),
        "walk left to the ladder, then climb down the ladder",
    ),
    7: GameTask(
        10,
        _ABOVE_BRIDGE,
        (13, 235),
        "climb down the ladder, walk left, then jump to get the orb",
        needs_item=True,
    ),
    8: GameTask(10, _ABOVE_BRIDGE, (138, 235), "climb down the ladder, then walk right"),
    9: GameTask(10, {**_BRIDGE, 0: 235, 42: 13}, (138, 235), "walk right across the bridge"),
    10: GameTask(
        9, _SNAKES, (8, 235), "climb down the ladder, walk left, and jump over both snakes"
    ),
    11: GameTask(
        8,
        {**_ROPE, 0: 176, 42: 147},
        (77, 155),
        "walk left, jump left to the rope, then climb down",
    ),
    12: GameTask(
        8, {**_ROPE, 0: 176, 42: 147}, (77, 235), "walk left, then jump left over the gap"
    ),
    13: GameTask(
        8,
        {**_ROPE, 0: 22, 43: 194, 83: 14},
        (77, 235),
        "climb up the rope, then jump to get the key",
        needs_item=True,
    ),
    14: GameTask(
        8,
        {**_ROPE, 0: 53},
        (77, 155),
        "jump to get the key, then climb down the rope",
        needs_item=True,
    ),
    15: GameTask(
        8,
        {0: 167, 43: 155, 71: 5, 80: 2, 101: 1},
        (149, 235),
        "walk right to the wall, then keep jumping up the platforms",
    ),
    "key": GameTask(
        FIRST_ROOM,
        {},
        None,
        "climb down the ladder, walk right, jump right to the rope, jump right, climb down the "
        "ladder, walk left, jump over the skull, walk left, climb up the ladder, walk left, then "
        "jump to get the key",
        needs_item=True,
        horizon=300,
    ),
    "game": GameTask(FIRST_ROOM, {}, None, None, horizon=27_000),
}

_Byte = Annotated[int, Field(ge=0, le=255)]
_Point = Annotated[list[_Byte], Field(min_length=2, max_length=2)]


class _OwnTask(Section):
    """A task as a user writes it. What is left out comes from the task that it is `like`."""

    like: int | str | None = None
    room: int | None = Field(default=None, ge=0, lt=ROOMS)
    start: _Point | None = None
    ram: dict[Annotated[int, Field(ge=0, lt=128, strict=False)], _Byte] = Field(default={})
    goal: _Point | None = None
    needs_item: bool = False
    instruction: str | None = None
    horizon: int = Field(default=200, ge=1)


def find_task(task: Any) -> GameTask:
    """Return the task that the environment's `task` option names or defines."""
    if isinstance(task, dict):
        return _define_task(task)
    if isinstance(task, int | np.integer | str) and not isinstance(task, bool):
        for name, known in TASKS.items():
            if str(name) == str(task).strip().lower():
                return known
    raise InputError(
        f'Unknown task {task!r}. Give a number from 1 to 15, "key", "game", or a table such as '
        "{ like = 9, goal = [77, 235] }."
    )


def _define_task(table: dict[str, Any]) -> GameTask:
    try:
        own = _OwnTask.model_validate(
            {
                key: list(value) if isinstance(value, tuple) else value
                for key, value in table.items()
            }
        )
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            raise InputError(
                f"The task has an unknown key {key!r}. {suggest(key, _OwnTask.model_fields)}"
            ) from None
        raise InputError(f"The task's {key} is wrong: {first['msg']}.") from None
    if own.goal is None and not own.needs_item:
        raise InputError("The task cannot be won. Give it `goal = [x, y]` or `needs_item = true`.")
    base = find_task("key" if own.like is None else own.like)
    position = {} if own.start is None else {X: own.start[0], Y: own.start[1]}
    return GameTask(
        room=base.room if own.room is None else own.room,
        ram={**base.ram, **own.ram, **position},
        goal=None if own.goal is None else (own.goal[0], own.goal[1]),
        instruction=own.instruction,
        needs_item=own.needs_item,
        horizon=own.horizon,
    )

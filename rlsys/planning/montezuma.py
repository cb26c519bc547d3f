"""Montezuma's Revenge as a world model: each room is a map of spots and the moves between them."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlsys.core.errors import InputError
from rlsys.planning.domain import Example, Plan, World

Point = tuple[int, int]

_DOWN = ("climb down the ladder", "climb up the ladder")
_DOWN_ROPE = ("climb down the rope", "climb up the rope")
_RIGHT = ("walk right", "walk left")
_ONTO_ROPE = ("jump right to the rope", "jump left")
_OFF_ROPE = ("jump right", "jump left to the rope")
_GAP = ("jump right", "jump left")
_SKULL = ("jump over the skull",) * 2
_SNAKE = ("jump right over the snake", "jump left over the snake")
_LEDGES = ("jump up the platforms", "")


@dataclass(frozen=True)
class _Room:
    #: Chains of spots, with the step there and the step back between each two.
    chains: Sequence[Sequence[Any]]
    #: What a goal may call a spot.
    names: Mapping[Point, Sequence[str]]
    item: str = ""
    item_spot: Point = (0, 0)

    def moves(self) -> Iterator[tuple[Point, str, Point]]:
        for chain in self.chains:
            for here, (there, back), spot in zip(
                chain[::2], chain[1::2], chain[2::2], strict=False
            ):
                yield here, there, spot
                if back:
                    yield spot, back, here


_LEFT_END, _MIDDLE, _RIGHT_END = (13, 235), (77, 235), (145, 235)
_TOP, _BOTTOM = (77, 250), (77, 138)
_FLOOR = (_LEFT_END, _RIGHT, _MIDDLE, _RIGHT, _RIGHT_END)
_FLOOR_NAMES = {
    _LEFT_END: ("go to the left end of the room",),
    _MIDDLE: ("go to the middle of the room",),
    _RIGHT_END: ("go to the right end of the room",),
}
_ABOVE = {_TOP: ("go to the top of the ladder",)}
_BELOW = {_BOTTOM: ("go to the bottom of the ladder", "go down to the room below")}

# Measured in the emulator: x grows to the right and y upward.
_ROOMS = {
    1: _Room(
        chains=(
            ((77, 235), _DOWN, (77, 192), _RIGHT, (95, 192), _ONTO_ROPE, (109, 200)),
            ((109, 200), _OFF_ROPE, (133, 192), _DOWN, (133, 148)),
            ((21, 148), _RIGHT, (50, 148), _SKULL, (100, 148), _RIGHT, (133, 148)),
            ((13, 192), _RIGHT, (21, 192), _DOWN, (21, 148)),
        ),
        names={
            (77, 235): ("go back to the start",),
            (77, 192): ("get onto the conveyor belt",),
            (109, 200): ("get onto the rope",),
            (133, 192): ("go to the platform on the right",),
            (133, 148): ("go down to the ground floor",),
            (50, 148): ("get past the skull", "get past the enemy"),
            (21, 192): ("go to the platform on the left",),
        },
        item="key",
        item_spot=(13, 192),
    ),
    0: _Room((_FLOOR, (_MIDDLE, _DOWN, _BOTTOM)), _FLOOR_NAMES | _BELOW, "orb", _LEFT_END),
    3: _Room((_FLOOR, (_MIDDLE, _DOWN, _BOTTOM)), _FLOOR_NAMES | _BELOW),
    4: _Room((_FLOOR, (_TOP, _DOWN, _MIDDLE, _DOWN, _BOTTOM)), _FLOOR_NAMES | _ABOVE | _BELOW),
    8: _Room(
        chains=(
            (_LEFT_END, _RIGHT, (45, 235), _GAP, _MIDDLE, _GAP, (110, 235), _RIGHT, _RIGHT_END),
            (_MIDDLE, _DOWN_ROPE, (77, 194), ("climb down the rope", ""), (77, 155)),
            ((77, 155), _RIGHT, (149, 155), _LEDGES, _RIGHT_END),
        ),
        names=_FLOOR_NAMES
        | {
            _MIDDLE: ("go to the platform in the middle", "go to the top of the rope"),
            _RIGHT_END: ("go to the top right of the room",),
            (77, 155): ("go down to the ground floor",),
        },
        item="key",
        item_spot=_MIDDLE,
    ),
    9: _Room(
        chains=(
            (_LEFT_END, _SNAKE, (33, 235), _SNAKE, (62, 235), _RIGHT, _MIDDLE, _RIGHT, _RIGHT_END),
            (_TOP, _DOWN, _MIDDLE),
        ),
        names=_FLOOR_NAMES
        | _ABOVE
        | {_LEFT_END: (*_FLOOR_NAMES[_LEFT_END], "get past the snakes")},
    ),
    10: _Room((_FLOOR, (_TOP, _DOWN, _MIDDLE)), _FLOOR_NAMES | _ABOVE, "orb", _LEFT_END),
}
_ITEMS = ("key", "orb")
ACTIONS = sorted(
    {step for room in _ROOMS.values() for _, step, _ in room.moves()}
    | {f"jump to get the {item}" for item in _ITEMS}
)


class Position(NamedTuple):
    spot: Point
    item_is_there: bool


class MontezumaWorld(World):
    """One room, from one start. By default, the start of the game."""

    def __init__(self, room: int = 1, x: int = 77, y: int = 235, has_item: bool = True) -> None:
        if room not in _ROOMS:
            raise InputError(
                f"The planner has no map of room {room}, only of rooms {sorted(_ROOMS)}. "
                "Write `language.instruction` instead of a goal."
            )
        self._room = _ROOMS[room]
        self._moves = {(here, step): there for here, step, there in self._room.moves()}
        spots = sorted({here for here, _ in self._moves})
        # Anywhere above the floor is on the ladder, however near the floor it is.
        spot = _TOP if y > _MIDDLE[1] + 2 and _TOP in spots else None
        spot = spot or min(spots, key=lambda spot: math.dist(spot, (x, y)))
        self.start = Position(spot, has_item and bool(self._room.item))

    def after(self, state: Position, step: str) -> Position | None:
        if step == f"jump to get the {self._room.item}":
            within_reach = state == Position(self._room.item_spot, True)
            return Position(state.spot, False) if within_reach else None
        spot = self._moves.get((state.spot, step))
        return None if spot is None else state._replace(spot=spot)

    def remedies(self, state: Position, step: str) -> Sequence[str]:
        paths = self._paths(state, frozenset()).items()
        return next((path[:1] for end, path in paths if self.after(end, step)), ())

    def routes(self, state: Position, banned: frozenset[str]) -> Sequence[Example]:
        """A goal out of reach is named too, with no steps, or it would be taken for another."""
        paths = self._paths(state, banned)
        found: dict[str, Plan] = {f"get the {item}": () for item in _ITEMS}
        found["open the door"] = ()
        fetch = f"get the {self._room.item}"
        if state.item_is_there:
            path = paths.get(Position(self._room.item_spot, False), ())
            found |= dict.fromkeys((fetch, "collect the item"), path)
        for spot, names in self._room.names.items():
            for name in names:
                found[name] = paths.get(state._replace(spot=spot), ())
                if state.item_is_there and spot != self._room.item_spot:
                    found[f"{fetch} and {name}"] = paths.get(Position(spot, False), ())
        return [Example(name, steps) for name, steps in found.items()]

    def _paths(self, state: Position, banned: frozenset[str]) -> dict[Position, Plan]:
        """Return the shortest way to each position, nearest first."""
        paths: dict[Position, Plan] = {state: ()}
        queue = deque([state])
        while queue:
            here = queue.popleft()
            for step in ACTIONS:
                if step not in banned and (there := self.after(here, step)) and there not in paths:
                    paths[there] = (*paths[here], step)
                    queue.append(there)
        return paths

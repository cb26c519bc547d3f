"""The ordered potential: how far an episode has come through the steps of an instruction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from rlsys.envs.event_names import FAIL, is_approach, opposite
from rlsys.language.history import History

# A step that is not done still lets this share through, so one misread step blocks nothing.
LEAK = 0.1
# Moves in a direction that count as having gone that way, and the same if the next step turns back.
MOVES_TO_BEGIN = 3.0
MOVES_BEFORE_TURNING = 8.0
# Moves in a direction that earn half of what that direction can earn.
MOVES_TO_HALF = 20.0
# What a direction still earns once a later step gives another. Much more than this, and it pays
# better to go on safely than to turn.
LINGER = 0.05
# What an event that happens once is worth, where a direction can earn 1.
ONCE = 0.12
# Failing costs this many times what was just earned, a step earlier counting for this much less.
# A fixed cost would teach caution whatever the words, and the most cautious policy does nothing.
FORFEIT, RECENCY = 2.0, 0.8
# A change of potential much smaller than this, which is about one move's, is no real progress.
NOTABLE = 0.06
# What it costs to break a prohibition, each time.
BREACH = 0.06


@dataclass(frozen=True)
class Reading:
    """What the model takes one step of an instruction to mean."""

    text: str
    #: The events that the step asks for, with the probability of each. Empty if it is not grounded.
    events: dict[str, float]
    #: The entailment model's least probability that one of them is meant so.
    confidence: float
    times: int = 1
    #: Whether its events are what not to do.
    forbids: bool = False
    #: For how long it forbids them: until the next step is done, or after the one before is.
    lasts: Literal["always", "until", "after"] = "always"
    #: Why it earns nothing, or what of it is not modelled.
    note: str = ""

    @property
    def meaning(self) -> str:
        spans = {
            "always": "never: ",
            "until": "not before the next step: ",
            "after": "then never: ",
        }
        read = spans[self.lasts] * self.forbids + ", ".join(self.events) or "no reward"
        return f"{read} ({self.note})" if self.note else read


class _Part(NamedTuple):
    """One event that a step asks for."""

    column: int
    #: The column of the event that undoes it. An event without one is counted, not measured.
    undone_by: int | None
    weight: float
    #: How much of it completes the step. None if it only leads up to the step.
    needed: float | None
    #: Whether either way along its axis will do, as in "use the ladder".
    either: bool


@dataclass(frozen=True)
class OrderedPotential:
    """Gives each step a gate, which opens as the step before it gets done.

    An event counts in proportion to its step's gate. A direction earns for net distance, so going
    to and fro earns nothing, and it stops earning when a later step takes over the same axis.
    """

    event_names: tuple[str, ...]
    readings: tuple[Reading, ...]

    @cached_property
    def grounded(self) -> list[Reading]:
        return [reading for reading in self.readings if reading.events and not reading.forbids]

    @property
    def notable_change(self) -> float:
        moves = any(part.undone_by is not None for parts in self._parts for part in parts)
        return notable_change(moves) / self.most

    def __call__(self, events: np.ndarray, mask: np.ndarray, history: History) -> np.ndarray:
        """Return the [T, B] potential after each step, from [T, B, E] events and their mask."""
        columns = columns_of(events, mask)
        gates, done, total = self._follow(columns, history)
        # Going backwards through the instruction: how much of each axis later steps leave to
        # earlier ones, and how far the next step that gives a direction has its turn.
        unclaimed: dict[int, np.ndarray] = {}
        superseded: np.ndarray | float = 0.0
        for index, parts in reversed(list(enumerate(self._parts))):
            claimed = set()
            for part in parts:
                if part.undone_by is None:
                    continue
                axis = min(part.column, part.undone_by)
                if part.needed is None:
                    share = gates[index] - done[index]
                else:
                    share = gates[index] - (1 - LINGER) * superseded
                    claimed.add(axis)
                moves = history.sum(share * unclaimed.get(axis, 1) * _net(columns, part, history))
                if index == 0 and part.needed is None and _moves_too(parts):
                    # A first move is meant from where the player stands. "Go down the ladder" asks
                    # to stay by it, and is the wrong thing to say if it is across the room.
                    moves = np.minimum(moves, 0)
                total += part.weight * moves / (MOVES_TO_HALF + np.maximum(moves, 0))
            for axis in claimed:
                superseded = done[index - 1]
                unclaimed[axis] = unclaimed.get(axis, 1) * (1 - superseded)
        total = less_forfeits(total, columns, self.event_names, history)
        for column, begins, ends in self._bans:
            share = done[begins] if begins is not None else 1.0
            if ends is not None:
                share = share * ((done[ends] if ends >= 0 else 1) < 1 - LEAK)
            total = total - BREACH * history.sum(share * columns[column])
        return total / self.most

    def current_steps(self, events: np.ndarray, mask: np.ndarray) -> list[str]:
        """Return the step that is due at each of the T + 1 times of a single episode."""
        if not self.grounded:
            return [""] * (len(mask) + 1)
        padded = columns_of(
            np.pad(events, ((0, 1), (0, 0), (0, 0))), np.pad(mask, ((0, 1), (0, 0)))
        )
        gates = np.array(self._follow(padded, History())[0])[:, :, 0]
        return [self.grounded[count - 1].text for count in (gates > 0.9).sum(axis=0)]

    def _follow(
        self, columns: np.ndarray, history: History
    ) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
        """Return each step's gate and how done it is before each move, and what counts earned."""
        gate = np.ones(columns.shape[1:])
        gates, done, earned = [], [], np.zeros_like(gate)
        for parts in self._parts:
            finished = gate
            for part in parts:
                if part.needed is None:
                    continue
                amount = history.sum(gate * _net(columns, part, history)) / part.needed
                if part.undone_by is not None:
                    # The longest run so far, wherever it began.
                    amount = history.maximum(amount + history.maximum(-amount))
                # What passes the gate's height is lost, so no step is done ahead of its turn.
                amount = amount - history.maximum(amount - gate)
                if part.undone_by is None:
                    earned += ONCE * part.weight * amount
                finished = np.minimum(finished, amount)
            gates.append(gate)
            done.append(history.previous(finished))
            gate = LEAK * gate + (1 - LEAK) * done[-1]
        return gates, done, earned

    @cached_property
    def _parts(self) -> list[list[_Part]]:
        following = [*self.grounded[1:], None]
        return [
            _parts_of(reading, after, self.event_names)
            for reading, after in zip(self.grounded, following, strict=False)
        ]

    @cached_property
    def _bans(self) -> list[tuple[int, int | None, int | None]]:
        """Each forbidden event, and the steps after which it begins and ceases to cost.

        In "don't jump, go left, then jump", the ban yields to the step that asks for the same.
        """
        bans, passed = [], 0
        for reading in self.readings:
            passed += bool(reading.events) and not reading.forbids
            for name in reading.events if reading.forbids else ():
                asking = [at for at, step in enumerate(self.grounded) if name in step.events]
                begins = [at for at in asking if at < passed]
                begins += [passed - 1] * (reading.lasts == "after" and passed > 0)
                ends = [at - 1 for at in asking if at >= passed]
                ends += [passed] * (reading.lasts == "until" and passed < len(self.grounded))
                span = max(begins, default=None), min(ends, default=None)
                bans.append((self.event_names.index(name), *span))
        return bans

    @cached_property
    def most(self) -> float:
        """What all the steps can earn, by which the potential is divided."""
        worth = sum(
            part.weight * (ONCE if part.undone_by is None else 1)
            for parts in self._parts
            for part in parts
        )
        return max(worth, ONCE)


def notable_change(moves: bool) -> float:
    """Events that are only counted are rare, and beside a move's worth they would drown."""
    return NOTABLE if moves else LEAK * ONCE


def less_forfeits(
    total: np.ndarray, columns: np.ndarray, names: Sequence[str], history: History
) -> np.ndarray:
    """Take from a [T, B] potential what failing costs."""
    if FAIL not in names:
        return total
    earned = history.recent(total - history.previous(total), RECENCY)
    return total - FORFEIT * history.sum(columns[names.index(FAIL)] * np.maximum(earned, 0))


def _parts_of(reading: Reading, following: Reading | None, names: Sequence[str]) -> list[_Part]:
    only_approaches = all(map(is_approach, reading.events))
    parts = []
    for name, probability in reading.events.items():
        undone_by = opposite(name, names)
        needed: float | None
        either = undone_by in reading.events
        if either and name > str(undone_by):
            continue
        if undone_by is None:
            needed = reading.times
        elif is_approach(name) and not only_approaches:
            needed = None
        elif following is not None and undone_by in following.events:
            needed = MOVES_BEFORE_TURNING
        else:
            needed = MOVES_TO_BEGIN
        undoing_column = None if undone_by is None else names.index(undone_by)
        parts.append(_Part(names.index(name), undoing_column, probability, needed, either))
    return parts


def _moves_too(parts: Sequence[_Part]) -> bool:
    return any(part.undone_by is not None and part.needed is not None for part in parts)


def columns_of(events: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.where(mask, np.moveaxis(events, -1, 0), 0).astype(np.float32, order="C")


def _net(columns: np.ndarray, part: _Part, history: History) -> np.ndarray:
    forward = columns[part.column]
    net = forward if part.undone_by is None else forward - columns[part.undone_by]
    if not part.either:
        return net
    distance = np.abs(history.sum(net))
    return distance - history.previous(distance)

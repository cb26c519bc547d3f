"""A route: the cells along a path of actions, and the states from which training can start."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rlsys import migrations
from rlsys.core.errors import InputError
from rlsys.core.trees import tree_from_bytes, tree_to_bytes
from rlsys.envs.cells import Cell
from rlsys.exploring.grid import Grid
from rlsys.exploring.walker import Walker
from rlsys.sampling.snapshots import saved_state, snapshot

VERSION = 2
#: A cell's identity, and how many rewards came before it, if they are rare.
Key = tuple[int, ...]
# A cell in mid-air is taken for a waypoint only this far behind or ahead of the last one. Further
# off it is more likely a fall past the route than a way onto it.
_BEHIND, _AHEAD = 2, 6
# Episodes start at the first of the steps that the path spends in a cell, or one of the last few.
_MOMENTS = 2
# Rewards tell the parts of a route apart if they come at most once in `_RARE` steps. A reward is
# taken for the route's next one within `_NEAR` waypoints of it.
_RARE, _NEAR = 10, 16


class Visit(NamedTuple):
    """The end of one step of a path, or its start."""

    steps: int
    cell: Cell
    rewards: int
    events: np.ndarray | None
    ended: bool = False

    @property
    def key(self) -> Key:
        return (*self.cell[:4], self.rewards)


def retrace(walker: Walker, actions: np.ndarray) -> Iterator[Visit]:
    """Play a path. When a visit is yielded, the environment is there."""
    rewards, ended = 0, False
    yield Visit(0, walker.begin(), 0, None)
    for steps, action in enumerate(actions, 1):
        if ended:
            raise other_way()
        reward, ended, _, cell, _ = walker.step(action)
        rewards += reward > 0
        yield Visit(steps, cell, rewards, walker.events, ended)


def other_way() -> InputError:
    return InputError(
        "A route of the archive goes another way in this environment. Explore again with the "
        "job's own [env], and make its episodes depend on reset(seed) alone."
    )


def without_loops(visits: Sequence[Visit]) -> list[Visit]:
    """Keep the first visit to each cell, and drop what led only back to firm ground."""
    kept: list[Visit] = []
    firm: dict[Key, int] = {}
    for visit in visits:
        at = firm.get(visit.key) if visit.cell.steady and visit is not visits[-1] else None
        if at is not None and at < len(kept) and kept[at].key == visit.key:
            del kept[at + 1 :]
        elif not kept or kept[-1].key != visit.key:
            kept.append(visit)
        elif visit.cell.steady and not kept[-1].cell.steady:
            kept[-1] = visit._replace(cell=visit.cell._replace(deed=kept[-1].cell.deed))
        if visit.cell.steady:
            firm[visit.key] = len(kept) - 1
    return kept


def _start(walker: Walker, actions: np.ndarray, before: Any, cell: Cell) -> Any:
    """Args: `before` is what was saved one step earlier, if anything. Only a step is observed."""
    if not walker.env.restorable:
        return len(actions)
    if before is None:
        reached = walker.replay(actions)
    else:
        walker.restore(before)
        reached = walker.step(actions[-1]).cell
    if reached and reached[:4] == cell[:4] and reached.steady:
        return snapshot(walker.env, 0, walker.observation)
    return None  # With other random numbers, the step went another way.


@dataclass(frozen=True)
class Route:
    seed: int
    bins: int | None
    actions: np.ndarray
    #: [waypoints, 5], their keys.
    keys: np.ndarray
    steady: np.ndarray
    #: By waypoint, the moments at which training can start: each is a `snapshot`, or else the
    #: number of the route's actions to replay.
    starts: dict[int, list[Any]]
    #: The deed with which an evaluation ends in success, where the task has none of its own.
    until: str | None
    #: Whether the task itself ends with the route.
    ends_task: bool
    #: That of its default cells, unless they have fixed `bins`.
    grid: Grid | None = None
    #: Whether `until` is one of the job's events, which no cell need show.
    until_event: bool = False

    @classmethod
    def of(cls, explored: Walker, own: Walker, actions: np.ndarray, until: str | None) -> "Route":
        """Args: `own` is the training's environment, whose noise and observations may differ."""
        both = explored.env.restorable and own.env.restorable
        visits, saves = [], []
        for visit in retrace(explored if both else own, actions):
            visits.append(visit)
            saves.append(saved_state(explored.env, 0) if both else None)
        if not both and [v.key for v in retrace(explored, actions)] != [v.key for v in visits]:
            raise other_way()
        if visits[-1].rewards * _RARE > len(visits):
            visits = [visit._replace(rewards=0) for visit in visits]
        waypoints = without_loops(visits)
        if len(waypoints) < 2:
            raise InputError(
                "The route never leaves its first cell, so there is nothing to follow. Train "
                "without one, or give the environment a cell() that tells more places apart."
            )
        if own.begin()[:4] != visits[0].cell[:4]:
            raise other_way()
        starts: dict[int, list[Any]] = {}
        for at, (first, following) in enumerate(pairwise(waypoints)):
            # The path may have waited there. Its last moment is then the one that leads on.
            stay = [v for v in visits[first.steps : following.steps] if v.key == first.key]
            times = [v.steps for v in stay if v.cell.steady and v.steps]
            for steps in dict.fromkeys(times[:1] + times[-_MOMENTS:]):
                if start := _start(own, actions[:steps], saves[steps - 1], first.cell):
                    starts.setdefault(at, []).append(start)
        keys = np.array([visit.key for visit in waypoints])
        steady = np.array([visit.cell.steady for visit in waypoints])
        ending = until, visits[-1].ended, explored.grid, until in own.env.event_deeds
        return cls(explored.seed, explored.bins, actions, keys, steady, starts, *ending)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Route":
        tree = migrations.route(tree_from_bytes(data, "route", VERSION))
        tree["grid"] = tree["grid"] and Grid(*tree["grid"])
        return cls(**tree)

    def to_bytes(self) -> bytes:
        tree = {each.name: getattr(self, each.name) for each in fields(self)}
        return tree_to_bytes(tree | {"grid": self.grid and tuple(self.grid)}, VERSION)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def counts_rewards(self) -> bool:
        return bool(self.keys[-1, -1])

    def is_near_end(self, last: int) -> bool:
        return len(self) - 1 - last <= _AHEAD

    def expects(self, rewards: int, last: int) -> bool:
        """Whether the route's nth reward is near a waypoint. After any other, it cannot go on."""
        due = int(self.keys[:, -1].searchsorted(rewards))
        return due < len(self) and abs(due - last) <= _NEAR

    def rejoined(self, cell: Cell, rewards: int) -> int | None:
        """Return the waypoint that a cell is, or else the first in its area at its stage."""
        alike = np.flatnonzero((self.keys[:-1, 2:] == (*cell[2:4], rewards)).all(axis=1))
        return min(self.locate(cell, rewards, int(alike[0])), len(self) - 2) if len(alike) else None

    def locate(self, cell: Cell, rewards: int, last: int) -> int:
        """Return the waypoint that a cell is, or `last` if it is off the route."""
        key, end = (*cell[:4], rewards), len(self) - 1
        if key[2:] == self._ending and self.is_near_end(last):
            return end
        for at in self._places.get(key, ()):
            if (cell.steady and self.steady[at]) or -_BEHIND <= at - last <= _AHEAD:
                return at
        return last

    @cached_property
    def _places(self) -> dict[Key, list[int]]:
        places: dict[Key, list[int]] = {}
        for at, key in enumerate(self.keys.tolist()):
            places.setdefault(tuple(key), []).insert(0, at)
        return places

    @cached_property
    def _ending(self) -> Key | None:
        """What the last step changed, if it did more than move. That counts in any nearby cell."""
        before, last = self.keys[-2:, 2:].tolist()
        return tuple(last) if last != before else None

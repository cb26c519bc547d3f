"""An archive as a world model: its goals are the deeds seen, and its plans the routes to them."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from rlsys.envs.event_names import is_deed, opposite
from rlsys.exploring.route import Visit, without_loops
from rlsys.planning.domain import Domain, Example, Plan, World
from rlsys.planning.wording import plain

# A direction is a step of a plan once it has led through this many waypoints.
_LEAST_WAY = 2
# What happened more than this many steps before a waypoint did not lead there.
_LATELY = 2


class WordedRoute(NamedTuple):
    """A route in English."""

    #: The deed that the archive keeps it for, which is its last step.
    deed: str
    steps: Plan
    #: After how many of the route's actions each step is done.
    times: tuple[int, ...]


def worded_route(deed: str, visits: Sequence[Visit], event_names: Sequence[str]) -> WordedRoute:
    """Word a route: each stretch in one direction, what else happens on it, and each deed."""
    told = list(filter(is_deed, event_names))
    directions = {name for name in told if opposite(name, event_names)}
    said: list[tuple[str, int]] = []
    for heading, stretch in groupby(_headings(visits, event_names, directions), lambda s: s[0]):
        moves = list(stretch)
        if heading and len(moves) >= _LEAST_WAY and heading not in (name for name, _ in said[-1:]):
            said.append((heading, moves[0][1].steps))
        for _, visit, events in moves:
            begun = [visit.cell.deed] if visit.cell.deed else sorted({*told} & events - directions)
            recent = {name for name, _ in said[-2:]}
            said += [(n, visit.steps) for n in begun if n == visit.cell.deed or n not in recent]
    if [name for name, _ in said[-1:]] != [deed]:
        said.append((deed, visits[-1].steps))
    return WordedRoute(plain(deed), tuple(plain(n) for n, _ in said), tuple(t for _, t in said))


def _stops(visits: Sequence[Visit]) -> list[Visit]:
    """Return the waypoints after the start, and the deeds done without leaving one's cell."""
    waypoints = without_loops(visits)
    cells = {visit.key for visit in waypoints}
    deeds = [now for was, now in pairwise(visits) if now.cell.deed and was.key == now.key in cells]
    stops = {visit.steps: visit for visit in (*waypoints[1:], *deeds)}
    return [stops[steps] for steps in sorted(stops)]


def _headings(
    visits: Sequence[Visit], names: Sequence[str], directions: set[str]
) -> Iterator[tuple[str, Visit, set[str]]]:
    """Yield each stop with the way that led there, and the events of its last few steps."""
    heading, last = "", 0
    happened = [
        {names[at] for at in np.flatnonzero(0 if visit.events is None else visit.events).tolist()}
        for visit in visits
    ]
    for visit in _stops(visits):
        heading = min(happened[visit.steps] & directions, default=heading)
        lately = happened[max(last, visit.steps - _LATELY) + 1 : visit.steps + 1]
        yield heading, visit, set().union(*lately[-1:], *(e for e in lately if e & directions))
        # The events just after a deed mostly tell it again.
        last = visit.steps + _LATELY * bool(visit.cell.deed)


class ArchiveWorld(World):
    """A state is the steps done so far. A step is possible if some route goes on with it."""

    def __init__(
        self,
        routes: Sequence[WordedRoute],
        deeds: Sequence[str],
        events: Sequence[str],
        examples: Sequence[Example] = (),
    ) -> None:
        self.examples = examples
        self._events = list(filter(is_deed, events))
        self._routes = sorted(routes, key=lambda each: each.times[-1])
        said = (step for each in routes for step in each.steps)
        own = (step for step in said if step not in map(plain, self._events))
        self._deeds = dict.fromkeys([*map(plain, deeds), *own])

    def after(self, state: Plan, step: str) -> Plan | None:
        return (*state, step) if any(self._through((*state, step))) else None

    def remedies(self, state: Plan, step: str) -> Sequence[str]:
        rests = (each.steps[len(state) :] for each in self._through(state))
        return [rest[0] for rest in rests if step in rest]

    def routes(self, state: Plan, banned: frozenset[str]) -> Sequence[Example]:
        """A deed out of reach is named too, with no steps, or it would be taken for another."""
        found: dict[Example, int] = {}
        for each in self._through(state):
            for end in range(len(state), len(each.steps)):
                if each.steps[end] in banned:
                    break
                if each.steps[end] in self._deeds:
                    way = each.steps[len(state) : end + 1]
                    found.setdefault(Example(way[-1], way), each.times[end])
        ways = sorted(found, key=found.__getitem__)
        reached = {name for name, _ in ways}
        return [*ways, *(Example(deed, ()) for deed in self._deeds if deed not in reached)]

    def route_of(self, plan: Plan) -> WordedRoute:
        """Return the quickest that begins with a plan."""
        return min(self._through(plan), key=lambda each: each.times[len(plan) - 1])

    def domain(self) -> Domain:
        return Domain(
            [*self._deeds, *(e for e in self._events if plain(e) not in self._deeds)], world=self
        )

    def _through(self, steps: Plan) -> Iterator[WordedRoute]:
        return (each for each in self._routes if each.steps[: len(steps)] == steps)

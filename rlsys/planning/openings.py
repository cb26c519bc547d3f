"""How the examples lead up to their first real step, so that a bare plan can do the same."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from rlsys.planning.domain import Domain, Plan
from rlsys.planning.library import Library

_ANY = "\0"


class Openings:
    """An opening is a plan's first incidental steps, such as "walk to office, walk to book"."""

    def __init__(self, domain: Domain, library: Library) -> None:
        self._domain, self._world = domain, domain.world
        self._by_task: dict[str, Counter[Plan]] = {}
        self._by_thing: dict[str, Counter[Plan]] = {}
        self._overall: Counter[Plan] = Counter()
        for task in library.tasks:
            plans = library.plans(task)
            for plan in plans:
                opening = tuple(takewhile(self._world.is_incidental, plan))
                for first in domain.things_in(plan[len(opening) :])[:1]:
                    vote = {domain.exchange(opening, {first: _ANY}): 1 / len(plans)}
                    self._by_task.setdefault(task, Counter()).update(vote)
                    self._overall.update(vote)
                    for thing in domain.things_in(plan):
                        self._by_thing.setdefault(thing, Counter()).update(vote)

    def open(self, steps: Plan, neighbours: Sequence[str]) -> Plan:
        """Lead up to `steps` as the plans that use their things do, or else those of like tasks."""
        things = self._domain.things_in(steps)
        if not things or self._world.is_incidental(steps[0]):
            return steps
        votes: Counter[Plan] = Counter()
        for thing in things:
            counts = self._by_thing.get(thing, Counter())
            votes.update({opening: count / counts.total() for opening, count in counts.items()})
        for task in neighbours:
            votes.update({key: count / 10 for key, count in self._by_task.get(task, {}).items()})
        # The first step, which is usually the room, is voted on. What follows is the commonest.
        firsts: Counter[Plan] = Counter()
        for opening, count in votes.items():
            firsts[opening[:1]] += count
        first = firsts.most_common(1)[0][0] if firsts else ()
        fitting = [
            opening
            for opening, _ in self._overall.most_common()
            if opening[:1] == first and all(_ANY in step for step in opening[1:])
        ]
        return self._domain.exchange(fitting[0] if fitting else (), {_ANY: things[0]}) + steps

"""How the examples come to a thing, for a world model that does not know where things are."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rlsys.planning.domain import Example, Plan
from rlsys.planning.wording import exchange, is_approach, is_move, plain, split, things_in

_ANY = "*"
# The habit for all things counts as this many tasks beside the habit for one.
_OVERALL = 1.0
# The vote of a like task for its room, where each thing has one vote.
_LIKE_TASK = 0.3


class Habits:
    """Such as: walk to the thing's room, then walk to the first thing, and find each other one."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._rooms: dict[str, Counter[str]] = defaultdict(Counter)
        self._leads: dict[tuple[str, bool], Counter[Plan]] = defaultdict(Counter)
        plans = Counter(task for task, _ in examples)
        for task, steps in examples:
            deeds = things_in(step for step in steps if not is_approach(step))
            for thing in deeds:
                used = next(
                    n for n, s in enumerate(steps) if thing in split(s)[1] and not is_approach(s)
                )
                lead = [exchange(s, {thing: _ANY}) for s in steps[:used] if split(s)[1] == (thing,)]
                for key in (thing, _ANY):
                    self._leads[key, thing == deeds[0]].update(
                        {tuple(dict.fromkeys(lead)): 1 / plans[task]}
                    )
                    if is_move(steps[0]) and split(steps[0])[1][0] not in deeds:
                        self._rooms[key].update({steps[0]: 1 / plans[task]})

    def lead_up(self, task: str, plan: Plan, done: Plan, like: Sequence[Plan]) -> Plan:
        """Return a plan's deeds, each with the steps that the examples take before it.

        Args:
            like: The plans of like tasks, which have a say in the room.
        """
        deeds = [step for step in plan if not is_approach(step)]
        rooms: Counter[str] = Counter()
        for thing in things_in(deeds):
            rooms.update(self._shares(self._rooms[thing], self._rooms[_ANY]))
        for first, *_ in like:
            rooms.update({first: _LIKE_TASK * (first in self._rooms[_ANY])})
        named = [room for room in self._rooms[_ANY] if split(room)[1][0] in plain(task)]
        rooms = Counter(named[:1]) or rooms
        steps = [room for room, _ in (+rooms).most_common(1) if not done]
        met = set(things_in(done))
        for step in deeds or plan:
            for thing in (thing for thing in split(step)[1] if deeds and thing not in met):
                leads = self._shares(self._leads[thing, not met], self._leads[_ANY, not met])
                steps += [
                    exchange(s, {_ANY: thing})
                    for s in max(leads, key=leads.__getitem__, default=())
                ]
                met.add(thing)
            steps.append(step)
        return tuple(steps)

    @staticmethod
    def _shares(own: Counter, overall: Counter) -> dict:
        total = own.total() + _OVERALL
        return {
            key: (own[key] + _OVERALL * n / overall.total()) / total for key, n in overall.items()
        }

"""What a task requires, in a domain's own terms."""

from typing import Any, NamedTuple

from rlsys.planning.domain import Domain, Plan
from rlsys.planning.wording import is_approach, plain, split, things_in

USE, _DONT = "use ", "don't "


class NoPlan(Exception):
    """There is no plan. The message is the reason."""

    @classmethod
    def for_nothing_to_do(cls, done: Plan) -> "NoPlan":
        if done:
            return cls("The steps done so far already complete the task.")
        return cls("What it asks for is so already.")


class Goal(NamedTuple):
    #: To be taken in this order, with whatever they need in between.
    steps: Plan = ()
    #: Each is a step, a verb for all its steps, or "use {thing}" for all that involve a thing.
    forbidden: Plan = ()
    #: Whether the task itself gives the order.
    is_ordered: bool = True

    @classmethod
    def of(cls, phrases: Plan) -> "Goal":
        """Undo `phrases`."""
        banned = (plain(each.removeprefix(_DONT)) for each in phrases if each.startswith(_DONT))
        return cls(tuple(plain(each) for each in phrases if not each.startswith(_DONT)), (*banned,))

    def phrases(self, domain: Domain) -> Plan:
        steps, forbidden = ([domain.spelling.get(s, s) for s in part] for part in self[:2])
        return (*steps, *(_DONT + step for step in forbidden))

    def forbids(self, domain: Domain, state: Any, step: str) -> bool:
        if not self.forbidden or step in self.forbidden or step.split()[0] in self.forbidden:
            return bool(self.forbidden)
        return any(USE + thing in self.forbidden for thing in domain.world.involves(state, step))

    def remaining(self, done: Plan) -> "Goal":
        left = self.steps
        for step in done:
            left = left[1:] if left[:1] == (step,) else left
        return self._replace(steps=left)


def goal_of(domain: Domain, task: str, plan: Plan) -> Goal:
    """Return the point of an example: its steps but those that lead up to others, or tidy up."""
    world = domain.world
    plan = tuple(step for step in plan if step in domain.spelling and world.can_happen(step))

    def tidies(at: int) -> bool:
        return any(world.undoes(plan[at], earlier) for earlier in plan[:at])

    def leads_up(at: int) -> bool:
        step, later = plan[at], [plan[n] for n in range(at + 1, len(plan)) if not tidies(n)]
        things = split(step)[1]
        # What goes into a machine is part of the point, and so is a thing that the task names.
        if things and things[0] not in things_in(later) and (len(things) == 2 or things[0] in task):
            return False
        if any(world.is_moot(world.start, s) and split(s)[1][:1] == things for s in later):
            return False
        state, without = world.start, world.start
        for n, other in enumerate(plan):
            if (after := world.after(state, other)) is None:
                continue
            rest = without if n == at else world.after(without, other)
            if rest is None and other in later:
                return True
            state, without = after, without if rest is None else rest
        return False

    point = [
        step
        for at, step in enumerate(plan)
        if not (is_approach(step) or tidies(at) or leads_up(at))
    ]
    return Goal(tuple(dict.fromkeys(point)) or plan[-1:])

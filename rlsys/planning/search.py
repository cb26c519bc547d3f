"""Search a world model for a shortest plan that meets a goal."""

import contextlib
import heapq
import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

from rlsys.planning.domain import Domain, Plan
from rlsys.planning.goal import Goal, NoPlan
from rlsys.planning.wording import split, things_in

MOST_STATES = 10_000


def shortest_plan(domain: Domain, state: Any, goal: Goal) -> Plan:
    """Search by A*, over the world's state and the goal's steps that are left.

    A goal's step whose effect holds when its turn comes counts as taken. A goal that is too much
    for one search is met in halves, and then the plan may not be the shortest. Nor is it in a world
    that does not know where things are, which has no shortest plan to speak of.
    """
    whole = domain.world.knows_places or len(goal.steps) < 2
    if whole and (plan := _a_star(domain, state, goal)) is not None:
        return plan
    if not (half := len(goal.steps) // 2):
        raise NoPlan(f"Search found no way to {goal.steps[0]!r} in {MOST_STATES:,} states.")
    first = shortest_plan(domain, state, goal._replace(steps=goal.steps[:half]))
    rest = goal._replace(steps=goal.steps[half:])
    return first + shortest_plan(domain, domain.run(first, state), rest)


def _a_star(domain: Domain, state: Any, goal: Goal) -> Plan | None:
    world, furthest = domain.world, _pending(domain, state, goal.steps)
    queue: list[tuple[int, int, int, Any, Plan, Plan]] = [(0, 0, 0, state, furthest, ())]
    lengths, turns = {(world.key(state), len(furthest)): 0}, itertools.count(1)
    while queue and len(lengths) <= MOST_STATES:
        *_, state, left, plan = heapq.heappop(queue)
        if not left:
            return plan
        furthest = min(furthest, left, key=len)
        for step in _worth_trying(domain, state, left):
            if goal.forbids(domain, state, step) or (after := world.after(state, step)) is None:
                continue
            rest = _pending(domain, after, left[1:]) if step == left[0] else left
            key, length = (world.key(after), len(rest)), len(plan) + 1
            if length < lengths.get(key, length + 1):
                lengths[key] = length
                least = length + sum(not world.is_moot(after, later) for later in set(rest))
                heapq.heappush(queue, (least, len(rest), next(turns), after, rest, (*plan, step)))
    if queue:
        return None
    without = f" without {', '.join(map(repr, goal.forbidden))}" if goal.forbidden else ""
    raise NoPlan(f"There is no way to {furthest[0]!r} here{without}.")


def lasting_order(domain: Domain, goal: Goal) -> Goal:
    """Where a task gives no order, put a step before one that it would undo.

    So "sit down and turn on the radio" does not end standing.
    """
    world, steps = domain.world, goal.steps
    if goal.is_ordered or domain.has_routes:
        return goal
    for _ in steps:
        try:
            plan = shortest_plan(domain, world.start, goal._replace(steps=steps))
        except NoPlan:
            break
        goal, taken = goal._replace(steps=steps), 0
        for step in plan:
            undone = [at for at in range(taken) if world.undoes(step, steps[at])]
            if step == steps[taken]:
                taken += 1
            elif undone and set(split(step)[1]).isdisjoint(things_in(steps[taken:])):
                at = undone[0]
                steps = (*steps[:at], steps[taken], *steps[at:taken], *steps[taken + 1 :])
                break
        else:
            break
    return goal


def follow_routes(domain: Domain, state: Any, goal: Goal) -> Plan:
    """Return the way to each of a goal's names in turn, in a world that finds its own routes."""
    banned = frozenset(step for step in domain.actions if goal.forbids(domain, state, step))

    def plans(state: Any, names: Plan) -> Iterator[Plan]:
        if not names:
            yield ()
            return
        for name, steps in domain.world.routes(state, banned):
            if name == names[0] and steps:
                yield from (steps + rest for rest in plans(domain.run(steps, state), names[1:]))

    if plan := next(plans(state, goal.steps), None):
        return plan
    offered = dict.fromkeys(name for name, steps in domain.world.routes(state, banned) if steps)
    lacking = [name for name in goal.steps if name not in offered]
    what = repr(lacking[0]) if lacking else f"{', then '.join(goal.steps)!r}, in that order"
    raise NoPlan(
        f"It means {what}, which exploring has not reached from here. It has reached: "
        f"{'; '.join(offered) or 'nothing'}."
    )


def meets(domain: Domain, state: Any, plan: Plan, goal: Goal) -> bool:
    """Whether each step is admissible, possible and allowed, and the goal's are all taken."""
    left = _pending(domain, state, goal.steps)
    for step in plan:
        if step not in domain.spelling or goal.forbids(domain, state, step):
            return False
        if (state := domain.world.after(state, step)) is None:
            return False
        left = _pending(domain, state, left[1:]) if left[:1] == (step,) else left
    return not left


def state_after(domain: Domain, done: Plan) -> Any:
    """Return the state after a history. Its steps did happen, so what they need is assumed."""
    state = domain.world.start
    for step in done:
        with contextlib.suppress(NoPlan):
            possible = domain.world.after(state, step) is not None
            steps = (step,) if possible else shortest_plan(domain, state, Goal((step,)))
            state = domain.run(steps, state)
    return state


def _pending(domain: Domain, state: Any, steps: Plan) -> Plan:
    while steps and domain.world.is_moot(state, steps[0]):
        steps = steps[1:]
    return steps


def _worth_trying(domain: Domain, state: Any, left: Plan) -> list[str]:
    """Return the next step of the goal, what any of its steps lack, what those lack, and so on."""
    helpers: dict[str, None] = {left[0]: None}
    wanted = deque(left)
    while wanted:
        remedies = domain.world.remedies(state, wanted.popleft())
        if remedies is None:
            return [left[0], *domain.actions]
        new = [step for step in remedies if step in domain.spelling and step not in helpers]
        helpers |= dict.fromkeys(new)
        wanted += new
    return list(helpers)

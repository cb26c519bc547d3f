"""Improve a plan by dropping parts, and by borrowing parts of other plans."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rlsys.planning.domain import Domain, Plan, World

_MOST_EDITS = 8
_BLOCKS_TRIED = 16
_EDITS_TRIED = 40


def refine(
    plan: Plan,
    others: Sequence[Plan],
    domain: Domain,
    value: Callable[[Plan], float],
    mend: Callable[[Plan], Plan],
) -> Plan:
    """Edit a plan, best edit first, for as long as a mended edit raises its value."""
    popularity: Counter[Plan] = Counter()
    for other in others:
        popularity.update(dict.fromkeys(_blocks(other, domain.world), max(value(other), 0) ** 2))
    offered = [block for block, _ in popularity.most_common(_BLOCKS_TRIED)]
    for _ in range(_MOST_EDITS):
        current = value(plan) + 1e-9
        edits = dict.fromkeys([*_cuts(plan, domain), *_grafts(plan, offered, others, domain.world)])
        promising = sorted((e for e in edits if value(e) > current), key=value, reverse=True)
        best = max(map(mend, promising[:_EDITS_TRIED]), key=value, default=plan)
        if value(best) <= current:
            break
        plan = best
    return plan


def _blocks(plan: Plan, world: World) -> list[Plan]:
    """Cut a plan after each essential step, so that a step stays with those that lead up to it.

    The first step, when incidental, is a block alone: it says where the whole plan happens.
    """
    found: list[Plan] = [()]
    for index, step in enumerate(plan):
        found[-1] += (step,)
        if index == 0 or not world.is_incidental(step):
            found.append(())
    return [block for block in found if block]


def _cuts(plan: Plan, domain: Domain) -> Iterator[Plan]:
    """Yield the plan without one step, or without all the steps that concern one thing."""
    for index in range(len(plan)):
        yield plan[:index] + plan[index + 1 :]
    for thing in domain.things_in(plan):
        yield tuple(step for step in plan if thing not in domain.world.split(step)[1])


def _grafts(
    plan: Plan, offered: list[Plan], others: Sequence[Plan], world: World
) -> Iterator[Plan]:
    """Yield the plan with one block dropped, replaced or added."""
    parts = _blocks(plan, world)
    placed = world.is_incidental(plan[0])
    for other in others:
        if world.is_incidental(other[0]) and other[0] not in plan:
            yield other[:1] + plan[placed:]
    # Of equally good places for a block, the last comes first: it can spoil no later step.
    for index in reversed(range(placed, len(parts) + 1)):
        before, after = sum(parts[:index], ()), sum(parts[index + 1 :], ())
        here = parts[index] if index < len(parts) else ()
        yield before + after
        for block in offered:
            if block[-1:] == here[-1:]:
                yield before + block + after
            elif block[-1] not in plan and not world.is_incidental(block[-1]):
                yield before + block + here + after

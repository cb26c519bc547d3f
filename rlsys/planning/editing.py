"""Improve a plan by borrowing parts of other plans."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rlsys.planning.domain import Plan, World

_MOST_EDITS = 6
_BLOCKS_TRIED = 16


def refine(
    plan: Plan,
    others: Sequence[Plan],
    world: World,
    value: Callable[[Plan], float],
    acceptable: Callable[[Plan], bool],
) -> Plan:
    """Edit a plan, best edit first, for as long as an acceptable edit raises its value."""
    popularity: Counter[Plan] = Counter()
    for other in others:
        popularity.update(dict.fromkeys(_blocks(other, world), value(other) ** 2))
    offered = [block for block, _ in popularity.most_common(_BLOCKS_TRIED)]
    for _ in range(_MOST_EDITS):
        current = value(plan)
        scores = {edit: value(edit) for edit in _edits(plan, offered, others, world) if edit}
        better = sorted((e for e in scores if scores[e] > current + 1e-9), key=lambda e: -scores[e])
        if (edited := next(filter(acceptable, better), None)) is None:
            break
        plan = edited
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


def _edits(plan: Plan, offered: list[Plan], others: Sequence[Plan], world: World) -> Iterator[Plan]:
    """Yield the plan with one block dropped, replaced or added, or one lead-in step dropped."""
    parts = _blocks(plan, world)
    placed = world.is_incidental(plan[0])
    for other in others:
        if world.is_incidental(other[0]) and other[0] not in plan:
            yield other[:1] + plan[placed:]
    for index, step in enumerate(plan):
        if world.is_incidental(step):
            yield plan[:index] + plan[index + 1 :]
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

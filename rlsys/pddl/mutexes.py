"""Which pairs of literals can hold together: h² (Haslum and Geffner, 2000)."""

from collections.abc import Sequence

from rlsys.pddl.task import Operator, Task, bits, negation

#: Past this many atoms the analysis takes longer than it saves.
_MOST_ATOMS = 1500

#: For each literal, those that may hold beside it.
Pairs = list[int]


def reachable_pairs(task: Task, start: int) -> Pairs:
    """Return every pair that some reachable state has, and perhaps more."""
    every = (1 << 2 * task.atom_count) - 1
    consistent = [every ^ 1 << (at ^ 1) for at in range(2 * task.atom_count)]
    if task.atom_count > _MOST_ATOMS:
        return consistent
    # A derived atom is taken to have both values in every state.
    free = task.derived * 3
    moves = [
        (
            op.precondition & ~free,
            ~negation(op.effect & ~negation(op.possible_effect)),
            op.possible_effect,
        )
        for op in task.operators
    ]
    return _spread(start | free, moves, consistent)


def compatible(pairs: Pairs, literals: int) -> int:
    """Return the literals that may hold beside all of these."""
    common = -1
    for at in bits(literals):
        common &= pairs[at]
    return common


def may_hold(pairs: Pairs, literals: int) -> bool:
    return not literals & ~compatible(pairs, literals)


def useful_operators(task: Task, start: int, goal: int) -> list[Operator]:
    """Leave out operators that never apply, or after which the goal is out of reach.

    This is h² forward and then backward (Alcázar and Torralba, 2015). It removes dead ends that the
    relaxed plan heuristic cannot see.
    """
    forward = reachable_pairs(task, start)
    operators = [op for op in task.operators if may_hold(forward, op.precondition)]
    if not may_hold(forward, goal):
        return []
    if task.rules or task.atom_count > _MOST_ATOMS or any(op.conditional for op in operators):
        return operators
    every, moves = (1 << 2 * task.atom_count) - 1, []
    for op in operators:
        before, changed = (
            compatible(forward, op.precondition) & every,
            op.effect | negation(op.effect),
        )
        known = before & ~negation(before)
        moves.append((op.effect | known & ~changed, before & ~changed, before & changed))
    backward = _spread(compatible(forward, goal) & every, moves, forward)
    return [op for op, move in zip(operators, moves, strict=True) if may_hold(backward, move[0])]


def _spread(first: int, moves: Sequence[tuple[int, int, int]], bound: Pairs) -> Pairs:
    """Each move has the literals that it needs, those that may outlast it, and those it makes."""
    pairs = [first & most if first >> at & 1 else 0 for at, most in enumerate(bound)]
    listed = [
        (needs, [*bits(needs)], keeps, makes, [*bits(makes)]) for needs, keeps, makes in moves
    ]
    reached, is_growing = first, True
    while is_growing:
        is_growing = False
        for needs, needed, keeps, makes, made in listed:
            beside = reached
            for at in needed:
                beside &= pairs[at]
            if needs & ~beside:
                continue
            beside, reached = beside & keeps | makes, reached | makes
            for at in made:
                if new := beside & bound[at] & ~pairs[at]:
                    pairs[at], is_growing = pairs[at] | new, True
                    for other in bits(new):
                        pairs[other] |= 1 << at
    return pairs

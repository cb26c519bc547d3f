"""Find a cheapest plan where that takes little work, and otherwise a good one.

Limits count work and not time, so the answer is the same on every machine.
"""

import heapq
import itertools
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rlsys.pddl.mutexes import useful_operators
from rlsys.pddl.relaxation import Relaxation
from rlsys.pddl.task import Operator, Task, bits, negation, positive

#: About half a second, and about forty seconds.
OPTIMAL_WORK, MOST_WORK = 5_000_000, 400_000_000
_SUCCESSOR_WORK, _BOOST = 15, 300

_Parents = dict[int, tuple[int, Operator] | None]


class Solution(NamedTuple):
    #: None if no plan was found.
    plan: tuple[Operator, ...] | None
    #: Whether no plan is cheaper, or else that there is none at all.
    is_proven: bool


def solve(task: Task, start: int, goal: int, keep: int = 0, work: int = MOST_WORK) -> Solution:
    """The plan's operators may lack effects that do not matter to the goal.

    Args:
        keep: The literals that must hold after every step.
        work: How much work the search for a good plan may take.
    """
    operators = [op for op in task.operators if not op.effect & negation(keep)]
    task = _relevant(replace(task, operators=tuple(operators)), goal, keep)
    if Relaxation(task, goal).plan(start) is None:
        return Solution(None, True)
    if (solution := _uniform_cost(task, start, goal, keep)).is_proven:
        return solution
    task = replace(task, operators=tuple(useful_operators(task, start, goal)))
    solution = _greedy(task, start, goal, keep, work)
    if solution.plan is None:
        return solution
    return Solution(_without_detours(task, start, goal, keep, solution.plan), False)


def states_along(task: Task, start: int, plan: Sequence[Operator]) -> list[int] | None:
    """Return the first state and that after each step, or None if a step is not possible."""
    states = [start]
    for operator in plan:
        if operator.precondition & ~states[-1]:
            return None
        states.append(task.after(states[-1], operator))
    return states


def _relevant(task: Task, goal: int, keep: int) -> Task:
    """Keep the operators that make something which the goal needs, or which those need."""
    needed, before = goal | keep, -1
    operators: list[Operator] = []
    while needed != before:
        before = needed
        for _, body, head in task.rules:
            needed |= (body if head & needed else 0) | (negation(body) if head << 1 & needed else 0)
        operators = [
            op
            for op in task.operators
            if op.possible_effect & ~op.precondition & needed or op.conditional
        ]
        for op in operators:
            needed |= op.precondition
            for condition, effect in op.conditional:
                if (effect | negation(effect)) & needed:
                    needed |= condition | negation(condition)
    # Atoms that nothing reads would only tell equal states apart.
    read = needed | negation(needed)
    kept = (
        op._replace(
            effect=op.effect & read,
            conditional=tuple((when, then & read) for when, then in op.conditional if then & read),
        )
        for op in operators
        if op.possible_effect & read
    )
    return replace(task, operators=tuple(kept), rules=tuple(r for r in task.rules if r.head & read))


def _path(parents: _Parents, state: int) -> tuple[Operator, ...]:
    plan = []
    while parent := parents[state]:
        state, operator = parent
        plan.append(operator)
    return tuple(plan[::-1])


def _uniform_cost(task: Task, start: int, goal: int, keep: int) -> Solution:
    """Of the cheapest plans, find one of the fewest steps."""
    relaxation, turns = Relaxation(task, goal), itertools.count(1)
    parents: _Parents = {start: None}
    queue, costs = [((0.0, 0), 0, start)], {start: (0.0, 0)}
    while queue and relaxation.work < OPTIMAL_WORK:
        cost, _, state = heapq.heappop(queue)
        if cost > costs[state]:
            continue
        if not goal & ~state:
            return Solution(_path(parents, state), True)
        for at in relaxation.applicable(state):
            relaxation.work += _SUCCESSOR_WORK + len(task.rules)
            operator = task.operators[at]
            child, total = task.after(state, operator), (cost[0] + operator.cost, cost[1] + 1)
            if not keep & ~child and (child not in costs or total < costs[child]):
                costs[child], parents[child] = total, (state, operator)
                heapq.heappush(queue, (total, next(turns), child))
    return Solution(None, not queue)


def _greedy(task: Task, start: int, goal: int, keep: int, work: int) -> Solution:
    """Lazy best-first search that takes turns among queues, as LAMA does (Richter et al., 2010).

    One has the relaxed plan's own operators, by its length. One has all operators by the state's
    novelty (Lipovetzky and Geffner, 2017) and the goals left. One draws at random, among classes of
    equal length and depth (Xie et al., 2014).
    """
    relaxation, turns, rng = Relaxation(task, goal), itertools.count(), random.Random(0)
    parents: _Parents = {start: None}
    preferred: list[tuple] = []
    novel: list[tuple] = []
    classes: dict[tuple[int, int], list[tuple]] = defaultdict(list)
    seen: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
    state, depth, best, boost = start, 0, len(task.operators) + 1, 0
    while goal & ~state:
        if (relaxed := relaxation.plan(state)) is not None:
            length, left = len(relaxed), (goal & ~state).bit_count()
            best, boost = min(best, length), boost + _BOOST * (length < best)
            novelty = _novelty(seen[left, length], positive(state))
            relaxation.work += positive(state).bit_count() * 4
            for at in relaxation.applicable(state):
                relaxation.work += _SUCCESSOR_WORK
                entry = (next(turns), state, at, depth + 1)
                heapq.heappush(novel, (novelty, left, length, at not in relaxed, entry))
                classes[length, depth].append(entry)
                if at in relaxed:
                    heapq.heappush(preferred, (length, novelty, entry))
        while True:
            if not novel or relaxation.work > work:
                return Solution(None, not novel)
            relaxation.work += 2 * _SUCCESSOR_WORK + len(task.rules)
            draw = rng.random()
            if preferred and (draw < 0.4 or (boost and draw < 0.8)):
                boost, entry = max(boost - 1, 0), heapq.heappop(preferred)[-1]
            elif classes and draw > 0.9:
                entries = classes[key := rng.choice([*classes])]
                entry = entries.pop(rng.randrange(len(entries)))
                if not entries:
                    del classes[key]
            else:
                entry = heapq.heappop(novel)[-1]
            _, parent, at, depth = entry
            state = task.after(parent, task.operators[at])
            if state not in parents and not keep & ~state:
                parents[state] = parent, task.operators[at]
                break
    return Solution(_path(parents, state), False)


def _novelty(seen: dict[int, int], atoms: int) -> int:
    """Return 1 if the state has a new atom, 2 if it has a new pair, and otherwise 3."""
    novelty = 3
    for at in bits(atoms):
        beside = seen.get(at, 0)
        if atoms & ~beside:
            novelty, seen[at] = min(novelty, 2 if beside else 1), beside | atoms
    return novelty


def _without_detours(
    task: Task, start: int, goal: int, keep: int, plan: tuple[Operator, ...]
) -> tuple[Operator, ...]:
    """Drop each step that the goal can do without, with those that then become impossible.

    This is action elimination (Nakhost and Müller, 2010).
    """
    at, first = 0, start
    while at < len(plan):
        state, rest = first, []
        for operator in plan[at + 1 :]:
            if not operator.precondition & ~state and not keep & ~(
                new := task.after(state, operator)
            ):
                state = new
                rest.append(operator)
        if goal & ~state:
            at, first = at + 1, task.after(first, plan[at])
        else:
            plan = (*plan[:at], *rest)
    return plan

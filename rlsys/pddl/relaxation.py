"""Relaxed plans, in which nothing is deleted: the FF heuristic (Hoffmann and Nebel, 2001)."""

from collections import defaultdict

from rlsys.pddl.task import Task, bits


class Relaxation:
    """Sets of operators are bits too, so a layer of the planning graph costs a pass over literals.

    The operators come first, then their conditional effects, and then the rules.
    """

    def __init__(self, task: Task, goal: int) -> None:
        operators = task.operators
        units = [(op.precondition, op.effect, at) for at, op in enumerate(operators)]
        units += [
            (op.precondition | condition, effect, at)
            for at, op in enumerate(operators)
            for condition, effect in op.conditional
        ]
        units += [(body, head, -1) for _, body, head in task.rules]
        # A derived atom is taken to become false whenever that is needed.
        units += [(0, task.derived << 1, -1)]
        users, makers = defaultdict[int, int](int), defaultdict[int, int](int)
        self._needs, self._owners = [[*bits(unit[0])] for unit in units], [u[2] for u in units]
        for at, (_, effect, _) in enumerate(units):
            for literal in self._needs[at]:
                users[literal] |= 1 << at
            for literal in bits(effect):
                makers[literal] |= 1 << at
        self._goal = [*bits(goal)]
        self._literals = [(at, users[at], makers[at]) for at in sorted({*users, *self._goal})]
        self._operators, self._width = (1 << len(operators)) - 1, 2 * task.atom_count
        self._weight = 1 + len(units) // 1500
        #: Literals looked at so far. It measures time in a way that is the same on every machine.
        self.work = 0

    def applicable(self, state: int) -> list[int]:
        blocked = 0
        for _, users, _ in self._lacking(state):
            blocked |= users
        return [*bits(self._operators & ~blocked)]

    def plan(self, state: int) -> set[int] | None:
        """Return the operators of a relaxed plan, or None if there is none."""
        lacking, supporters = self._lacking(state), dict[int, int]()
        wanted = [at for at in self._goal if not state >> at & 1]
        left = set(wanted)
        while left:
            self.work += len(lacking) * self._weight
            blocked, rest = 0, []
            for _, users, _ in lacking:
                blocked |= users
            ready = ~blocked
            for entry in lacking:
                if found := entry[2] & ready:
                    supporters[entry[0]] = found
                    left.discard(entry[0])
                else:
                    rest.append(entry)
            if len(rest) == len(lacking):
                return None
            lacking = rest
        chosen, operators = 0, set()
        while wanted:
            found = supporters.pop(wanted.pop(), 0)
            if found and not found & chosen:
                chosen |= (unit := found & -found)
                wanted += self._needs[unit.bit_length() - 1]
                operators.add(self._owners[unit.bit_length() - 1])
        return operators - {-1}

    def _lacking(self, state: int) -> list[tuple[int, int, int]]:
        self.work += len(self._literals) * self._weight
        held = f"{state:0{self._width}b}"[::-1]
        return [entry for entry in self._literals if held[entry[0]] == "0"]

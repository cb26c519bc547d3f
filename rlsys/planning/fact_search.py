"""Plan for a request's subgoals in a PDDL world, and check the plan against them."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from rlsys.core.errors import RunError
from rlsys.pddl.mutexes import may_hold, reachable_pairs
from rlsys.pddl.search import Solution, solve, states_along
from rlsys.pddl.syntax import Fact, Literal
from rlsys.pddl.task import Operator, Rule, Task, negation, positive
from rlsys.planning.domain import Plan
from rlsys.planning.goal import NoPlan
from rlsys.planning.pddl import PddlWorld
from rlsys.planning.reading.requirements import Requirements
from rlsys.planning.reading.vocabulary import Subgoal, Vocabulary


class Found(NamedTuple):
    operators: tuple[Operator, ...]
    #: What holds at the end because the request asks for it.
    facts: tuple[Literal, ...]
    is_cheapest: bool


class _Target(NamedTuple):
    """A subgoal in the task's own terms."""

    subgoal: Subgoal
    masks: list[int]
    stage: int
    #: If false, a later subgoal undoes it.
    lasts: bool = True

    def holds(self, state: int) -> bool:
        return not self.masks or any(not mask & ~state for mask in self.masks)


def _action(operator: Operator) -> Fact:
    return (operator.name, *operator.objects)


class FactSearch:
    def __init__(self, world: PddlWorld, vocabulary: Vocabulary) -> None:
        self._world, self._vocabulary = world, vocabulary
        self._operators = {
            _action(op): op for op in world.task.operators if _action(op) in world.steps
        }
        self._pairs: list[int] = []
        self._no_way = (
            "There is no way" if vocabulary.knows_first_state else "The examples show no way"
        )

    def for_own_goal(self, done: Plan, failed: Plan) -> Found:
        world, start = self._world, self._history(done)[-1][1]
        task = Task(self._allowed(set(), failed), world.task.rules, world.task.atom_count)
        solution = Solution(None, True) if world.goal is None else solve(task, start, world.goal)
        plan = self._required(solution, "the problem's goal", [*failed], done)
        states = states_along(world.task, start, plan)
        if states is None or (world.goal or 0) & ~states[-1]:
            raise RunError("The plan for the problem's goal failed its check.")
        return Found(plan, (*world.literals(world.goal or 0),), solution.is_proven)

    def for_requirements(self, requirements: Requirements, done: Plan, failed: Plan) -> Found:
        world, targets, history = (
            self._world,
            self._targets(requirements.subgoals),
            self._history(done),
        )
        wanted = {
            action
            for subgoal in requirements.subgoals
            for action in self._vocabulary.actions_for(subgoal)
        }
        unsure = {action for action, step in world.steps.items() if step in world.unsure_steps}
        banned = requirements.banned | (unsure - wanted)
        for subgoal in requirements.subgoals:
            achievers = self._vocabulary.actions_for(
                subgoal._replace(actions=()) if subgoal.disjuncts else subgoal
            )
            if subgoal.actions and not self._vocabulary.knows_first_state:
                # That another step has the same effect is only a guess.
                banned |= {*achievers} - wanted
            banned |= {
                a
                for a in achievers
                for m in subgoal.means
                if m.isdisjoint(self._vocabulary.involved(a))
            }
        operators, keep = self._allowed(banned, failed), world.mask(requirements.invariants) or 0
        start, met = history[-1][1], self._progress(targets, history)
        wishes = dict.fromkeys([keep | (world.mask(requirements.soft_invariants) or 0), keep])
        for kept, is_strict in [
            (k, s) for s in (True, False)[: 1 + bool(targets[-1].stage)] for k in wishes
        ]:
            task, first, goal = self._compiled(operators, targets, start, met, is_strict)
            if (
                solution := solve(task, first, goal, kept, world.search_work)
            ).plan is not None or not solution.is_proven:
                break
        asked = " and ".join(
            repr(t.subgoal.phrase) for t in targets if not t.holds(start) or t.subgoal.needs_action
        )
        plan = self._required(
            solution,
            asked + " in that order" * bool(targets[-1].stage),
            [
                *requirements.bans,
                *failed,
                *(f"changing {k}" for k in requirements.invariants if not requirements.bans),
            ],
            done,
        )
        states = states_along(world.task, start, plan) or []
        steps = [*history, *zip(plan, states[1:], strict=False)]
        is_right = states and len(self._progress(targets, steps)) == len(targets)
        is_right = is_right and all(t.holds(states[-1]) for t in targets if t.lasts)
        if (
            not is_right
            or any(keep & ~state for state in states[1:])
            or banned & {*map(_action, plan)}
        ):
            raise RunError(f"The plan for {asked} failed its check.")
        ways = (
            next(
                w
                for w in t.subgoal.disjuncts
                if (m := world.mask(w)) is not None and not m & ~states[-1]
            )
            for t in targets
            if t.lasts and t.masks
        )
        facts = dict.fromkeys(
            [*(literal for way in ways for literal in way), *requirements.invariants]
        )
        return Found(plan, (*facts,), solution.is_proven)

    def _required(
        self, solution: Solution, what: str, without: list[str], done: Plan
    ) -> tuple[Operator, ...]:
        if solution.plan is None and not solution.is_proven:
            raise NoPlan(f"Search reached its limit with no plan for {what}. There may be one.")
        if solution.plan is None:
            rest = f" without {', '.join(map(repr, without))}" if without else ""
            raise NoPlan(f"{self._no_way} to {what} here{rest}.")
        if not (plan := tuple(self._operators[_action(op)] for op in solution.plan if op.name)):
            raise NoPlan.for_nothing_to_do(done)
        return plan

    def _allowed(self, banned: set[Fact], failed: Plan) -> tuple[Operator, ...]:
        banned = banned | {
            _action(op) for step in failed for op in self._world.operators.get(step, ())
        }
        return tuple(op for action, op in self._operators.items() if action not in banned)

    def _history(self, done: Plan) -> list[tuple[Operator | None, int]]:
        """Return each step with the state after it. What a step that happened needs is assumed."""
        world = self._world
        history: list[tuple[Operator | None, int]] = [(None, world.start)]
        for step in done:
            state, named = history[-1][1], world.operators.get(step, [])
            for op in sorted(named, key=lambda op: (op.precondition & ~state).bit_count()):
                if (before := solve(world.task, state, op.precondition).plan) is not None:
                    for each in (*(_whole(world, op) for op in before), op):
                        history.append((each, world.task.after(history[-1][1], each)))
                    break
        return history

    def _targets(self, subgoals: Sequence[Subgoal]) -> list[_Target]:
        """Decide which subgoals must last, and which come after others."""
        targets: list[_Target] = []
        for subgoal in subgoals:
            masks = [
                mask for way in subgoal.disjuncts if (mask := self._world.mask(way)) is not None
            ]
            if subgoal.disjuncts and not masks:
                raise NoPlan(f"{self._no_way} to {subgoal.phrase!r} here.")
            last = targets[-1] if targets else None
            # What a deed does depends on what is so when it is done, so it keeps its turn.
            is_later = last and (
                subgoal.stage > last.subgoal.stage
                or (
                    (subgoal.needs_action or last.subgoal.needs_action)
                    and subgoal.command != last.subgoal.command
                )
            )
            targets.append(_Target(subgoal, masks, (last.stage + bool(is_later)) if last else 0))
        for one, other in combinations(range(len(targets)), 2):
            earlier, later = targets[one], targets[other]
            pairs = [a | b for a in earlier.masks for b in later.masks]
            if not pairs or any(map(self._may_hold, pairs)):
                continue
            if earlier.stage == later.stage or (
                earlier.subgoal.command is None and earlier.subgoal.stage == later.subgoal.stage
            ):
                if not self._is_sequence(earlier.subgoal, later.subgoal):
                    raise NoPlan(
                        f"{earlier.subgoal.phrase!r} and {later.subgoal.phrase!r} cannot both hold."
                    )
                targets[other:] = [t._replace(stage=t.stage + 1) for t in targets[other:]]
            targets[one] = earlier._replace(lasts=False)
        return targets

    def _is_sequence(self, earlier: Subgoal, later: Subgoal) -> bool:
        """Whether one imperative leads up to another, or both take one thing to places in turn."""
        if earlier.command is None or later.command in (None, earlier.command):
            return False
        first, second = (subgoal.disjuncts[0][0].fact for subgoal in (earlier, later))
        is_placing = any(f.is_placing and f.name == first[0] for f in self._vocabulary.frames)
        is_same_thing = first[1:2] == second[1:2] or (is_placing and first[:-1] == second[:-1])
        return is_same_thing or self._vocabulary.leads_to(earlier, later)

    def _may_hold(self, mask: int) -> bool:
        self._pairs = self._pairs or reachable_pairs(self._world.task, self._world.start)
        return may_hold(self._pairs, mask)

    def _progress(
        self, targets: Sequence[_Target], steps: Sequence[tuple[Operator | None, int]]
    ) -> set[int]:
        """Return the targets that some steps have met, each after those of earlier stages."""
        met: set[int] = set()
        for operator, state in steps:
            for at, target in enumerate(targets):
                is_due = all(
                    n in met for n, other in enumerate(targets) if other.stage < target.stage
                )
                is_done = not target.subgoal.needs_action or (
                    operator and _action(operator) in target.subgoal.actions
                )
                if is_due and is_done and target.holds(state):
                    met.add(at)
        return met

    def _compiled(
        self,
        operators: Sequence[Operator],
        targets: Sequence[_Target],
        start: int,
        met: set[int],
        is_strict: bool,
    ) -> tuple[Task, int, int]:
        """Add an atom for each target that says it was met, and one for each choice among facts.

        A target's facts may not come about before its turn. If that leaves no plan, and `is_strict`
        is false, those that can be undone may.
        """
        base, count = self._world.task, len(targets)
        flags = [1 << 2 * (base.atom_count + at) for at in range(count)]
        top = 1 + max((rule.stratum for rule in base.rules), default=0)
        rules, extra, goal, earlier = [*base.rules], list[Operator](), 0, 0
        guards: list[tuple[int, int]] = []
        changed = 0
        for op in operators:
            changed |= op.possible_effect
        for at, target in enumerate(targets):
            holds = (
                target.masks[0]
                if len(target.masks) == 1
                else flags[at] << 2 * count
                if target.masks
                else 0
            )
            rules += [Rule(top, mask, holds) for mask in target.masks if len(target.masks) > 1]
            before = [other for other in targets if other.stage < target.stage]
            due = sum(flags[: len(before)])
            goal |= holds * target.lasts
            if target.subgoal.needs_action:
                goal |= flags[at]
                for op in (op for op in operators if _action(op) in target.subgoal.actions):
                    needs = op.precondition
                    for other in (other for other in before[::-1] if len(other.masks) == 1):
                        needs |= other.masks[0] * self._may_hold(needs | other.masks[0])
                    extra.append(
                        op._replace(precondition=needs | due, effect=op.effect | flags[at])
                    )
            elif target.stage < targets[-1].stage:
                goal |= flags[at]
                extra.append(Operator("", (), holds | due, flags[at], cost=0))
            own = 0
            for mask in target.masks:
                own |= mask
            early = own & ~start & ~earlier & (-1 if is_strict else ~negation(changed))
            guards += [(early, due)] * bool(early and due)
            earlier |= own

        def guarded(op: Operator) -> Operator:
            for early, due in guards:
                if op.effect & early:
                    op = op._replace(precondition=op.precondition | due)
            return op

        task = Task((*map(guarded, (*operators, *extra)),), (*rules,), base.atom_count + 2 * count)
        first = task.state(positive(start) | sum(flags[at] for at in met))
        return task, first, goal


def _whole(world: PddlWorld, operator: Operator) -> Operator:
    return next(op for op in world.task.operators if op[:2] == operator[:2])

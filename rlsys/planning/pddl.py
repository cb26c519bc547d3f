"""A world model from a PDDL domain, and the objects and first state of a PDDL problem."""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from pddl.logic.base import And, Not, Or
from pddl.logic.functions import Increase
from pddl.logic.predicates import EqualTo, Predicate
from pddl.parser.domain import DomainParser
from pddl.parser.problem import ProblemParser

from rlsys.core.errors import InputError
from rlsys.core.files import MIB, read_text
from rlsys.planning.domain import World
from rlsys.planning.wording import are_opposite, plain, split

MAX_GROUND_ACTIONS = 100_000
_SMALL_WORDS = {"the", "a", "an", "to", "in", "into", "on", "onto", "from", "with", "at", "of"}
_SMALL_WORDS |= {"under", "over", "through", "against", "inside", "for", "by"}

Fact = tuple[str, ...]
Facts = frozenset[Fact]


class Operator(NamedTuple):
    """An action with objects for its parameters."""

    name: str
    objects: tuple[str, ...]
    true: Facts
    false: Facts
    adds: Facts
    deletes: Facts


class PddlWorld(World):
    """STRIPS. A step stands for the operators that it names, and takes the first that can be.

    Args:
        actions: The wording of the steps. By default, each operator's name and objects.
    """

    def __init__(self, domain: str | Path, problem: str | Path, actions: Sequence[str] = ()):
        rules, facts = _parse(DomainParser, domain, "domain"), _parse(ProblemParser, problem)
        if facts.domain_name != rules.name:
            raise InputError(
                f"The PDDL problem {problem} is for the domain '{facts.domain_name}', and {domain} "
                f"defines '{rules.name}'. Give a pair that belongs together."
            )
        self.start = frozenset(_fact(f, {}) for f in facts.init if isinstance(f, Predicate))
        operators = list(_ground(rules, facts, self.start))
        self.actions = list(actions) or sorted(
            {plain(" ".join((op.name, *op.objects)).replace("-", " ")) for op in operators}
        )
        if not operators:
            raise InputError(f"No action of {domain} applies to {problem}. Check its objects.")
        self._operators = _match(list(map(plain, self.actions)), operators)
        by_things = defaultdict(list)
        for step in self._operators:
            by_things[split(step)[1]].append(step)
        pairs = (pair for steps in by_things.values() for pair in product(steps, steps))
        self._toggles = {step for step, other in pairs if are_opposite(step, other)}
        self._makers: dict[tuple[Fact, bool], list[str]] = defaultdict(list)
        for step, named in self._operators.items():
            for fact in {fact for op in named for fact in op.adds | op.deletes}:
                for value in {fact in op.adds for op in named if fact in op.adds | op.deletes}:
                    self._makers[fact, value].append(step)

    def after(self, state: Facts, step: str) -> Facts | None:
        for op in self._operators.get(step, ()):
            if op.true <= state and op.false.isdisjoint(state):
                return state - op.deletes | op.adds
        return None

    def remedies(self, state: Facts, step: str) -> Sequence[str]:
        unmet = {
            (fact, fact in op.true)
            for op in self._operators.get(step, ())
            for fact in (op.true - state) | (op.false & state)
        }
        steps = {maker for need in unmet for maker in self._makers.get(need, ())}
        # To free a hand, putting a thing down is better than putting it into something.
        return sorted(steps, key=lambda step: (len(step.split()), step))

    def is_moot(self, state: Facts, step: str) -> bool:
        # An empty hand does not show that a thing was eaten, but a shut door is shut.
        return self.after(state, step) is None and any(
            op.adds <= state
            and (op.deletes - op.adds).isdisjoint(state)
            and (step in self._toggles or any({*op.objects[:1]} & {*fact} for fact in op.adds))
            for op in self._operators.get(step, ())
        )

    def can_happen(self, step: str) -> bool:
        return step in self._operators

    def key(self, state: Facts) -> Facts:
        return state


def _parse(parser: Any, path: str | Path, kind: str = "problem") -> Any:
    text = read_text(path, f"PDDL {kind}", MIB).lower()
    depth = getattr(sys, "tracebacklimit", 1000)
    try:
        return parser()(text)
    except Exception as error:  # The library raises its own errors, lark's and Python's.
        sys.tracebacklimit = depth  # It leaves this at 0, which would hide every later traceback.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"Cannot read {path} as a PDDL {kind}: {cause} Fix it, or check that the domain and "
            "the problem are not swapped."
        ) from None


def _ground(rules: Any, facts: Any, start: Facts) -> Iterator[Operator]:
    """Yield the operators, without those that need a fact that is false for ever."""
    if rules.derived_predicates:
        raise InputError("The PDDL domain has derived predicates. Write it in STRIPS.")
    members = defaultdict(list)
    for thing in sorted({*rules.constants, *facts.objects}, key=str):
        kind = thing.type_tag
        while kind not in (None, "object"):
            members[kind].append(str(thing.name))
            kind = rules.types.get(kind)
        members["object"].append(str(thing.name))
    actions = sorted(rules.actions, key=lambda action: action.name)
    changing = {atom.name for a in actions for atom, _ in _literals(a.effect, a.name)}
    count = 0
    for action in actions:
        kinds = [sorted(variable.type_tags or ["object"]) for variable in action.parameters]
        choices = [[name for kind in either for name in members[kind]] for either in kinds]
        if (count := count + math.prod(map(len, choices))) > MAX_GROUND_ACTIONS:
            raise InputError(
                f"The PDDL problem has over {MAX_GROUND_ACTIONS:,} ground actions, which is the "
                "limit. Give it fewer objects, or narrower types."
            )
        needs, effects = (_literals(f, action.name) for f in (action.precondition, action.effect))
        for objects in product(*choices):
            names = {str(v): name for v, name in zip(action.parameters, objects, strict=True)}
            if all(
                value == (len(set(fact[1:])) == 1 if fact[0] == "=" else fact in start)
                for fact, value in ((_fact(atom, names), value) for atom, value in needs)
                if fact[0] not in changing
            ):
                parts = (
                    frozenset(_fact(a, names) for a, v in part if v == value and _is_atom(a))
                    for part in (needs, effects)
                    for value in (True, False)
                )
                yield Operator(str(action.name), objects, *parts)


def _is_atom(formula: Any) -> bool:
    return isinstance(formula, Predicate)


def _literals(formula: Any, action: str) -> list[tuple[Any, bool]]:
    # The library reads "()" as an empty "or". Costs are passed over: each step counts one.
    if formula in (None, Or()) or (isinstance(formula, Increase) and "total-cost" in str(formula)):
        return []
    if isinstance(formula, And):
        return [literal for part in formula.operands for literal in _literals(part, action)]
    atom = formula.argument if isinstance(formula, Not) else formula
    if not isinstance(atom, Predicate | EqualTo):
        raise InputError(
            f"The PDDL action '{action}' has {formula}. Write it in STRIPS, with types, equality "
            "and negative preconditions at most."
        )
    return [(atom, atom is formula)]


def _fact(atom: Any, names: dict[str, str]) -> Fact:
    name, terms = (atom.name, atom.terms) if _is_atom(atom) else ("=", (atom.left, atom.right))
    return (str(name), *(names.get(str(term), str(term)) for term in terms))


def _match(steps: Sequence[str], operators: Sequence[Operator]) -> dict[str, list[Operator]]:
    """A step has the words of an operator's name, and of its first objects or else of any."""

    def words(*texts: str) -> list[str]:
        return re.findall(r"[^\W_]+", " ".join(texts))

    def sense(listed: list[str]) -> tuple[str, ...]:
        return tuple(sorted(word for word in listed if word not in _SMALL_WORDS))

    index = defaultdict(list)
    for op in operators:
        for kept in product((True, False), repeat=len(op.objects)):
            named = [name for name, keep in zip(op.objects, kept, strict=True) if keep]
            index[sense(words(op.name, *named))].append((op, named))

    def fit(step: str, op: Operator, named: list[str]) -> tuple[Any, ...]:
        mine = words(step)
        rest = iter(mine)
        in_order = all(word in rest for word in words(*named))
        # "Go to sink" names where it ends, whichever parameter that is.
        ends = sum(any(name in fact[1:] for fact in op.adds) for name in named)
        first = list(op.objects[: len(named)]) == named
        return in_order, -len(set(mine) ^ set(words(op.name, *named))), ends, first

    matched = {}
    for step in steps:
        if fits := [(fit(step, *pair), pair[0]) for pair in index.get(sense(words(step)), ())]:
            best = max(score for score, _ in fits)
            if best[0]:
                matched[step] = list(dict.fromkeys(op for score, op in fits if score == best))
    return matched

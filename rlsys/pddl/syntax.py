"""Read a PDDL domain and problem: ADL, derived predicates and action costs.

Requirements are not checked, since real files often leave some out. Names are, with their lines.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import lark

from rlsys.core.errors import InputError, suggest
from rlsys.core.files import MIB, read_text

MAX_DEPTH = 100
_GRAMMAR = r"""
start: group*
group: "(" (NAME | group)* ")"
NAME: /-(?=[a-z])|\??[^\s();?]+/
%ignore /\s+|;[^\n]*/
"""
_DOMAIN_SECTIONS = (":types", ":constants", ":predicates", ":functions", ":action", ":derived")
_PROBLEM_SECTIONS = (":domain", ":objects", ":init", ":goal", ":metric", ":length")
_NUMERIC = ("increase", "decrease", "assign", "scale-up", "scale-down", "<", ">", "<=", ">=")

#: A predicate and its arguments.
Fact = tuple[str, ...]
#: Each variable with the types that it may have.
Parameters = dict[str, tuple[str, ...]]


class Literal(NamedTuple):
    fact: Fact
    value: bool = True

    def __str__(self) -> str:
        atom = f"({' '.join(self.fact)})"
        return atom if self.value else f"(not {atom})"


class Junction(NamedTuple):
    """A conjunction or a disjunction, of its parts for every value of its variables."""

    is_and: bool
    parts: tuple["Junction | Literal", ...]
    variables: Parameters


#: In negation normal form.
Formula = Junction | Literal
TRUE = Junction(True, (), {})


class Effect(NamedTuple):
    variables: Parameters
    condition: Formula
    literal: Literal


class Schema(NamedTuple):
    """An action, or the rule of a derived predicate, whose one effect is its head."""

    name: str
    parameters: Parameters
    precondition: Formula
    effects: tuple[Effect, ...]
    #: Numbers, and terms of functions that the problem gives values.
    costs: tuple[float | Fact, ...] = ()


class Definition(NamedTuple):
    name: str
    #: Each type's objects, in the order of their declaration.
    members: dict[str, list[str]]
    predicates: dict[str, Parameters]
    actions: list[Schema]
    axioms: list[Schema]
    init: frozenset[Fact]
    #: The functions' values, or None if the problem has no metric and each step counts one.
    values: dict[Fact, float] | None
    goal: Formula


class _Group(list):
    line = 1


class _Mistake(Exception):
    def __init__(self, place: Any, message: str) -> None:
        super().__init__(f"line {getattr(place, 'line', 1)}: {message}")


def read_definition(domain: str | Path, problem: str | Path) -> Definition:
    reader, path = _Reader(), domain
    try:
        name, rules = _sections(path := domain, "domain", _DOMAIN_SECTIONS)
        reader.declare(rules)
        _, facts = _sections(path := problem, "problem", _PROBLEM_SECTIONS)
        if (named := [*_entries(facts, ":domain")]) not in ([], [name]):
            raise InputError(
                f"The PDDL problem {problem} is for the domain '{named[0]}', and {domain} defines "
                f"'{name}'. Give a pair that belongs together."
            )
        reader.add_objects([*_entries(facts, ":objects")])
        init, values = reader.first_state([*_entries(facts, ":init")])
        goal = Junction(True, tuple(reader.formula(g, {}) for g in _entries(facts, ":goal")), {})
        metric = [*_entries(facts, ":metric")]
        if metric not in ([], ["minimize", ["total-cost"]], ["minimize", ["total-time"]]):
            raise _Mistake(metric[0], "the only metric is `minimize (total-cost)`.")
        # Actions come last, because they may name objects that only the problem declares.
        path = domain
        actions = [reader.action(group) for group in rules if group[0] == ":action"]
        axioms = [reader.axiom(group) for group in rules if group[0] == ":derived"]
    except _Mistake as mistake:
        raise InputError(f"Cannot read {path} as PDDL, at {mistake}".strip()) from None
    costs = values if ["total-cost"] in metric else None
    return Definition(name, reader.members, reader.predicates, actions, axioms, init, costs, goal)


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr", propagate_positions=True)


def _sections(path: str | Path, kind: str, known: Sequence[str]) -> tuple[str, list[_Group]]:
    text = re.sub(r"\r\n?", "\n", read_text(path, f"PDDL {kind}", MIB).lower())
    # A word processor makes the dash before a type longer, and it would then count as a name.
    text = re.sub("[‐-―−]", "-", text)
    try:
        groups = _nested(_parser().parse(text), 0)
    except lark.UnexpectedInput as error:
        raise _Mistake(error, "the brackets do not match, or text stands outside them.") from None
    # Old files begin with Lisp's (in-package "PDDL"), and some hold both definitions.
    for group in groups:
        match group:
            case ["define", [head, str(name)], *sections] if head == kind:
                for section in sections:
                    _known(_head(section), (*known, ":requirements"), "section that rlsys reads")
                return str(name), sections
    raise _Mistake(
        groups, f"it has no (define ({kind} NAME) ...). Check that the two files are not swapped."
    )


def _nested(tree: Any, depth: int) -> _Group:
    if depth > MAX_DEPTH:
        raise _Mistake(tree.meta, f"brackets are nested over the limit of {MAX_DEPTH} deep.")
    group = _Group(c if isinstance(c, str) else _nested(c, depth + 1) for c in tree.children)
    group.line = getattr(tree.meta, "line", 1)
    return group


def _entries(sections: Sequence[_Group], name: str) -> Iterator[Any]:
    return (entry for section in sections if section[0] == name for entry in section[1:])


def _head(group: Any) -> str:
    if isinstance(group, str) or not group or not isinstance(group[0], str):
        raise _Mistake(group, "a name in brackets is expected here, as in (name ...).")
    return group[0]


def _known(name: Any, names: Collection[str], what: str) -> str:
    if not isinstance(name, str):
        raise _Mistake(
            name, f"a bracket stands in place of a {what}. Numeric fluents are not read."
        )
    if name not in names:
        hint = suggest(str(name), sorted(names)) if names else "Declare it."
        raise _Mistake(name, f"'{name}' is no {what}. {hint}")
    return str(name)


def _typed(entries: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Yield the names of "a b - t c - (either t u) d", each with its types."""
    if isinstance(entries, str):
        raise _Mistake(entries, f"'{entries}' must be in brackets.")
    waiting, rest = list[Any](), iter(entries)
    for entry in rest:
        if not isinstance(entry, str):
            raise _Mistake(entry, "a name is expected here, without brackets.")
        if entry != "-":
            waiting.append(entry)
            continue
        kind = next(rest, _Group())
        kinds = [kind] if isinstance(kind, str) else kind[1:] * (kind[:1] == ["either"])
        if not kinds or not all(isinstance(each, str) for each in kinds):
            raise _Mistake(entry, "a type must follow the dash.")
        yield from ((name, kinds) for name in waiting)
        waiting = []
    yield from ((name, ["object"]) for name in waiting)


class _Reader:
    """Keeps what has been declared, and checks each name against it."""

    def __init__(self) -> None:
        self.members: dict[str, list[str]] = {"object": []}
        self.predicates: dict[str, Parameters] = {}
        self._parents: dict[str, set[str]] = {"object": set()}
        self._arities, self._functions = {"=": 2}, {"total-cost": 0}
        self._objects: set[str] = set()

    def declare(self, sections: Sequence[_Group]) -> None:
        for kind, parents in _typed([*_entries(sections, ":types")]):
            for name in map(str, (kind, *parents)):
                self._parents.setdefault(name, {"object"})
                self.members.setdefault(name, [])
            self._parents[kind] |= {*map(str, parents)}
        self.add_objects([*_entries(sections, ":constants")])
        for entry in _entries(sections, ":predicates"):
            name = str(_head(entry))
            # A declaration may repeat a variable, as in (in ?obj ?obj).
            each = [self._variables([v, "-", ["either", *ks]]) for v, ks in _typed(entry[1:])]
            self.predicates[name] = {
                f"{v}-{at}": kinds for at, one in enumerate(each) for v, kinds in one.items()
            }
            self._arities[name] = len(each)
        for entry in _entries(sections, ":functions"):
            if not isinstance(entry, str):
                self._functions[str(_head(entry))] = len([*_typed(entry[1:])])

    def add_objects(self, entries: Sequence[Any]) -> None:
        for name, kinds in _typed(entries):
            found, waiting = set[str](), [_known(k, self._parents, "declared type") for k in kinds]
            while waiting:
                found.add(kind := waiting.pop())
                waiting += self._parents[kind] - found
            for kind in found:
                if name not in self._objects or name not in self.members[kind]:
                    self.members[kind].append(str(name))
            self._objects.add(str(name))

    def first_state(self, entries: Sequence[Any]) -> tuple[frozenset[Fact], dict[Fact, float]]:
        facts, values = set(), {}
        for entry in entries:
            match entry:
                case ["=", list(term), str(number)]:
                    values[self._fact(term, {}, self._functions)] = _number(number)
                case ["not", atom]:
                    self._fact(atom, {}, self._arities)
                case _:
                    facts.add(self._fact(entry, {}, self._arities))
        return frozenset(facts), values

    def action(self, group: _Group) -> Schema:
        if len(group) % 2 or not isinstance(group[1], str):
            raise _Mistake(group, "an action has a name, and then a value after each keyword.")
        keys = (":parameters", ":precondition", ":effect")
        parts = {
            _known(key, keys, "part of an action"): value
            for key, value in zip(group[2::2], group[3::2], strict=True)
        }
        parameters, costs = self._variables(parts.get(":parameters", [])), list[float | Fact]()
        precondition = self.formula(parts.get(":precondition", []), parameters)
        effects = (*self._effects(parts.get(":effect", []), parameters, {}, TRUE, costs),)
        return Schema(str(group[1]), parameters, precondition, effects, tuple(costs))

    def axiom(self, group: _Group) -> Schema:
        if len(group) != 3:
            raise _Mistake(group, "a derived predicate has a head and one formula.")
        name = _known(_head(group[1]), self.predicates, "declared predicate")
        parameters = self._variables(group[1][1:])
        head = Effect({}, TRUE, Literal((name, *parameters)))
        return Schema(name, parameters, self.formula(group[2], parameters), (head,))

    def formula(self, group: Any, scope: Parameters, value: bool = True) -> Formula:
        match group:
            case []:
                return Junction(value, (), {})
            case ["not", part]:
                return self.formula(part, scope, not value)
            case [("and" | "or") as word, *parts]:
                each = tuple(self.formula(part, scope, value) for part in parts)
                return Junction((word == "and") == value, each, {})
            case ["imply", premise, result]:
                each = self.formula(premise, scope, not value), self.formula(result, scope, value)
                return Junction(not value, each, {})
            case [("forall" | "exists") as word, names, part]:
                variables = self._variables(names)
                inner = self.formula(part, scope | variables, value)
                return Junction((word == "forall") == value, (inner,), variables)
        return Literal(self._fact(group, scope, self._arities), value)

    def _effects(
        self, group: Any, scope: Parameters, bound: Parameters, when: Formula, costs: list
    ) -> Iterator[Effect]:
        match group:
            case [] | ["and", *_]:
                for part in group[1:]:
                    yield from self._effects(part, scope, bound, when, costs)
            case ["forall", names, part]:
                more = self._variables(names)
                if not scope.keys().isdisjoint(more):
                    raise _Mistake(group, "this variable is already in use. Rename it.")
                yield from self._effects(part, scope | more, bound | more, when, costs)
            case ["when", condition, part]:
                both = Junction(True, (when, self.formula(condition, scope)), {})
                yield from self._effects(part, scope, bound, both, costs)
            case ["increase", ["total-cost"], cost] if when == TRUE and not bound:
                is_number = isinstance(cost, str)
                costs.append(
                    _number(cost) if is_number else self._fact(cost, scope, self._functions)
                )
            case ["not", atom]:
                yield Effect(bound, when, Literal(self._fact(atom, scope, self._arities), False))
            case _:
                yield Effect(bound, when, Literal(self._fact(group, scope, self._arities)))

    def _variables(self, entries: Any) -> Parameters:
        variables: Parameters = {}
        for name, kinds in _typed(entries):
            if not name.startswith("?") or name in variables:
                raise _Mistake(name, f"'{name}' must be a new variable, which starts with '?'.")
            variables[str(name)] = tuple(_known(k, self._parents, "declared type") for k in kinds)
        return variables

    def _fact(self, group: Any, scope: Parameters, arities: Mapping[str, int]) -> Fact:
        if _head(group) in _NUMERIC and group[0] not in arities:
            raise _Mistake(group, "numeric fluents are not read, other than an action's own cost.")
        what = "declared function" if arities is self._functions else "declared predicate"
        name = _known(group[0], arities, what)
        terms = [
            _known(term, scope, "variable of this action or quantifier")
            if term[:1] == "?"
            else _known(term, self._objects, "declared object")
            for term in group[1:]
        ]
        if len(terms) != arities[name]:
            raise _Mistake(group, f"'{name}' takes {arities[name]} arguments, not {len(terms)}.")
        return (name, *terms)


def _number(text: str) -> float:
    if not re.fullmatch(r"\d{1,15}\.?\d*|\.\d+", text):
        raise _Mistake(text, f"'{text}' is no cost. Give a number that is 0 or more.")
    return float(text)

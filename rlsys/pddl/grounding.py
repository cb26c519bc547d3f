"""Ground a definition. Clingo finds what is reachable if nothing is deleted (Helmert, 2009)."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

import clingo

from rlsys.core.errors import InputError
from rlsys.pddl.syntax import Definition, Fact, Formula, Junction, Literal, Parameters, Schema
from rlsys.pddl.task import Operator, Rule, Task, bits, resolved

MAX_GROUND_ACTIONS = 100_000
_MAX_BINDINGS = 5_000_000

Binding = dict[str, str]


class Ground(NamedTuple):
    task: Task
    #: The positive literal of each fact that can be true and can change.
    atoms: dict[Fact, int]
    start: int
    #: None if it can never hold.
    goal: int | None


def ground(definition: Definition) -> Ground:
    return _Grounder(definition).ground()


def conjuncts(formula: Formula) -> Iterator[Formula]:
    """Yield the parts of a conjunction, however it is nested."""
    if isinstance(formula, Literal) or not formula.is_and or formula.variables:
        yield formula
    else:
        for part in formula.parts:
            yield from conjuncts(part)


def _literals(formula: Formula) -> Iterator[Literal]:
    if isinstance(formula, Literal):
        yield formula
    else:
        for part in formula.parts:
            yield from _literals(part)


def _bound(fact: Fact, binding: Binding) -> Fact:
    return tuple(map(binding.get, fact, fact))


def _too_large(what: str, limit: int) -> InputError:
    return InputError(
        f"The PDDL problem has over {limit:,} {what}, which is the limit. Give it fewer objects, "
        "or narrower types."
    )


class _Grounder:
    def __init__(self, definition: Definition) -> None:
        self._definition, self._schemas = definition, [*definition.actions, *definition.axioms]
        self._changing = {e.literal.fact[0] for schema in self._schemas for e in schema.effects}
        self._atoms: dict[Fact, int] = {}
        self._rules: list[Rule] = []
        self._disjunctions: dict[frozenset[int], int] = {}
        #: The stratum of each derived atom, by its positive literal's position.
        self._strata: dict[int, int] = {}
        self._instances = self._bindings_made = 0

    def ground(self) -> Ground:
        definition, strata = self._definition, self._predicate_strata()
        facts, instances = self._reachable()
        self._atoms = {fact: 1 << 2 * at for at, fact in enumerate(facts)}
        self._strata = {2 * at: strata[f[0]] for at, f in enumerate(facts) if f[0] in strata}
        operators = []
        for number, objects in instances:
            schema = self._schemas[number]
            binding = dict(zip(schema.parameters, objects, strict=True))
            needs = self._condition(schema.precondition, binding)
            if number >= len(definition.actions):
                head = self._atoms[_bound(schema.effects[0].literal.fact, binding)]
                # A head that its body can never make true still needs a rule, to count as derived.
                self._rules.append(Rule(strata[schema.name], 3 if needs is None else needs, head))
            elif needs is not None and (cost := self._cost(schema, binding)) is not None:
                effects = self._effects(schema, binding)
                always = resolved(effects.pop(0, 0))
                operators.append(
                    Operator(schema.name, objects, needs, always, (*effects.items(),), cost)
                )
        goal = self._condition(definition.goal, {})
        task = Task(tuple(operators), tuple(self._rules), len(facts) + len(self._disjunctions))
        start = task.state(sum(self._atoms.get(fact, 0) for fact in definition.init))
        return Ground(task, self._atoms, start, goal)

    def counted(self, number: clingo.Symbol, *_: clingo.Symbol) -> clingo.Symbol:
        """Called by clingo for each instance, which is the only way to stop it early."""
        self._instances += 1
        if self._instances > MAX_GROUND_ACTIONS:
            raise _too_large("ground actions", MAX_GROUND_ACTIONS)
        return number

    def _reachable(self) -> tuple[list[Fact], list[tuple[int, tuple[str, ...]]]]:
        """Return the changing facts, and each schema's number with its objects."""
        definition = self._definition
        # Clingo sees only numbers, so no name in a user's file can be taken for its syntax.
        objects, predicates = definition.members["object"], [*definition.predicates]
        numbers = {name: str(at) for at, name in enumerate(objects)}
        kinds: dict[tuple[str, ...], int] = {}

        def atom(fact: Fact, names: Binding) -> str:
            terms = [names.get(term) or numbers[term] for term in fact[1:]]
            if fact[0] == "=":
                return "=".join(terms)
            return f"fact({','.join([str(predicates.index(fact[0])), *terms])})"

        def body(variables: Parameters, formula: Formula, names: Binding) -> list[str]:
            parts = [
                f"is({kinds.setdefault(k, len(kinds))},{names[v]})" for v, k in variables.items()
            ]
            for part in conjuncts(formula):
                if isinstance(part, Literal) and part.value:
                    parts.append(atom(part.fact, names))
                elif isinstance(part, Literal) and part.fact[0] not in self._changing:
                    parts.append(f"not {atom(part.fact, names).replace('fact', 'given')}")
            return parts

        lines = [
            f"{a}. {a.replace('fact', 'given')}." for a in (atom(f, {}) for f in definition.init)
        ]
        for number, schema in enumerate(self._schemas):
            names = {variable: f"X{at}" for at, variable in enumerate(schema.parameters)}
            terms = "".join(f",{name}" for name in names.values())
            needs = ["#true", *body(schema.parameters, schema.precondition, names)]
            lines.append(f"can(@counted({number}{terms}){terms}) :- {','.join(needs)}.")
            for variables, condition, (fact, value) in schema.effects:
                inner = names | {variable: f"Y{at}" for at, variable in enumerate(variables)}
                needs = [f"can({number}{terms})", *body(variables, condition, inner)]
                lines += [f"{atom(fact, inner)} :- {','.join(needs)}."] * value
        lines += [f"is({at},{numbers[o]})." for k, at in kinds.items() for o in self._members(k)]
        control = clingo.Control(["--warn=none"])
        control.add("\n".join(lines))
        control.ground([("base", [])], context=self)

        def rows(wanted: str) -> list[tuple[int, tuple[str, ...]]]:
            atoms = control.symbolic_atoms
            found = [
                [*map(int, str(each.symbol)[len(name) + 1 : -1].split(","))]
                for name, arity, _ in atoms.signatures
                if name == wanted
                for each in atoms.by_signature(name, arity)
            ]
            return [(row[0], tuple(objects[at] for at in row[1:])) for row in sorted(found)]

        facts = [(predicates[at], *names) for at, names in rows("fact")]
        return [fact for fact in facts if fact[0] in self._changing], rows("can")

    def _predicate_strata(self) -> dict[str, int]:
        axioms = self._definition.axioms
        strata = {axiom.name: 0 for axiom in axioms}
        for _ in range(len(strata) + 1):
            before = dict(strata)
            for axiom in axioms:
                for (name, *_), value in _literals(axiom.precondition):
                    if name in strata:
                        strata[axiom.name] = max(strata[axiom.name], strata[name] + (not value))
            if strata == before:
                return strata
        raise InputError("A derived predicate of the PDDL domain depends on its own negation.")

    def _members(self, kinds: Iterable[str]) -> list[str]:
        return [*dict.fromkeys(name for kind in kinds for name in self._definition.members[kind])]

    def _bindings(self, variables: Parameters, binding: Binding) -> Iterator[Binding]:
        if not variables:
            yield binding
            return
        for objects in product(*map(self._members, variables.values())):
            self._bindings_made += 1
            if self._bindings_made > _MAX_BINDINGS:
                raise _too_large("values of quantified variables", _MAX_BINDINGS)
            yield binding | dict(zip(variables, objects, strict=True))

    def _condition(self, formula: Formula, binding: Binding) -> int | None:
        """Return the literals that must hold, or None if the formula is false for ever.

        A disjunction becomes a derived atom, with a rule for each of its parts.
        """
        if not isinstance(formula, Junction):
            fact = _bound(formula.fact, binding)
            if fact in self._atoms:
                return self._atoms[fact] << (not formula.value)
            holds = fact[1] == fact[2] if fact[0] == "=" else fact in self._definition.init
            return 0 if holds == formula.value else None
        whole, ways = 0, set()
        for inner in self._bindings(formula.variables, binding):
            for part in formula.parts:
                needs = self._condition(part, inner)
                if needs == (None if formula.is_and else 0):
                    return needs
                if needs is not None:
                    whole |= needs
                    ways.add(needs)
        if formula.is_and or len(ways) < 2:
            return whole if formula.is_and or ways else None
        if (key := frozenset(ways)) not in self._disjunctions:
            at = 2 * (len(self._atoms) + len(self._disjunctions))
            below = [self._strata[b & ~1] + b % 2 for b in bits(whole) if b & ~1 in self._strata]
            self._disjunctions[key], self._strata[at] = 1 << at, max(below, default=0)
            self._rules += [Rule(self._strata[at], way, 1 << at) for way in sorted(ways)]
        return self._disjunctions[key]

    def _effects(self, schema: Schema, binding: Binding) -> dict[int, int]:
        """Return the effect under each condition."""
        effects: dict[int, int] = {}
        for variables, condition, (fact, value) in schema.effects:
            for inner in self._bindings(variables, binding):
                atom = self._atoms.get(_bound(fact, inner))
                if atom and (needs := self._condition(condition, inner)) is not None:
                    effects[needs] = effects.get(needs, 0) | atom << (not value)
        return effects

    def _cost(self, schema: Schema, binding: Binding) -> float | None:
        """An action whose cost the problem leaves undefined cannot be taken."""
        if (values := self._definition.values) is None:
            return 1
        total = 0.0
        for cost in schema.costs:
            if isinstance(cost, tuple):
                if (term := _bound(cost, binding)) not in values:
                    return None
                cost = values[term]
            total += cost
        return total

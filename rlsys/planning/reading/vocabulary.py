"""What can be said of a domain: its objects, their kinds, and frames that take objects."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from rlsys.lm.words import are_alike, is_function_word, roots, unglued, words_of
from rlsys.pddl.grounding import conjuncts
from rlsys.pddl.syntax import Fact, Literal
from rlsys.planning.wording import plain

if TYPE_CHECKING:
    from rlsys.planning.pddl import PddlWorld

Row = tuple[str, ...]
#: Facts that must hold together.
Conjunction = tuple[Literal, ...]

_PLACING = {"at", "in", "on", "inside", "loc", "location", "located", "pos", "position"}


class Frame:
    """An action, a predicate or an example's task, with the objects that it can take.

    Args:
        directions: For each place in a row, 1 if it is where something goes to, -1 if it is where
            something comes from, and otherwise 0.
    """

    def __init__(
        self, name: str, rows: Iterable[Row], is_action: bool, directions: Sequence[int] = ()
    ) -> None:
        self.name, self.rows, self.is_action = name, [*rows], is_action
        self.arity = len(self.rows[0])
        self.directions = tuple(directions) or (0,) * self.arity

    @cached_property
    def words(self) -> tuple[str, ...]:
        return tuple(part for word in words_of(self.name) for part in unglued(word))

    @cached_property
    def columns(self) -> list[dict[str, set[int]]]:
        """For each place, the numbers of the rows that have each object there."""
        columns: list[dict[str, set[int]]] = [defaultdict(set) for _ in range(self.arity)]
        for number, row in enumerate(self.rows):
            for column, name in zip(columns, row, strict=True):
                column[name].add(number)
        return [dict(column) for column in columns]

    @property
    def is_placing(self) -> bool:
        """Whether it is a predicate that says where a thing is."""
        return not self.is_action and not _PLACING.isdisjoint(self.words)

    def matching(self, allowed: Mapping[int, Iterable[str]]) -> list[Row]:
        """Return the rows that have an allowed object in each of some places."""
        numbers = set(range(len(self.rows)))
        for at, names in allowed.items():
            numbers &= {number for name in names for number in self.columns[at].get(name, ())}
        return [self.rows[number] for number in sorted(numbers)]


class Subgoal(NamedTuple):
    """One thing that a request asks for."""

    phrase: str
    #: The facts of any one of these must hold.
    disjuncts: tuple[Conjunction, ...] = ()
    #: The actions that the request names, each as its name and objects.
    actions: tuple[Fact, ...] = ()
    #: Whether one of those must be taken, since no facts say all that it is taken for.
    needs_action: bool = False
    #: Objects with which it must be brought about: of each set, one.
    means: tuple[frozenset[str], ...] = ()
    #: Subgoals of a higher stage come later.
    stage: int = 0
    #: The clause's number, if it is an imperative. A later imperative may undo it.
    command: int | None = None


class Vocabulary:
    #: If false, `facts` has only some of them.
    knows_first_state = True

    def __init__(self, world: "PddlWorld") -> None:
        definition, self._world = world.definition, world
        self.name = definition.name
        #: The facts of the first state.
        self.facts = definition.init | {f for f, value in world.literals(world.start) if value}
        self._operators = {(op.name, *op.objects): op for op in world.task.operators}
        self._schemas = {schema.name: schema for schema in definition.actions}
        rows: dict[tuple[str, bool], list[Row]] = defaultdict(list)
        for name, *objects in (action for action in self._operators if action in world.steps):
            rows[name, True].append(tuple(objects))
        fixed = sorted(definition.init - world.atoms.keys())
        for name, *objects in (*world.atoms, *fixed):
            rows[name, False].append(tuple(objects))
        # Where a domain has no types, predicates that never change stand in for them.
        kinds: dict[str, list[str]] = defaultdict(list)
        for name, member in (fact for fact in fixed if len(fact) == 2):
            kinds[name].append(member)
        self.frames = [
            Frame(name, each, is_action, world.directions[name] if is_action else ())
            for (name, is_action), each in rows.items()
        ]
        self.kinds: Mapping[str, Sequence[str]] = {
            k: v for k, v in (kinds | definition.members).items() if v or k == "object"
        }
        self.objects, self.steps = [*self.kinds["object"]], world.steps
        #: The steps that an example's task stands for, by its frame's name and a row.
        self.procedures: dict[Fact, tuple[str, ...]] = {}
        #: The actions that each step can be.
        self.actions: dict[str, list[Fact]] = defaultdict(list)
        for action, step in self.steps.items():
            self.actions[step].append(action)
        self._writers = Counter(
            key
            for s in definition.actions
            for key in {(e.literal.fact[0], e.literal.value) for e in s.effects}
        )

    def outcome(self, action: Fact, named: Sequence[str]) -> Conjunction:
        """Of `stack a b`, that a is on b, and not that the hand is empty.

        That is the effect which is about all the named objects, has the action's own word, adds
        and does not delete, and which the fewest other actions have.
        """
        op, verbs = self._operators[action], words_of(action[0])[:1]
        effects = self._world.literals(op.effect & ~op.precondition)

        def rank(literal: Literal) -> tuple[int, ...]:
            (name, *objects), value = literal
            is_namesake = value and any(
                are_alike(w, verb) for w in words_of(name) for verb in verbs
            )
            covered = {*named} & {*objects, *words_of(name)}
            return is_namesake, len(covered), value, -self._writers[name, value]

        best = max(map(rank, effects), default=(0, -1, 0))
        # What an action merely uses up is not what it is taken for.
        adds_else = any(
            value and not {*fact[1:]} & {*action[1:]} and self._writers[fact[0], True] == 1
            for fact, value in effects
        )
        if not best[0] and (best[1] < len({*named}) or (not best[2] and adds_else)):
            return ()
        # That a guest is checked in does not say to which room.
        whole = [
            e for e in effects if e.value and {*named} <= {*e.fact[1:]} and best[1] < len({*named})
        ]
        return (*(literal for literal in effects if rank(literal) == best), *whole[:1])

    def involved(self, action: Fact) -> frozenset[str]:
        """Return an action's objects, and the constants that its precondition names."""
        schema = self._schemas.get(action[0])
        parts = conjuncts(schema.precondition) if schema else ()
        terms = {term for part in parts if isinstance(part, Literal) for term in part.fact[1:]}
        return frozenset(action[1:]) | {term for term in terms if not term.startswith("?")}

    def achievers(self, literal: Literal) -> Sequence[Fact]:
        return self._achievers.get(literal, ())

    def needs(self, action: Fact) -> frozenset[Literal]:
        op = self._operators.get(action)
        return frozenset(self._world.literals(op.precondition) if op else ())

    def has_hidden_effects(self, action: Fact) -> bool:
        return action in self._operators and bool(self._operators[action].conditional)

    def can_change(self, frame: Frame) -> bool:
        return frame.is_action or (frame.name, *frame.rows[0]) in self._world.atoms

    @cached_property
    def _achievers(self) -> dict[Literal, list[Fact]]:
        achievers = defaultdict(list)
        for action in self._world.steps:
            op = self._operators[action]
            for literal in self._world.literals(op.possible_effect & ~op.precondition):
                achievers[literal].append(action)
        return achievers

    def learn_task(self, task: str, steps: Sequence[str]) -> None:
        """Add an example's task as a frame. The one object that it names may be any that fits."""
        names = {plain(name.replace("-", " ")): name for name in self.objects}

        def exchanged(text: str, old: str, new: str) -> str:
            return re.sub(rf"\b{re.escape(old)}\b", lambda _: new, text)

        named = [old for old in names if re.search(rf" {re.escape(old)}\b", task)]
        form, ways = task, dict[Row, tuple[str, ...]]({(): tuple(steps)})
        if len(named) == 1 and any(exchanged(step, named[0], "") != step for step in steps):
            form = exchanged(task.replace(f"the {named[0]}", named[0]), named[0], "{}")
            ways = {
                (names[new],): tuple(exchanged(s, named[0], new) for s in steps) for new in names
            }
        ways = {
            row: way for row, way in ways.items() if way and all(s in self.actions for s in way)
        }
        if ways and all(frame.name != form for frame in self.frames):
            self.frames.append(Frame(form, ways, is_action=True))
            self.procedures |= {(form, *row): way for row, way in ways.items()}

    def holds(self, literal: Literal) -> bool:
        return (literal.fact in self.facts) == literal.value

    def kind_of(self, names: Sequence[str], least: int = 0) -> Sequence[str]:
        """Return the smallest kind that has these objects, and at least so many members."""
        kinds = (kind for kind in self.kinds.values() if {*kind} >= {*names} and len(kind) >= least)
        return min(kinds, key=len, default=self.objects)

    def actions_in(self, frame: Frame, rows: Iterable[Row]) -> list[Fact]:
        """Return the actions that some rows are, or that can make them true."""
        facts = [(frame.name, *row) for row in rows]
        return facts if frame.is_action else [a for f in facts for a in self.achievers(Literal(f))]

    def actions_for(self, subgoal: Subgoal) -> Sequence[Fact]:
        return subgoal.actions or [
            a for way in subgoal.disjuncts for part in way for a in self.achievers(part)
        ]

    def leads_to(self, earlier: Subgoal, later: Subgoal) -> bool:
        """Whether the actions that meet one subgoal need the facts of another."""
        facts = {literal for way in earlier.disjuncts for literal in way}
        return any(facts & self.needs(action) for action in self.actions_for(later))

    def are_related(self, name: str, others: Iterable[str]) -> bool:
        """Whether a fact of the first state has this object and one of the others."""
        return not self._neighbours[name].isdisjoint(others)

    def whereabouts(self, name: str) -> list[Fact]:
        """Return the facts that say where an object is at first."""
        placing = {frame.name for frame in self.frames if frame.is_placing}
        own = sorted(fact for fact in self.facts if fact[1:2] == (name,) and fact[0] in placing)
        return [fact for fact in own if len(fact) > 2] or own

    @cached_property
    def frame_roots(self) -> frozenset[str]:
        words = {word for frame in self.frames for word in frame.words}
        return frozenset(root for w in words if not is_function_word(w) for root in roots(w))

    @cached_property
    def kind_roots(self) -> frozenset[str]:
        words = {word for kind in self.kinds for word in words_of(kind)}
        return frozenset(root for word in words for root in roots(word))

    @cached_property
    def _neighbours(self) -> dict[str, set[str]]:
        neighbours: dict[str, set[str]] = defaultdict(set)
        for fact in self.facts:
            for name in fact[1:]:
                neighbours[name] |= {*fact[1:]} - {name}
        return neighbours

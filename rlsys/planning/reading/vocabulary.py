"""What can be said of a domain: its objects, their kinds, and frames that take objects."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from rlsys.lm.words import is_function_word, roots, unglued, words_of
from rlsys.pddl.syntax import Fact, Literal
from rlsys.planning.wording import plain

Row = tuple[str, ...]
#: Facts that must hold together.
Way = tuple[Literal, ...]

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


class Aim(NamedTuple):
    """One thing that a request asks for."""

    phrase: str
    #: The facts of any one of these must hold.
    ways: tuple[Way, ...] = ()
    #: The actions that the request names, each as its name and objects.
    actions: tuple[Fact, ...] = ()
    #: Whether one of those must be taken, since no facts say all that it is taken for.
    is_deed: bool = False
    #: Objects with which it must be brought about: of each set, one.
    means: tuple[frozenset[str], ...] = ()
    #: Aims of a higher stage come later.
    stage: int = 0
    #: The clause's number, if it is an imperative. A later imperative may undo it.
    command: int | None = None


class Vocabulary:
    """That of a domain whose first state and effects are unknown. Its aims are actions."""

    name = ""
    #: If false, `facts` has only some of them.
    knows_first_state = True
    #: The facts of the first state.
    facts: frozenset[Fact] = frozenset()

    def __init__(
        self, kinds: Mapping[str, Sequence[str]], frames: list[Frame], steps: Mapping[Fact, str]
    ) -> None:
        self.kinds, self.frames, self.steps = kinds, frames, steps
        self.objects = [*kinds["object"]]
        #: The steps that an example's task stands for, by its frame's name and a row.
        self.procedures: dict[Fact, tuple[str, ...]] = {}
        #: The actions that each step can be.
        self.actions: dict[str, list[Fact]] = defaultdict(list)
        for action, step in steps.items():
            self.actions[step].append(action)

    def outcome(self, action: Fact, named: Sequence[str]) -> Way:
        """Return what an action is taken for by one who names these objects, if it is a fact."""
        return ()

    def involved(self, action: Fact) -> frozenset[str]:
        return frozenset(action[1:])

    def makers(self, literal: Literal) -> Sequence[Fact]:
        """Return the actions that can make a literal hold."""
        return ()

    def needs(self, action: Fact) -> frozenset[Literal]:
        return frozenset()

    def has_hidden_effects(self, action: Fact) -> bool:
        return True

    def can_change(self, frame: Frame) -> bool:
        return True

    def learn_task(self, task: str, steps: Sequence[str]) -> None:
        """Add an example's task as a frame. The one object that it names may be any that fits."""
        names = {plain(name.replace("-", " ")): name for name in self.objects}

        def exchanged(text: str, old: str, new: str) -> str:
            return re.sub(rf"\b{re.escape(old)}\b", lambda _: new, text)

        named = [old for old in names if exchanged(task, old, "") != task]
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
        return facts if frame.is_action else [a for f in facts for a in self.makers(Literal(f))]

    def actions_for(self, aim: Aim) -> Sequence[Fact]:
        return aim.actions or [a for way in aim.ways for part in way for a in self.makers(part)]

    def leads_to(self, earlier: Aim, later: Aim) -> bool:
        """Whether the actions that meet one aim need the facts of another."""
        facts = {literal for way in earlier.ways for literal in way}
        return any(facts & self.needs(action) for action in self.actions_for(later))

    def is_a_means(self, aim: Aim) -> bool:
        """Whether some other action needs an aim's facts."""
        facts = {literal for way in aim.ways for literal in way}
        return not facts or any(facts & self.needs(action) for action in self.steps)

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

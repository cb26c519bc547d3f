"""Replay example plans, and keep what they show of the first state, which is never given."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rlsys.pddl.syntax import Fact
from rlsys.planning.domain import Example
from rlsys.planning.learning.steps import AGENT, HAND, Step, is_journey
from rlsys.planning.wording import are_opposite_forms

#: With a traveller's name, the place where it starts if no example tells which that is.
START = "START of "


class Use(NamedTuple):
    """One step of one example, and what the steps before it changed."""

    example: int
    step: Step
    before: Sequence[Step]
    #: What each thing that has been moved is in or on.
    holders: dict[str, str]
    #: The steps that were done, and those that were undone.
    done: dict[str, bool]


def effect_of(step: Step) -> Fact:
    return ("at", step.mover, step.target) if step.target else ("did", step.text)


class Traces:
    """A fact is ("at", x, holder), ("did", step), ("near", x, y) or ("clear", holder)."""

    def __init__(self, steps: dict[str, Step], examples: Sequence[Example]) -> None:
        self.tasks = [example.task.lower() for example in examples]
        self.steps = steps = _corrected(steps, examples)
        self.plans = [[steps[text] for text in plan if text in steps] for _, plan in examples]
        self.by_form: dict[str, list[Step]] = defaultdict(list)
        by_things, sources = defaultdict[tuple, list[Step]](list), defaultdict[str, set[str]](set)
        for step in steps.values():
            self.by_form[step.form].append(step)
            by_things[step.things] += [step] * (not step.mover)
            sources[step.mover].add(step.source)
        self.opposites = {
            step.text: other
            for group in by_things.values()
            for step in group
            for other in group
            if are_opposite_forms(step.form, other.form)
        }
        self.movable = {step.mover for step in steps.values()} - {""}
        #: What goes from place to place by itself: the agent, or else the vehicles.
        self.travellers = {AGENT} & self.movable or {
            s.mover for s in steps.values() if is_journey(s)
        }
        self.places = {step.target for step in steps.values() if self.travels(step)}
        #: What is known of the first state: where things are, and which steps are as good as done.
        self.homes = {x: min(each) for x, each in sources.items() if len(each) == 1 and min(each)}
        self.first_done: dict[str, bool] = {}
        # An example takes no step whose effect is so already.
        self._false_at_first: set[Fact] = set()
        for use in self.uses():
            step = use.step
            if step.mover and step.mover not in use.holders:
                self._false_at_first.add(effect_of(step))
                self.homes |= {step.mover: step.source} if step.source else {}
            elif not step.mover and step.text not in use.done:
                self._mark(self.first_done, step, False)

    def travels(self, step: Step) -> bool:
        return step.mover in self.travellers and is_journey(step)

    def actor(self, step: Step) -> str:
        """Return the traveller at whose place a step is taken, if there is one."""
        return next((name for name in (AGENT, *step.things[::-1]) if name in self.travellers), "")

    def uses(self) -> Iterator[Use]:
        for number, plan in enumerate(self.plans):
            holders, done = dict[str, str](), dict[str, bool]()
            for at, step in enumerate(plan):
                yield Use(number, step, plan[:at], dict(holders), dict(done))
                if step.mover:
                    holders[step.mover] = step.target or self.root(self.actor(step), holders)
                else:
                    self._mark(done, step, True)

    def root(self, name: str, holders: dict[str, str]) -> str:
        """Return the place where a thing is, or else the outermost thing known to hold it."""
        for _ in range(len(self.homes) + len(holders) + 1):
            outer = AGENT if name == HAND else holders.get(name) or self.homes.get(name)
            name = outer if outer and name not in self.places else name
        return name

    def value(self, fact: Fact, use: Use) -> bool | None:
        """Return whether a fact holds before a use, or None if that is unknown."""
        kind, name, *rest = fact
        if kind == "did":
            return use.done.get(name, self.first_done.get(name))
        if kind == "clear":
            return name not in (self.homes | use.holders).values()
        if kind == "at":
            if holder := use.holders.get(name) or self.homes.get(name):
                return holder == rest[0]
            return False if fact in self._false_at_first else None
        loose, fixed = sorted(
            (self.root(each, use.holders) for each in fact[1:]), key=self.is_place
        )
        if loose == fixed or self.is_place(loose):
            return loose == fixed
        return False if ("at", loose, fixed) in self._false_at_first else None

    def assume(self, fact: Fact, use: Use) -> None:
        """Take the first state to be such that a fact of unknown value holds before a use."""
        if fact[0] == "did":
            self._mark(self.first_done, self.steps[fact[1]], True)
        elif fact[0] == "at":
            self.homes[fact[1]] = fact[2]
        else:
            loose, fixed = sorted((self.root(n, use.holders) for n in fact[1:]), key=self.is_place)
            self.homes |= {loose: fixed} if self.is_place(fixed) else {}

    def is_place(self, name: str) -> bool:
        return name in self.places or name.startswith(START)

    def _mark(self, done: dict[str, bool], step: Step, value: bool) -> None:
        done[step.text] = value
        if other := self.opposites.get(step.text):
            done[other.text] = not value


def _corrected(steps: dict[str, Step], examples: Sequence[Example]) -> dict[str, Step]:
    """Correct the moves that the wording suggests, by how the examples go on from each."""
    next_sources, moves_nothing = defaultdict(set), set()
    for _, plan in examples:
        moves = sorted((steps[s] for s in plan if s in steps), key=lambda step: step.mover)
        for one, other in pairwise(step for step in moves if step.mover):
            if one.mover == other.mover:
                # After "bring comet out", "lead comet from the yard" tells where "out" is.
                next_sources[one.form].add(other.source)
                # After "load it into the mill", "cut it on the mill" is no move.
                moves_nothing |= {other.form} if one.target == other.target != "" else set()
    result = {}
    for text, step in steps.items():
        sources = next_sources[step.form] - {""}
        if step.form in moves_nothing and not is_journey(step):
            step = Step(*step[:3])
        elif step.source and step.target in ("", HAND) and len(sources) == 1:
            step = step._replace(target=min(sources))
        result[text] = step
    return result

"""The world of a domain that has only actions and examples, written as a PDDL definition."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from rlsys.pddl.syntax import TRUE, Definition, Effect, Fact, Formula, Junction, Literal, Schema
from rlsys.planning.domain import Example
from rlsys.planning.learning.preconditions import Need, Preconditions
from rlsys.planning.learning.steps import AGENT, HAND, Step, is_journey, parsed
from rlsys.planning.learning.traces import Traces, effect_of
from rlsys.planning.pddl import PddlWorld
from rlsys.planning.reading.vocabulary import Conjunction, Frame, Vocabulary
from rlsys.planning.wording import filled

#: Of a longer list, only the steps that the examples take are planned with.
_MOST_STEPS = 2000
#: Learning takes time that grows with the square of the examples.
_MOST_EXAMPLES = 200
#: Each action has one more parameter than its step has things: the place where it is done.
_HERE, _NOWHERE = "?here", "NOWHERE"


def _all(parts: Iterable[Formula]) -> Formula:
    return Junction(True, (*parts,), {})


def _any(parts: Iterable[Formula]) -> Formula:
    return Junction(False, (*parts,), {})


class LearnedWorld(PddlWorld):
    """`(at x y)` says that x is in or on y, and `(within x p)` that it is at the place p."""

    # A plan that is hard to find is far from the examples, and so not to be trusted.
    search_work = PddlWorld.search_work // 200

    def __init__(self, actions: Sequence[str], examples: Sequence[Example]) -> None:
        if len(examples) > _MOST_EXAMPLES:
            logging.getLogger("rlsys").warning(
                f"The world model is learned from the first {_MOST_EXAMPLES} of the "
                f"{len(examples):,} examples. Give it as PDDL to plan with every action."
            )
            examples = examples[:_MOST_EXAMPLES]
        shown = {step for example in examples for step in example.steps}
        listed = parsed([a for a in actions if len(actions) <= _MOST_STEPS or a in shown])
        writer = _DefinitionWriter(Traces(listed, examples))
        self.listed, self.unsure_steps = writer.traces.steps, writer.unsure_steps()
        super().__init__(writer.definition())

    def wording(self, name: str, objects: Sequence[str]) -> str:
        return filled(name, objects)

    def vocabulary(self) -> Vocabulary:
        return _LearnedVocabulary(self)


class _DefinitionWriter:
    def __init__(self, traces: Traces) -> None:
        self.traces, self._preconditions = traces, Preconditions(traces)
        self._steps = [*traces.steps.values()]
        self._things = sorted({thing for step in self._steps for thing in step.things})
        self._places = sorted(traces.places | {*filter(traces.is_place, traces.homes.values())})
        # A fixture that no example names is taken to be where its likes all are.
        for steps in traces.by_form.values() if AGENT in traces.travellers else ():
            for likes in zip(*(step.things for step in steps), strict=True):
                if len(homes := {traces.homes[t] for t in likes if t in traces.homes}) == 1:
                    fixtures = sorted({*likes} - traces.movable - traces.places)
                    traces.homes = dict.fromkeys(fixtures, min(homes)) | traces.homes
        #: Where each thing can be.
        self._holders = defaultdict(set, {thing: {home} for thing, home in traces.homes.items()})
        for step in self._steps:
            self._holders[step.mover] |= {step.target} if step.target else {*self._places, _NOWHERE}
        needs = self._preconditions.needs.values()
        self._preparations = {need.kind for each in needs for need in each}
        # Where the examples pass through places, they show the only ways that are known.
        trips = [use for use in traces.uses() if traces.travels(use.step) and not use.step.source]
        self._roads = [{traces.root(u.step.mover, u.holders), u.step.target} for u in trips]
        pairs = (pair for plan in traces.plans for pair in pairwise(plan))
        self._has_map = any(a.mover == b.mover == AGENT for a, b in pairs)

    def unsure_steps(self) -> set[str]:
        """Return the steps that may be done already, as some of their likes are at first."""
        traces, known = self.traces, self.traces.first_done
        forms = {traces.steps[text].form for text, is_done in known.items() if is_done}
        return {
            step.text
            for step in self._steps
            if traces.plans and not step.mover and step.text not in known
            if step.form in forms or step.text in traces.opposites
        }

    def definition(self) -> Definition:
        traces = self.traces
        init: set[Fact] = {("at", *each) for each in (*traces.homes.items(), (HAND, AGENT))}
        init |= {("did", text) for text, is_done in traces.first_done.items() if is_done}
        names = [
            *dict.fromkeys([*self._things, *self._places, AGENT, HAND, _NOWHERE, *traces.steps])
        ]
        members = {"object": names, _HERE: self._places} | {f"={name}": [name] for name in names}
        inside = _all([Literal(("at", "?x", "?y")), Literal(("within", "?y", "?p"))])
        head = (Effect({}, TRUE, Literal(("within", "?x", "?p"))),)
        axioms = [
            Schema("within", {"?x": (f"={p}",), "?p": (f"={p}",)}, TRUE, head) for p in self._places
        ]
        axioms.append(
            Schema("within", dict.fromkeys(("?x", "?p", "?y"), ("object",)), inside, head)
        )
        known = ((s, self._preconditions.of(s) if traces.plans else []) for s in self._steps)
        actions = [self._schema(step, needs) for step, needs in known if needs is not None]
        predicates: dict[str, dict] = {name: {} for name in ("at", "within", "did")}
        return Definition("", members, predicates, actions, axioms, frozenset(init), None, TRUE)

    def _schema(self, step: Step, needs: Sequence[Need]) -> Schema:
        traces = self.traces
        options = [self._preconditions.facts(need, step) for need in needs]
        together = {name for facts in options for f in facts if f[0] == "near" for name in f[1:]}
        if step.mover and not step.target and traces.plans:
            together |= {traces.actor(step)} - {""}
        parts: list[Formula] = [Literal(("within", name, _HERE)) for name in sorted(together)]
        parts += [_any(map(self._formula, facts)) for facts in options if facts]
        parts += self._untried(step)
        if step.mover:
            made: Fact = ("at", step.mover, step.target or (_HERE if together else _NOWHERE))
            undone: list[Fact] = [
                ("at", step.mover, old) for old in sorted(self._holders[step.mover])
            ]
            parts += self._for_moving(step)
        else:
            made, other = effect_of(step), traces.opposites.get(step.text)
            undone = [effect_of(other)] if other else []
        # What an example does over again serves one step only.
        undone += [
            f for facts in options for f in facts if f[0] == "did" and self._is_used_up(f[1])
        ]
        if step.mover or not (self._is_used_up(step.text) or not (traces.plans or undone)):
            parts.append(Literal(made, False))
        effects = [*(Literal(fact, False) for fact in undone), Literal(made)]
        parameters = {f"?{at}": (f"={thing}",) for at, thing in enumerate(step.things)}
        parameters[_HERE] = (_HERE if together else f"={_NOWHERE}",)
        return Schema(
            step.form, {**parameters}, _all(parts), tuple(Effect({}, TRUE, e) for e in effects)
        )

    def _formula(self, fact: Fact) -> Formula:
        if fact[0] != "clear":
            return TRUE if fact[0] == "near" else Literal(fact)
        # What can never be put down may have been used up, and is in no step's way.
        inside = (t for t in self._things if fact[1] != HAND or len(self._holders[t]) > 2)
        return _all(Literal(("at", thing, fact[1]), False) for thing in inside)

    def _untried(self, step: Step) -> Iterator[Formula]:
        """What prepares for one step may spoil another, unless an example shows otherwise."""
        traces, uses = self.traces, self._preconditions.uses.get(step.form, ())

        def bears_on(other: Step, step: Step) -> bool:
            if other.text in traces.opposites:
                return not (other.things or step.mover or traces.first_done.get(other.text))
            return not (other.mover or {*other.things[:1]}.isdisjoint(step.things))

        for form in sorted({*self._preparations, step.form}) if uses else ():
            others = [other for other in traces.by_form.get(form, ()) if other != step]
            seen = (
                traces.value(effect_of(o), u) for u in uses for o in others if bears_on(o, u.step)
            )
            if not any(seen):
                yield from (Literal(effect_of(o), False) for o in others if bears_on(o, step))

    def _for_moving(self, step: Step) -> Iterator[Formula]:
        traces, thing = self.traces, step.mover
        if step.source and traces.plans:
            yield Literal(("at", thing, step.source))
        elif traces.travels(step) and self._has_map:
            ends = (place for place in self._places if {place, step.target} in self._roads)
            yield _any(Literal(("at", thing, place)) for place in ends)
        for other in (other for other in self._steps if other.mover == thing):
            # To set a thing down beside the kiln is not to put it in the kiln.
            if not step.target and other.target in traces.places:
                yield Literal(("=", _HERE, other.target), False)
            # What has a step that takes it off something must be taken off first.
            if other.source and not (step.source or step.target == HAND or is_journey(step)):
                yield Literal(("at", thing, other.source), False) if step.target else TRUE

    def _is_used_up(self, text: str) -> bool:
        step = self.traces.steps[text]
        is_repeated = any(plan.count(step) > 1 for plan in self.traces.plans)
        return is_repeated and text not in self.traces.opposites


class _LearnedVocabulary(Vocabulary):
    knows_first_state = False

    def __init__(self, world: LearnedWorld) -> None:
        super().__init__(world)
        self._listed = world.listed
        things = sorted({thing for step in world.listed.values() for thing in step.things})
        rows = defaultdict(list)
        for name, *objects in self.steps:
            rows[name].append(tuple(objects))
        # A step with no ground in the examples can still be asked for, and is then declined.
        for step in world.listed.values():
            if not world.can_happen(step.text):
                rows[step.form].append((*step.things, _NOWHERE))
        self.frames = []
        for form, each in rows.items():
            step = world.listed[filled(form, each[0])]
            directions = [
                (thing in (step.target, step.mover)) - (thing == step.source)
                for thing in step.things
            ]
            self.frames.append(
                Frame(form, each, True, [*directions, int(bool(step.mover and not step.target))])
            )
        placings: list[tuple[str, ...]] = [
            (s.mover, s.target)
            for s in world.listed.values()
            if s.mover in things and s.target in things
        ]
        placings += [
            fact[1:] for fact in world.atoms if fact[0] == "at" and {*fact[1:]} <= {*things}
        ]
        self.frames += [Frame("at", dict.fromkeys(placings), False)] if placings else []
        columns = {
            tuple(t for t in column if t in things)
            for frame in self.frames
            for column in frame.columns
        }
        # The things that one action takes are of one kind, which has no name.
        self.kinds = {
            "#" * (at + 1): column for at, column in enumerate(sorted(columns - {()}))
        } | {"object": things}
        self.objects = things
        self.facts = frozenset(fact for fact in self.facts if fact[0] in ("at", "did"))

    def outcome(self, action: Fact, named: Sequence[str]) -> Conjunction:
        step = self._listed[filled(action[0], action[1:])]
        if not step.mover:
            return (Literal(effect_of(step)),)
        return (Literal(("at", step.mover, step.target or action[-1])),)

    def involved(self, action: Fact) -> frozenset[str]:
        held = {
            fact[1] for fact, value in self.needs(action) if value and fact[::2] == ("at", HAND)
        }
        return frozenset(action[1:]) | held

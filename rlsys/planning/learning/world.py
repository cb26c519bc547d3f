"""The world of a domain that has only actions and examples, written as a PDDL definition."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise

from rlsys.pddl.syntax import (
    TRUE,
    Definition,
    Effect,
    Fact,
    Formula,
    Junction,
    Literal,
    Parameters,
    Schema,
)
from rlsys.planning.domain import Example
from rlsys.planning.learning.preconditions import ANY, HERE, Feature, Preconditions
from rlsys.planning.learning.traces import AGENT, HAND, START, Step, Traces, parsed
from rlsys.planning.pddl import PddlVocabulary, PddlWorld
from rlsys.planning.reading.vocabulary import Frame, Vocabulary, Way
from rlsys.planning.wording import filled

#: Of a longer list, only the steps that the examples take are planned with.
_MOST_STEPS = 2000
#: Each action has one more parameter than its step has things: the place where it is done.
_HERE, _NOWHERE = "?here", "NOWHERE"


def _all(parts: Iterable[Formula]) -> Formula:
    return Junction(True, (*parts,), {})


def _any(parts: Iterable[Formula]) -> Formula:
    return Junction(False, (*parts,), {})


def _done(step: Step) -> Fact:
    return ("did", step.text)


class LearnedWorld(PddlWorld):
    """`(at x y)` says that x is in or on y, and `(within x p)` that it is at the place p."""

    # A plan that is hard to find is far from the examples, and so not to be trusted.
    search_work = PddlWorld.search_work // 40

    def __init__(self, actions: Sequence[str], examples: Sequence[Example]) -> None:
        shown = {step for example in examples for step in example.steps}
        self.listed = parsed([a for a in actions if len(actions) <= _MOST_STEPS or a in shown])
        traces = Traces(self.listed, examples)
        writer = _Writer(traces, Preconditions(traces, [example.task for example in examples]))
        super().__init__(writer.definition())

    def wording(self, name: str, objects: Sequence[str]) -> str:
        return filled(name, objects)

    def vocabulary(self) -> Vocabulary:
        return _LearnedVocabulary(self)


class _Writer:
    def __init__(self, traces: Traces, preconditions: Preconditions) -> None:
        self._traces, self._preconditions = traces, preconditions
        self._steps = [*traces.steps.values()]
        self._things = sorted({thing for step in self._steps for thing in step.things})
        self._places = sorted(
            traces.places | {h for h in traces.homes.values() if h.startswith(START)}
        )
        self._by_form: dict[str, list[Step]] = defaultdict(list)
        self._holders: dict[str, set[str]] = defaultdict(set)
        for step in self._steps:
            self._by_form[step.form].append(step)
            self._holders[step.mover] |= {step.target} if step.target else {*self._places, _NOWHERE}
        for thing, home in traces.homes.items():
            self._holders[thing].add(home)
        self._portable = [thing for thing in self._things if HAND in self._holders[thing]]
        self._piled = {step.target for step in self._steps}.intersection(self._portable)
        self._has_two_ways = len({step.form for step in self._steps if step.target == HAND}) > 1
        # Where the examples pass through places, they show the only ways that are known.
        journeys = [use for use in traces.uses if traces.is_journey(use.step)]
        passes = (
            a.mover == b.mover and traces.is_journey(a) and traces.is_journey(b)
            for plan in traces.plans
            for a, b in pairwise(plan)
        )
        self._has_map, self._ways = any(passes), dict[frozenset, set[Step]]()
        for use in journeys:
            way = frozenset((traces.place(use.step.mover, use.holders), use.step.target))
            opened = {step for step in use.done if step.text.startswith(("open", "unlock"))}
            self._ways[way] = self._ways.get(way, opened) & opened
        self._travelled_with = {step for use in journeys for step in use.done}

    def definition(self) -> Definition:
        traces = self._traces
        init: set[Fact] = {("at", thing, home) for thing, home in traces.homes.items()}
        init |= {("at", HAND, AGENT), *(("last", thing, _NOWHERE) for thing in self._things)}
        for plan in traces.plans:
            for at, step in enumerate(plan):
                # If a step comes before its opposite, the opposite is so at first.
                if (
                    (other := traces.opposites.get(step.text))
                    and other not in plan[:at]
                    and _done(step) not in init
                ):
                    init.add(_done(other))
        self._init = init
        names = [
            *dict.fromkeys(
                [*self._things, *self._places, AGENT, HAND, _NOWHERE, *traces.steps, *self._by_form]
            )
        ]
        members = {"object": names, _HERE: self._places} | {f"={name}": [name] for name in names}
        inside = _all([Literal(("at", "?x", "?y")), Literal(("within", "?y", "?p"))])
        head = Effect({}, TRUE, Literal(("within", "?x", "?p")))
        axioms = [
            Schema("within", {"?x": (f"={p}",), "?p": (f"={p}",)}, TRUE, (head,))
            for p in self._places
        ]
        axioms.append(
            Schema("within", dict.fromkeys(("?x", "?p", "?y"), ("object",)), inside, (head,))
        )
        actions = [schema for step in self._steps if (schema := self._schema(step))]
        predicates = {name: {} for name in ("at", "within", "did", "last")}  # type: ignore[var-annotated]
        return Definition("", members, predicates, actions, axioms, frozenset(init), None, TRUE)

    def _schema(self, step: Step) -> Schema | None:
        traces = self._traces
        needs = self._preconditions.of(step) if traces.uses else set()
        if needs is None:
            return None
        needs = {
            Feature(kind, tuple(step.things[t] if isinstance(t, int) else t for t in terms))
            for kind, terms in needs
        }
        unused = ("with", *["at"] * (not traces.places), *["loose"] * (step.mover in self._piled))
        parts = [self._formula(need) for need in sorted(needs) if need.kind not in unused]
        together = {term for need in needs if need.kind == "with" for term in need.terms} | {
            traces.actor(step)
        } - {""}
        if not (traces.uses and traces.places):
            together = set()
        parts += [Literal(("within", str(name), _HERE)) for name in sorted(map(str, together))]
        effects = [Literal(_done(step))] * (not step.mover)
        if step.mover:
            target = step.target or (_HERE if together else _NOWHERE)
            effects += [
                Literal(("at", step.mover, old), False) for old in sorted(self._holders[step.mover])
            ]
            effects.append(Literal(("at", step.mover, target)))
            parts.append(Literal(("at", step.mover, target), False))
            # To set a thing down beside the kiln is not to put it in the kiln.
            inside = (
                s.target for s in self._steps if s.mover == step.mover and s.target in traces.places
            )
            parts += [Literal(("=", _HERE, place), False) for place in inside if not step.target]
            parts += self._for_moving(step) if traces.uses else ()
        elif other := traces.opposites.get(step.text):
            effects.append(Literal(_done(other), False))
        if not step.mover and (step.text in traces.opposites or not self._is_repeated(step)):
            parts.append(Literal(_done(step), False))
        if traces.uses and len(step.things) > 1 and not step.mover:
            # A cup that was filled with tea may not be fit to fill with cocoa.
            likes = (
                s for s in self._by_form[step.form] if s.things[0] == step.things[0] and s != step
            )
            parts += [Literal(_done(like), False) for like in likes]
        if traces.uses:
            parts += [*self._limits(step), *self._for_piles(step)]
            effects += self._used_up(needs)
        if step.things and traces.uses and AGENT not in traces.travellers:
            thing = step.things[0]
            parts.append(self._in_sequence(step))
            effects += [Literal(("last", thing, form), False) for form in self._by_form if form]
            effects += [
                Literal(("last", thing, step.form)),
                Literal(("last", thing, _NOWHERE), False),
            ]
        parameters: Parameters = {f"?{at}": (f"={thing}",) for at, thing in enumerate(step.things)}
        parameters[_HERE] = (_HERE if together else f"={_NOWHERE}",)
        return Schema(
            step.form, parameters, _all(parts), tuple(Effect({}, TRUE, e) for e in effects)
        )

    def _formula(self, need: Feature) -> Formula:
        kind, terms = need.kind, [*map(str, need.terms)]
        if kind == "at":
            return Literal(("within", *terms))
        if kind == "clear":
            return _all(Literal(("at", thing, terms[0]), False) for thing in self._things)
        if kind == "loose":
            return _any(Literal(("at", terms[0], place)) for place in (*self._places, _NOWHERE))
        if kind == "in":
            put = {step.mover for step in self._steps if step.target == terms[1]}
            things = sorted(put - self._traces.travellers) if terms[0] == ANY else terms[:1]
            things = [t for t in things if terms[0] != ANY or ("at", t, terms[1]) not in self._init]
            return _any(Literal(("at", thing, terms[1])) for thing in things)
        ways = []
        for step in self._by_form[kind]:
            pairs = [*zip(terms, step.things, strict=True)]
            if all(term in (ANY, HERE, thing) for term, thing in pairs):
                there = (Literal(("at", AGENT, thing)) for term, thing in pairs if term == HERE)
                ways.append(_all([Literal(_done(step)), *there]))
        return _any(ways)

    def _for_moving(self, step: Step) -> Iterable[Formula]:
        traces, thing = self._traces, step.mover
        if step.source:
            yield Literal(("at", thing, step.source))
        if traces.is_journey(step):
            if self._has_map:
                ways = ((p, self._ways.get(frozenset((p, step.target)))) for p in self._places)
                yield _any(
                    _all([Literal(("at", thing, p)), *(Literal(_done(s)) for s in sorted(opened))])
                    for p, opened in ways
                    if opened is not None
                )
                # What was open whenever the examples went anywhere may be a door on the way.
                shut = (s for s in self._steps if s.text.startswith(("close", "shut", "lock")))
                yield _all(
                    Literal(_done(s), False)
                    for s in shut
                    if s not in self._travelled_with and _done(s) not in self._init
                )
            return
        # What can be opened must be open, for a thing to go in or come out.
        for holder in sorted(self._holders[thing]):
            if door := traces.steps.get(f"open {holder}"):
                is_open = Literal(_done(door))
                yield (
                    is_open
                    if holder == step.target
                    else _any([is_open, Literal(("at", thing, holder), False)])
                )

    def _in_sequence(self, step: Step) -> Formula:
        """With no agent to follow, each thing's steps must come in an order that an example has.

        A first step needs the thing's own first state, so it must be seen for that very thing,
        unless no example ever prepares a thing for it.
        """
        before: dict[str, set[str]] = defaultdict(set)
        for plan in self._traces.plans:
            last: dict[str, str] = {}
            for other in (other for other in plan if other.things):
                if other.form == step.form:
                    before[last.get(other.things[0], _NOWHERE)].add(other.things[0])
                last[other.things[0]] = other.form
        thing = step.things[0]
        if len(before) > 1 and thing not in before[_NOWHERE]:
            del before[_NOWHERE]
        # Where a thing is moved to is checked by its place, so journeys follow each other freely.
        forms = {*before, *[step.form] * self._traces.is_journey(step)}
        return _any(Literal(("last", thing, form)) for form in sorted(forms))

    def _for_piles(self, step: Step) -> Iterable[Formula]:
        """Where things lie on each other, the examples show which are free at first, and how."""
        traces, piled = self._traces, self._piled
        for thing in piled.intersection(step.things):
            first = [
                use for use in traces.uses if thing in use.step.things and thing not in use.holders
            ]
            above = (
                set.intersection(*({*use.holders} & piled for use in first)) if first else {thing}
            )
            is_moved = Literal(("at", thing, traces.homes.get(thing, START)), False)
            is_free = _all(
                Literal(("at", o, traces.homes.get(o, START)), False) for o in sorted(above)
            )
            yield is_free if first else _any(())
            if step.target == HAND and not step.source:
                is_shown = any(use.step == step for use in first)
                is_on = _any(Literal(("at", thing, other)) for other in sorted(piled))
                is_off = _all(
                    [is_moved, *(Literal(("at", thing, o), False) for o in sorted(piled))]
                )
                later = is_on if step.form.startswith("un") else is_off
                yield (
                    _any([later, *[is_moved._replace(value=True)] * is_shown])
                    if self._has_two_ways
                    else TRUE
                )

    def _limits(self, step: Step) -> Iterable[Formula]:
        """No more may be in hand than ever was, and no switch be set as it never was."""
        traces = self._traces
        other = traces.opposites.get(step.text)
        uses = (
            self._preconditions.uses.get(step.form)
            or self._preconditions.uses[other.form if other else ""]
        )
        if traces.is_journey(step):
            return
        if step.target == HAND:
            uses = [use for use in traces.uses if use.step.target == HAND]
        # What can never be put down may have been used up, and is in no step's way but a taking's.
        held = {t for t in self._portable if step.target == HAND or len(self._holders[t]) > 2}
        most = max(sum(use.holders.get(thing) == HAND for thing in held) for use in uses)
        if most <= (step.target == HAND):
            for group in combinations(sorted(held), most + 1):
                yield _any(Literal(("at", thing, HAND), False) for thing in group)
        seen = {done.form for use in uses for done in use.done} | {
            step.form,
            other.form if other else "",
        }
        for text in () if step.mover else traces.opposites:
            switch = traces.steps[text]
            if (
                switch.form not in seen
                and _done(switch) not in self._init
                and re.match(r"start|\w+ on\b", text)
            ):
                yield Literal(_done(switch), False)

    def _is_repeated(self, step: Step) -> bool:
        return not self._traces.uses or any(plan.count(step) > 1 for plan in self._traces.plans)

    def _used_up(self, needs: set[Feature]) -> list[Literal]:
        """What an example does over again serves one step only."""
        needed = (s for n in needs for s in self._by_form.get(n.kind, ()) if s.things == n.terms)
        return [
            Literal(_done(other), False)
            for other in sorted(needed)
            if other.text not in self._traces.opposites and self._is_repeated(other)
        ]


class _LearnedVocabulary(PddlVocabulary):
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

    def outcome(self, action: Fact, named: Sequence[str]) -> Way:
        step = self._listed[filled(action[0], action[1:])]
        if not step.mover:
            return (Literal(_done(step)),)
        return (Literal(("at", step.mover, step.target or action[-1])),)

    def involved(self, action: Fact) -> frozenset[str]:
        held = {
            fact[1] for fact, value in self.needs(action) if value and fact[::2] == ("at", HAND)
        }
        return frozenset(action[1:]) | held

"""What a step needs: all that was so whenever the examples took its like (Stern and Juba, 2017).

Each use of a template proposes preconditions, and one that any other use contradicts is dropped.
Where a use leaves one unknown, the first state is assumed to meet it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rlsys.lm.words import are_alike, is_function_word
from rlsys.pddl.syntax import Fact
from rlsys.planning.learning.steps import AGENT, HAND, Step
from rlsys.planning.learning.traces import START, Traces, Use, effect_of

ANY = "ANY"
_SPATIAL = ("near", "at", "clear")


class Need(NamedTuple):
    """A lifted precondition."""

    #: One of `_SPATIAL`, or else the template of a step whose effect must hold.
    kind: str
    #: Each is an object, ANY, or the position of one of the step's own objects.
    terms: tuple[str | int, ...]

    @property
    def is_own(self) -> bool:
        return any(isinstance(term, int) for term in self.terms)


class Preconditions:
    def __init__(self, traces: Traces) -> None:
        self._traces = traces
        self._asked = [*map(_asked_for, traces.tasks, traces.plans)]
        # What one template shows of the first state tells the next one more.
        self._learn()
        self._learn()
        traces.homes = {name: START + name for name in sorted(traces.travellers)} | traces.homes
        self._learn()
        self._drop_coincidences()

    def of(self, step: Step) -> list[Need] | None:
        """Return None if the examples give no ground for the step."""
        if step.form in self.needs:
            is_shown = any(use.step == step for use in self.uses[step.form])
            return self.needs[step.form] if is_shown or self._is_like_its_uses(step) else None
        # Switching a thing off is taken to need the place that switching it on does.
        other = self._traces.opposites.get(step.text, step)
        needs = self.needs.get(other.form)
        return None if needs is None else [need for need in needs if need.kind in _SPATIAL]

    def facts(self, need: Need, step: Step) -> list[Fact]:
        """Return the facts that each meet a need. With none, the need does not apply."""
        terms = [step.things[term] if isinstance(term, int) else term for term in need.terms]
        if need.kind in _SPATIAL:
            return [(need.kind, *terms)]
        return [
            effect_of(other)
            for other in self._traces.by_form[need.kind]
            if all(term in (ANY, thing) for term, thing in zip(terms, other.things, strict=True))
        ]

    def _is_like_its_uses(self, step: Step) -> bool:
        """Whether nothing sets a step's objects apart from those that its template was seen with.

        Around one agent, things differ mostly in their places. Otherwise each one's state counts.
        """
        traces, uses = self._traces, self.uses[step.form]
        if AGENT in traces.travellers:
            return True
        # A preparation that cannot be made for this object may have a counterpart.
        for need in self.needs[step.form]:
            if not self.facts(need, step) and all(self.facts(need, use.step) for use in uses):
                return False
        taken = [other for plan in traces.plans for other in plan]
        # An object that no other step names has no state to differ in.
        is_alone = sum(not {*step.things}.isdisjoint(s.things) for s in traces.steps.values()) < 2
        if step.text in traces.opposites or is_alone:
            return True
        known = {
            *traces.homes,
            *traces.homes.values(),
            *(thing for other in taken for thing in other.things),
        }
        if traces.travels(step):
            return known >= {*step.things}
        if step.mover and traces.homes.get(step.mover, START).startswith(START):
            known &= {other.mover for other in taken} | {*step.things[1:]}

        def pending(things: Sequence[str]) -> set[str]:
            own = (other for other in taken if other.things[:1] == things[:1] and not other.mover)
            return {other.form for other in own if other.text not in traces.opposites}

        # What an example does to this object, and to none of those, may have to come first.
        usual = {step.form}.union(*(pending(use.step.things) for use in uses))
        return known >= {*step.things} and (bool(step.mover) or pending(step.things) <= usual)

    def _learn(self) -> None:
        self.uses: dict[str, list[Use]] = defaultdict(list)
        for use in self._traces.uses():
            # A step that only tidies up is taken wherever that happens to suit.
            if self._traces.opposites.get(use.step.text) not in use.before:
                self.uses[use.step.form].append(use)
        self.needs = {}
        for form, uses in self.uses.items():
            proposed = dict.fromkeys(need for use in uses for need in self._proposed(use))
            self.needs[form] = [need for need in proposed if self._survives(need, uses)]

    def _survives(self, need: Need, uses: Sequence[Use]) -> bool:
        traces = self._traces
        known = dict(traces.homes), dict(traces.first_done)
        for use in uses:
            values = {fact: traces.value(fact, use) for fact in self.facts(need, use.step)}
            if not values or any(values.values()):
                continue
            unknown = [fact for fact, value in values.items() if value is None]
            is_vague = ANY in need.terms and (need.terms[0] == ANY or min(values)[0] == "at")
            if is_vague or not unknown:
                traces.homes, traces.first_done = known
                return False
            traces.assume(unknown[0], use)
        return True

    def _proposed(self, use: Use) -> Iterator[Need]:
        traces, step, things = self._traces, use.step, use.step.things

        def lifted(kind: str, names: Sequence[str], other: str = "") -> Need:
            return Need(kind, tuple(things.index(n) if n in things else other or n for n in names))

        is_trip = traces.travels(step)
        if not is_trip:
            yield from (lifted(kind, names) for kind, *names in self._surroundings(use))
        is_handling = HAND in (step.target, step.mover and use.holders.get(step.mover))
        for text, other in traces.opposites.items() if not step.mover else ():
            # A switch on one of its own things was set so from the start, in every use.
            if (
                other.things
                and {*other.things} <= {*things}
                and step.text not in (text, other.text)
            ):
                need = lifted(other.form, other.things)
                uses = self.uses[step.form]
                if all(traces.value(f, u) for u in uses for f in self.facts(need, u.step)):
                    yield need
        for other in use.before:
            is_related = not {*things}.isdisjoint(other.things)
            if (
                not traces.value(effect_of(other), use)
                or (other in self._asked[use.example] or other.form == step.form)
                or (traces.travels(other) and not (other.mover in things and not other.source))
                or (other.mover and (is_trip or other.target == HAND))
                or (is_handling and other.text not in traces.opposites)
            ):
                continue
            if is_related:
                yield lifted(other.form, other.things, ANY)
            elif not (other.mover or is_trip):
                yield lifted(other.form, other.things)

    def _surroundings(self, use: Use) -> Iterator[Fact]:
        """Yield the facts about places that a step may depend on."""
        traces, step, things = self._traces, use.step, use.step.things
        task = traces.tasks[use.example]
        for name in sorted(traces.travellers):
            own = [other for other in use.before if name in other.things]
            has_come = name == AGENT or (own and traces.travels(own[-1]))
            for thing in things:
                is_loaded = name in (step.source, step.target)
                if thing != name and (
                    has_come or (name in things and (is_loaded or thing in traces.places))
                ):
                    yield ("near", name, thing)
        for name, holder in (traces.homes | use.holders).items():
            if name == AGENT:
                # A walk to one of the step's own things is explained by that thing.
                is_needed = not step.mover and all(
                    thing in use.holders or traces.value(("near", AGENT, thing), use) is False
                    for thing in things
                )
            elif holder == HAND:
                is_needed = name in things or not step.mover
            elif holder in things:
                is_needed = name in use.holders and (name in things or name not in task)
            else:
                # One of several numbered places, or one that the task chose, is no workplace.
                is_chosen = re.search(rf"^{START}|\d|\b\w$", holder) or holder in task
                is_fixed = name in use.holders or not (step.mover or AGENT in traces.travellers)
                is_needed = name in things and is_fixed and not is_chosen
            if is_needed:
                yield ("at", name, holder)
        left = {traces.homes.get(name, "") for name in use.holders if name != AGENT}
        emptied = left.intersection(things) if not step.mover else ()
        for holder in sorted({HAND, step.target} - traces.places - {""} | {*emptied}):
            yield ("clear", holder)

    def _drop_coincidences(self) -> None:
        """What one example alone suggests is dropped if another of its steps surely needs it."""

        def is_sure(need: Need, uses: Sequence[Use]) -> bool:
            is_place = need.kind in _SPATIAL and need.terms[1:] != (HAND,)
            return need.is_own or is_place or len({self._traces.tasks[u.example] for u in uses}) > 1

        explained = {
            (use.example, fact)
            for form, uses in self.uses.items()
            for need in self.needs[form]
            if is_sure(need, uses)
            for use in uses
            for fact in self.facts(need, use.step)
        }
        for form, uses in self.uses.items():
            self.needs[form] = [
                need
                for need in self.needs[form]
                if is_sure(need, uses)
                or explained.isdisjoint(
                    (uses[0].example, f) for f in self.facts(need, uses[0].step)
                )
            ]


def _asked_for(task: str, plan: Sequence[Step]) -> list[Step]:
    """Return a step for each part of a task but the last. It is a goal, and prepares nothing."""

    def shared(part: str, step: Step) -> int:
        words = [word for word in re.findall(r"\w+", part) if not is_function_word(word)]
        return sum(are_alike(word, own) for word in words for own in step.text.split())

    parts = re.split(r"\b(?:and|then)\b", task)[:-1] if plan else []
    return [max(plan, key=lambda step: (shared(part, step), not step.mover)) for part in parts]

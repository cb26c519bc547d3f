"""What a step needs: all that was so whenever the examples took its like (Stern and Juba, 2017).

That errs on the safe side. A step that the examples say nothing about is never planned.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rlsys.lm.words import are_alike, is_function_word
from rlsys.planning.learning.traces import AGENT, HAND, Step, Traces, Use

#: Any thing, and the place where the agent is.
ANY, HERE = "ANY", "HERE"
#: A thing, or the position of one in the step.
Term = str | int


class Feature(NamedTuple):
    """Something that may be so before a step."""

    #: "in": a thing is in or on another. "at": it is at a place. "with": two are at one place.
    #: "clear": nothing is in or on it. "loose": it is in or on no other thing.
    #: Otherwise this is the form of a step that was done.
    kind: str
    terms: tuple[Term, ...]

    @property
    def is_own(self) -> bool:
        return any(isinstance(term, int) for term in self.terms)

    @property
    def is_spatial(self) -> bool:
        return self.kind in ("at", "with", "clear", "loose")


class Preconditions:
    def __init__(self, traces: Traces, tasks: Sequence[str]) -> None:
        self._traces, self._tasks = traces, tasks
        self.uses: dict[str, list[Use]] = defaultdict(list)
        seen: dict[str, list[set[Feature]]] = defaultdict(list)
        for use in traces.uses:
            self.uses[use.step.form].append(use)
            seen[use.step.form].append(self._features(use))
        self._common = {form: set.intersection(*each) for form, each in seen.items()}
        #: For a form with one thing in one position: what was so then, beyond the form's own needs.
        self._special: dict[tuple[str, int, str], set[Feature]] = {}
        for form, uses in self.uses.items():
            for use, features in zip(uses, seen[form], strict=True):
                for at, thing in enumerate(use.step.things):
                    self._special[form, at, thing] = (
                        self._special.get((form, at, thing), features) & features
                    )
        self._prune()

    def of(self, step: Step) -> set[Feature] | None:
        """Return None if the examples give no ground for the step."""
        form, opposite = step.form, self._traces.opposites.get(step.text)
        if form not in self._common:
            # Switching a thing off is taken to need what switching it on does.
            is_known = opposite and opposite.form in self._common and opposite.things == step.things
            return self.of(opposite) if opposite and is_known else None
        needs = set(self._common[form])
        for at, thing in enumerate(step.things):
            if (form, at, thing) in self._special:
                needs |= self._special[form, at, thing]
            elif not self._traces.is_journey(step) and thing not in self._traces.places:
                # A new thing may need whatever any of its likes did.
                likes = (each for key, each in self._special.items() if key[:2] == (form, at))
                needs |= {need for each in likes for need in each if at in need.terms}
        return needs

    def _features(self, use: Use) -> set[Feature]:
        traces, things = self._traces, use.step.things
        holders = traces.homes | use.holders

        def term(thing: str) -> Term:
            return things.index(thing) if thing in things else thing

        features, here = set(), traces.place(AGENT, use.holders)
        for step in use.done:
            features.add(
                Feature(step.form, tuple(HERE if term(t) == here else term(t) for t in step.things))
            )
            features.add(
                Feature(step.form, tuple(term(t) if t in things else ANY for t in step.things))
            )
        for thing, holder in holders.items():
            is_put = thing in use.holders or (
                thing in things and use.step.mover != thing and holder in things
            )
            if thing not in traces.travellers and is_put:
                features |= {
                    Feature("in", (term(thing), term(holder))),
                    Feature("in", (ANY, term(holder))),
                }
            elif (
                thing in things
                and thing in traces.movable - traces.travellers
                and holder in traces.places
            ):
                features.add(Feature("in", (term(thing), term(holder))))
        places = {name: traces.place(name, use.holders) for name in (AGENT, *things)}
        for name, place in places.items():
            if place and name not in traces.places:
                features.add(Feature("at", (term(name), place)))
            features |= {
                Feature("with", (term(name), term(o)))
                for o in places
                if o != name and place and places[o] == place
            }
        stacked = traces.movable - traces.travellers
        features |= {
            Feature("clear", (at,))
            for at, thing in enumerate(things)
            if thing in stacked and thing not in holders.values()
        }
        if (
            use.step.mover in stacked
            and not use.step.source
            and traces.place(holders.get(use.step.mover, ""), {}) == holders.get(use.step.mover, "")
        ):
            features.add(Feature("loose", (0,)))
        return features

    def _prune(self) -> None:
        """Drop what was so by chance: for another step of the same example, or for its task."""
        traces = self._traces

        def ground(need: Feature, step: Step) -> Feature:
            return Feature(
                need.kind, tuple(step.things[t] if isinstance(t, int) else t for t in need.terms)
            )

        def words(*texts: Term) -> set[str]:
            return {
                w
                for text in texts
                for w in str(text).split()
                if w.isalnum() and not is_function_word(w)
            }

        def is_sure(need: Feature, use: Use) -> bool:
            tasks = {self._tasks[other.example] for other in self.uses[use.step.form]}
            is_related = need.is_own or words(*need.terms) & words(use.step.text) - words(
                use.step.form.split()[0]
            )
            return bool(is_related) or (len(tasks) > 1 and need in self._common[use.step.form])

        reasons: dict[int, set[Feature]] = defaultdict(set)
        asked: dict[int, set[Feature]] = defaultdict(set)
        for use in traces.uses:
            step = use.step
            special = (self._special[step.form, at, thing] for at, thing in enumerate(step.things))
            needs = self._common[step.form].union(*special)
            undone = traces.opposites.get(step.text, step)
            sure = {ground(need, step) for need in needs if is_sure(need, use)} - {undone[1:3]}
            reasons[use.example] |= sure | {
                Feature(n.kind, (ANY, *n.terms[1:])) for n in sure if n.terms[1:] == (HAND,)
            }
            task = words(self._tasks[use.example].lower())
            if not step.mover and any(are_alike(step.form.split()[0], word) for word in task):
                reasons[use.example].add(Feature(step.form, step.things))
                asked[use.example].add(Feature(step.form, step.things))

        def is_needed(need: Feature, uses: Sequence[Use]) -> bool:
            is_explained = all(ground(need, use.step) in reasons[use.example] for use in uses)
            return need.is_spatial or any(is_sure(need, use) for use in uses) or not is_explained

        def is_chance(need: Feature, uses: Sequence[Use]) -> bool:
            """Taking and putting need a way in, and not what else was once done to the thing."""
            step = uses[0].step
            if (
                need.is_spatial
                or need.kind == "in"
                or len({self._tasks[u.example] for u in uses}) > 1
            ):
                return False
            if step.mover and not traces.is_journey(step):
                return not any(s.form == need.kind for s in traces.opposites.values())
            return ground(need, step) in asked[uses[0].example] and need.is_own

        for (form, at, thing), needs in self._special.items():
            uses = [use for use in self.uses[form] if use.step.things[at] == thing]
            is_last = at == len(uses[0].step.things) - 1
            self._special[form, at, thing] = {
                need
                for need in needs - self._common[form]
                if not (need.is_spatial or need.kind == "in" or ANY in need.terms)
                and (at in need.terms or (is_last and not need.is_own and is_needed(need, uses)))
                and not is_chance(need, uses)
            }
        for form, needs in self._common.items():
            kept = {need for need in needs if is_needed(need, self.uses[form])}
            # That some other thing is somewhere else is no need.
            kept -= {
                n
                for n in kept
                if n.kind == "in"
                and not (n.is_own or n.terms[1] == HAND or str(n.terms[1]) in form)
            }
            # To fire the kiln, it does not matter what is in it.
            contents = {
                n for n in kept if n.kind == "in" and n.terms[1] != HAND and n.terms[0] != ANY
            }
            contents = {need for need in contents if isinstance(need.terms[0], str)}
            needs, kept = needs - contents, kept - contents
            # A need with a wildcard adds nothing to the same need with its thing, and goes with it.
            vague = {
                Feature(
                    n.kind,
                    tuple(
                        t if isinstance(t, int) or (n.kind == "in" and at) else ANY
                        for at, t in enumerate(n.terms)
                    ),
                )
                for n in needs
                if ANY not in n.terms
            }
            vague |= {
                Feature("in", (ANY, n.terms[1]))
                for n in needs
                if n.kind == "in" and ANY not in n.terms
            }
            kept = {need for need in kept if ANY not in need.terms or need not in vague}
            self._common[form] = self._generalised(form, kept)

    def _generalised(self, form: str, needs: set[Feature]) -> set[Feature]:
        """Drop a particular place, where being with the step's own things explains it."""
        traces, uses = self._traces, self.uses[form]
        step = uses[0].step
        if traces.is_journey(step):
            return {
                need
                for need in needs
                if not need.is_spatial
                and (need.kind != "in" or (need.terms[1] == HAND and len(uses) > 2))
            }
        if step.mover and not step.target:
            needs = {need for need in needs if need.is_spatial or need.kind == "in"}
        fixed = [
            at
            for at in range(len(step.things))
            if all(use.step.things[at] not in traces.movable for use in uses)
        ]
        is_with_fixture = any(need.kind == "with" and need.terms[0] in fixed for need in needs)
        if not (is_with_fixture or (step.mover and (step.target in (HAND, "") or not fixed))):
            return needs
        # Nor does it matter where a thing lay, if it was only ever taken from where it is at first.
        is_unmoved = all(use.step.things[0] not in use.holders for use in uses)
        is_unmoved &= all(need.terms[0] == 0 for need in needs if need.kind == "in")
        homes = {need for need in needs if need.kind == "in" and need.terms[1] in traces.places}
        return {need for need in needs if need.kind != "at" and not (is_unmoved and need in homes)}

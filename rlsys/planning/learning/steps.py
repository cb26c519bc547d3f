"""Parse a list of actions by its wording: each step's template, its objects, and what it moves."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from rlsys.lm.words import PREPOSITION
from rlsys.planning.wording import filled, is_move, is_releasing, is_taking

#: No object has these names, since steps are in lower case.
AGENT, HAND = "AGENT", "HAND"
# In "rack a" and "stack a on b", "a" is a name.
_SMALL = re.compile(rf"(?:{PREPOSITION}|up|down|out|back|away|the|an?(?= (?!{PREPOSITION} )\w\w)) ")

#: A template such as "put {} in {}", and its objects.
_Parse = tuple[str, tuple[str, ...]]


class Step(NamedTuple):
    text: str
    form: str
    things: tuple[str, ...]
    #: What it moves, from where and to where. With no target, the thing is set down where it is.
    mover: str = ""
    source: str = ""
    target: str = ""


def parsed(actions: Sequence[str]) -> dict[str, Step]:
    parses = _without_constants(_split_further({text: _chunked(text) for text in actions}))
    steps = [_with_move(Step(text, *parse)) for text, parse in parses.items()]
    # What comes off a vehicle stays where the vehicle is. What comes off anything else is in hand.
    vehicles = {step.mover for step in steps if is_journey(step)}
    places = {step.target for step in steps if is_journey(step)}
    for at, step in enumerate(steps):
        if step.mover in places:
            steps[at] = Step(*step[:3])
        elif step.source and not step.target and step.source not in vehicles:
            steps[at] = step._replace(target=HAND)
    return {step.text: step for step in steps}


def is_journey(step: Step) -> bool:
    """Whether a step takes a thing to a place, and does not put it in or on another."""
    return bool(step.mover and re.search(r"\bto (?:the )?{}", step.form))


def _chunked(text: str) -> _Parse:
    """The objects are the runs of words between the verb, the prepositions and the articles."""
    verb, *words = text.split()
    is_small = (bool(_SMALL.match(" ".join(words[at:]) + " ")) for at in range(len(words)))
    runs = [
        (small, " ".join(word for word, _ in run))
        for small, run in groupby(zip(words, is_small, strict=True), lambda pair: pair[1])
    ]
    form = " ".join([verb, *(run if small else "{}" for small, run in runs)])
    return form, tuple(run for small, run in runs if not small)


def _slots(parses: Iterable[_Parse]) -> dict[tuple[str, int], set[str]]:
    slots = defaultdict(set)
    for form, things in parses:
        for at, thing in enumerate(things):
            slots[form, at].add(thing)
    return slots


def _split_further(parses: dict[str, _Parse]) -> dict[str, _Parse]:
    """Cut "comet hay" in two, if each of its likes begins or ends with another object."""
    known = {thing for _, things in parses.values() for thing in things}

    def halves(thing: str) -> tuple[str, ...]:
        cuts = ((thing[: gap.start()], thing[gap.end() :]) for gap in re.finditer(" ", thing))
        return next((pair for pair in cuts if not known.isdisjoint(pair)), ())

    double = {slot for slot, things in _slots(parses.values()).items() if all(map(halves, things))}
    result = {}
    for text, (form, things) in parses.items():
        parts = [halves(t) if (form, at) in double else (t,) for at, t in enumerate(things)]
        gaps = (" ".join(["\0"] * len(part)) for part in parts)
        result[text] = filled(form, gaps).replace("\0", "{}"), sum(parts, ())
    return result


def _without_constants(parses: dict[str, _Parse]) -> dict[str, _Parse]:
    """A word that nothing ever stands in for is part of the verb, as in "take payment from"."""
    varying = {t for things in _slots(parses.values()).values() if len(things) > 1 for t in things}
    result = {}
    for text, (form, things) in parses.items():
        form = filled(form, ("\0" if thing in varying else thing for thing in things))
        result[text] = form.replace("\0", "{}"), tuple(t for t in things if t in varying)
    return result


def _with_move(step: Step) -> Step:
    text, form, things = step[:3]
    before = [words.removesuffix(" the ").split()[-1:] for words in form.split("{}")]
    links = {"".join(link): thing for link, thing in zip(before, things, strict=False)}
    source = links.get("from") or links.get("of") or ""
    if things and (is_move(text) or re.fullmatch(r"\w+ from {} to {}", form)):
        return step._replace(mover=AGENT, source=source, target=things[-1])
    if not things or re.fullmatch(PREPOSITION, before[0][0]):
        return step
    goals = [t for link, t in links.items() if re.fullmatch("(?:in|on)?to|in|on|at|inside", link)]
    if is_taking(text) and not goals:
        return step._replace(mover=things[0], source=source, target=HAND)
    if goals or source or is_releasing(text):
        return step._replace(mover=things[0], source=source, target="".join(goals[:1]))
    return step

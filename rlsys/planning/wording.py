"""The little English grammar that the planner knows: how a step names its deed and its things."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

_PARTICLE = "(?:to|at|on|off|up|down|out|in|back|into|over|with|from|of)"
LINK = "(?:in|on|into|onto|to|from|with|at|under|over|through|against|inside|out of)"
# In "stack a on b" and "stack a b", "a" is a name.
_THE = rf"(?: (?:the|an?(?! {LINK} | \w\d*\b))(?= ))?"
DETERMINER = r"(?:the|an?|some|any|my|your|our|his|her|their|this|that|these|those|both|all)"
SMALL_WORD = re.compile(rf"{DETERMINER}|{_PARTICLE}|{LINK}|and|or|for|it|them|me|i|you\w*|\w+'\w+")
_STEP = re.compile(
    rf"(\S+(?: {_PARTICLE}(?!\S))*+{_THE}+) (.+?)(?:( {LINK}{_THE}) (.+?))?( {_PARTICLE})?"
)
_OPPOSITE_WORDS = (
    *({"open", "close"}, {"open", "shut"}, {"on", "off"}, {"in", "out"}, {"start", "stop"}),
    {"raise", "lower"},
    {"up", "down"},
    {"put", "on", "take", "off"},
)
_TAKING = re.compile(r"(?:grab|grasp|take|get|fetch|collect|lift|pick(?: up)?|unstack) (?:the )?{}")
_RELEASING = re.compile(r"(?:drop|put back|(?:put|set) down|return|unload|release) (?:the )?{}")


def plain(text: str) -> str:
    """Return the spelling that the planner works in: "Find TV_stand." becomes "find tv stand"."""
    return " ".join(text.lower().replace("_", " ").split()).rstrip(". ")


def letters(step: str) -> str:
    return re.sub(r"\b(?:the|an?)\b|[\s-]", "", step)


@lru_cache(maxsize=2**16)
def split(step: str) -> tuple[str, tuple[str, ...]]:
    """Return a step's form and its things: "put {} in {}", and ("milk", "fridge")."""
    if not (match := _STEP.fullmatch(step)):
        return step, ()
    verb, first, link, second, particle = match.groups("")
    form = f"{verb} {{}}{link}{' {}' if link else ''}{particle}"
    return form, (first, second) if link else (first,)


def things_in(steps: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(thing for step in steps for thing in split(step)[1]))


def exchange(step: str, things: Mapping[str, str]) -> str:
    """Return the step with some things in place of others, be it admissible or not."""
    form, old = split(step)
    return filled(form, [things.get(thing, thing) for thing in old])


def filled(form: str, things: Iterable[str]) -> str:
    for thing in things:
        form = form.replace("{}", thing, 1)
    return form


def with_articles(step: str) -> str:
    things = {thing: f"the {thing}" for thing in split(step)[1]}
    return step if " the " in step else exchange(step, things)


def reworded(text: str) -> str:
    """Return one wording for the commonest verbs: "turn the fan on" is "switch on the fan"."""
    text = re.sub(r"^(turn|switch|pick|put|take) (.+) (on|off|up)$", r"\1 \3 \2", text)
    text = re.sub(r"^turn (?=on |off )", "switch ", text)
    text = re.sub(r"^(?:walk|go|head)(?: over)? to ", "go to ", text)
    taking = r"^(?:pick up|take(?! off)|get|fetch|grab) (?:out )?(.+?)"
    return re.sub(taking + r"(?: out| (?:out of|from)(?: \w+){1,2})?$", r"take \1", text)


def is_move(step: str) -> bool:
    return bool(
        re.match(r"(?:go|walk|run|move|drive|fly|travel|sail|roll|head|navigate) to ", step)
    )


def is_approach(step: str) -> bool:
    """Whether a step only leads up to others, and so says little of a task."""
    return is_move(step) or step.startswith(("find ", "turn to ", "point at "))


def is_taking(step: str) -> bool:
    return bool(_TAKING.match(split(step)[0]))


def is_releasing(step: str) -> bool:
    return bool(_RELEASING.fullmatch(split(step)[0]))


def are_opposite(first: str, second: str) -> bool:
    """Whether two steps are like "open door" and "close door", or "take cup" and "drop cup"."""
    (form, things), (other, its_things) = split(first), split(second)
    if things != its_things or len(things) != 1:
        return False
    puts_back = is_taking(first) != is_taking(second) and is_releasing(first) != is_releasing(
        second
    )
    return puts_back or are_opposite_forms(form, other)


def are_opposite_forms(form: str, other: str) -> bool:
    differing = set(form.split()) ^ set(other.split())
    return differing in _OPPOSITE_WORDS or f"un{form}" == other or f"un{other}" == form


def direction_of(preposition: str) -> int:
    """Return 1 for a preposition of destination, -1 for one of origin, and otherwise 0."""
    return (preposition in ("to", "into", "onto")) - (preposition in ("from", "off"))

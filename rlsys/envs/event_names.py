"""What the names of an environment's events say of them."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

#: The event that ends an episode badly.
FAIL = "fail"
#: The event of staying in place, which "when the gate is open" then asks for.
WAIT = "wait"

_PAIRS = (
    ("left", "right"),
    ("up", "down"),
    ("north", "south"),
    ("east", "west"),
    ("forward", "backward"),
    ("toward", "away from"),
)
_ANTONYMS = dict(_PAIRS) | {second: first for first, second in _PAIRS}
DIRECTION = "|".join(_ANTONYMS)
_DIRECTION = re.compile(rf"(?<![a-z])({DIRECTION})(?![a-z])")
_SIDES = (("left", "west"), ("right", "east"))
_SAME_WAYS = (*_SIDES, ("up", "north"), ("down", "south"))


def opposite(name: str, names: Sequence[str]) -> str | None:
    """Return the event that undoes this one, such as "move right" for "move left"."""
    swapped = _DIRECTION.sub(lambda match: _ANTONYMS[match[0]], name.lower())
    return next((other for other in names if other != name and other.lower() == swapped), None)


def same_way(word: str) -> set[str]:
    """Return "left" and "west" for either of them, and so on."""
    return next(({*words} for words in _SAME_WAYS if word in words), set())


def is_approach(name: str) -> bool:
    return name.lower().startswith("toward ")


def is_retreat(name: str) -> bool:
    return name.lower().startswith("away from ")


def is_deed(name: str) -> bool:
    """Coming nearer to a thing, going away from it, or failing is nothing to achieve."""
    return not (is_approach(name) or is_retreat(name) or name == FAIL)


def is_direction(name: str, names: Sequence[str]) -> bool:
    return opposite(name, names) is not None and not is_approach(name) and not is_retreat(name)


def lacks_its_side(name: str, text: str) -> bool:
    """Whether an event goes to a side that a text does not name. No other word implies a side."""
    own, words = _DIRECTION.findall(name.lower()), re.findall(r"[a-z]+", text.lower())
    return any(
        set(side) & set(own)
        and not any(word in text or get_close_matches(word, words, 1, 0.75) for word in side)
        for side in _SIDES
    )

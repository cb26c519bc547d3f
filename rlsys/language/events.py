"""What the names of an environment's events tell the ordered potential."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

#: The event that ends an episode badly.
FAIL = "fail"

_PAIRS = (
    ("left", "right"),
    ("up", "down"),
    ("north", "south"),
    ("east", "west"),
    ("forward", "backward"),
    ("toward", "away from"),
)
_ANTONYMS = dict(_PAIRS) | {second: first for first, second in _PAIRS}
_DIRECTION = re.compile(rf"(?<![a-z])({'|'.join(_ANTONYMS)})(?![a-z])")
_SIDES = (("left", "west"), ("right", "east"))


def opposite(name: str, names: Sequence[str]) -> str | None:
    """Return the event that undoes this one, such as "move right" for "move left"."""
    swapped = _DIRECTION.sub(lambda match: _ANTONYMS[match[0]], name.lower())
    return next((other for other in names if other != name and other.lower() == swapped), None)


def is_approach(name: str) -> bool:
    return name.lower().startswith("toward ")


def is_retreat(name: str) -> bool:
    return name.lower().startswith("away from ")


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

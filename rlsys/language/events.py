"""What the names of an environment's events tell the ordered potential."""

import re
from collections.abc import Sequence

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


def opposite(name: str, names: Sequence[str]) -> str | None:
    """Return the event that undoes this one, such as "move right" for "move left"."""
    swapped = _DIRECTION.sub(lambda match: _ANTONYMS[match[0]], name.lower())
    return next((other for other in names if other != name and other.lower() == swapped), None)


def is_approach(name: str) -> bool:
    return name.lower().startswith("toward ")


def is_retreat(name: str) -> bool:
    return name.lower().startswith("away from ")

"""The wording of household steps, such as "put milk in fridge"."""

import re
from functools import lru_cache
from typing import NamedTuple

_WITHOUT_THING = ("sleep", "stand up", "wake up")
_WITH_THING = re.compile(
    r"((?:walk|run|turn) to|(?:look|point) at|(?:sit|lie|type|put|switch) on|(?:switch|take) off"
    r"|plug (?:in|out)|put back|find|grab|drop|open|close|push|pull|touch|squeeze|cut|eat|drink"
    r"|read|watch|greet|wash|rinse|scrub|wipe) (.+)"
)
_WITH_TWO_THINGS = re.compile(r"(put|pour) (.+?) (on|in|into) (.+)")


class Action(NamedTuple):
    #: The step with "{}" in place of each thing, such as "put {} in {}".
    form: str
    things: tuple[str, ...]


@lru_cache(maxsize=2**16)
def parse(step: str) -> Action | None:
    """Split a lower-case step into its form and its things, or return None if it has no form."""
    if step in _WITHOUT_THING:
        return Action(step, ())
    if match := _WITH_THING.fullmatch(step):
        return Action(f"{match[1]} {{}}", (match[2],))
    if match := _WITH_TWO_THINGS.fullmatch(step):
        return Action(f"{match[1]} {{}} {match[3]} {{}}", (match[2], match[4]))
    return None

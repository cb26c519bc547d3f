"""The `[env.events]` table of a job file: events in English, and where each comes from."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rlsys.job.section import Section

MAX_EVENTS = 200
MAX_NAME_CHARACTERS = 80
SOURCES = ("observation", "info", "function")

_Scalar = bool | int | float | str
_PIECE = re.compile(r"\.?([^.\[\]]+)|\[([^\[\]]+)\]")
_INDEX = re.compile(r"(-?\d+)|(-?\d+)?\s*:\s*(-?\d+)?")


def parse_path(path: str | int) -> tuple[Any, ...]:
    """Return the keys and indices in "image[3, 5, :2]" or "agent.position[0]"."""
    text, keys, at = str(path).strip(), list[Any](), 0
    while at < len(text):
        if not (piece := _PIECE.match(text, at)):
            raise ValueError('write a key, with any indices after it, as in "image[3, 5]"')
        found = [_key(part.strip()) for part in ([piece[1]] if piece[1] else piece[2].split(","))]
        keys.append(found[0] if len(found) == 1 else tuple(found))
        at = piece.end()
    return tuple(keys)


def _key(text: str) -> int | slice | str:
    if not (index := _INDEX.fullmatch(text)):
        return text.strip("'\"")
    whole, start, stop = (None if number is None else int(number) for number in index.groups())
    return slice(start, stop) if whole is None else whole


def _readable(path: str | int) -> str | int:
    parse_path(path)
    return path


#: Names a part of an observation or of `info`. The empty one is the whole.
PartPath = Annotated[str | int, AfterValidator(_readable)]


class EventSource(Section):
    """An event happens on a step on which all that is given here holds."""

    observation: PartPath | None = None
    info: PartPath | None = None
    function: str | None = None
    action: int | str | list[int | str] | None = None
    reward: float | Literal["positive", "negative"] | None = None
    equals: _Scalar | list[_Scalar] | None = None
    above: float | None = None
    below: float | None = None
    was: _Scalar | list[_Scalar] | None = None
    becomes: _Scalar | list[_Scalar] | None = None
    change: Literal["up", "down", "any"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, cls):
            return given
        if not isinstance(given, dict):
            raise ValueError('say where it comes from, as in { info = "opened" } or { action = 3 }')
        if unknown := [key for key in given if key not in cls.model_fields]:
            raise ValueError(f"it has no key {unknown[0]!r}. Use {', '.join(cls.model_fields)}")
        return given

    @model_validator(mode="after")
    def _complete(self) -> Self:
        sources = [name for name in SOURCES if getattr(self, name) is not None]
        if len(sources) > 1:
            raise ValueError(f"it has both {sources[0]} and {sources[1]}. Remove one")
        if not sources and (self.compares or self.tests):
            raise ValueError(f"it names no value to watch. Add one of {', '.join(SOURCES)}")
        if not sources and self.action in (None, []) and self.reward is None:
            raise ValueError(f"it has no source. Add one of {', '.join(SOURCES)}, action, reward")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError(
                f"no value is above {self.above:g} and below {self.below:g}. For either, name two "
                "events"
            )
        if self.function is not None and not re.fullmatch(r"[\w.]+:\w+", self.function):
            raise ValueError('write its function as "module:name"')
        return self

    @property
    def tests(self) -> bool:
        """Whether it asks what the value is now."""
        return (self.equals, self.above, self.below) != (None, None, None)

    @property
    def compares(self) -> bool:
        """Whether it asks how the value changed."""
        return (self.was, self.becomes, self.change) != (None, None, None)


def _named_in_words(events: dict[str, EventSource]) -> dict[str, EventSource]:
    seen = set()
    for name in events:
        words = " ".join(re.findall(r"[^\W_]+", name.lower()))
        if not re.search(r"[^\W\d_]", name) or len(name) > MAX_NAME_CHARACTERS:
            raise ValueError(
                f'name each event in a few words, such as "take the key", unlike {name[:40]!r}'
            )
        if words in seen:
            raise ValueError(f"two events are called {words!r}. Rename one")
        seen.add(words)
    return events


Events = Annotated[
    dict[str, EventSource],
    Field(
        max_length=MAX_EVENTS,
        description="Events for language rewards, each a name in English with its source, as "
        '`"take the key" = { info = "has_key", becomes = true }`.',
    ),
    AfterValidator(_named_in_words),
]
InstructionPath = Annotated[
    PartPath | None,
    Field(description="The part of the observation that holds each episode's own instruction."),
]

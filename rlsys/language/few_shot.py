"""An environment's own wordings, each with the events that it is about."""

import re
from collections.abc import Sequence
from pathlib import Path

from rlsys.core.errors import InputError, suggest
from rlsys.core.files import MIB, read_text
from rlsys.lm.model import SEPARATOR, Shot

#: The answers that are no events.
NOTHING, BACK = "nothing", "go back"


def spoken(name: str) -> str:
    """Write "PickUp" and "pick_up" as "pick up"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def read_examples(path: str | Path, event_names: Sequence[str]) -> tuple[Shot, ...]:
    """Read lines such as "hop up for the coin -> jump; take the coin"."""
    known, examples = [*map(spoken, event_names), NOTHING, BACK], []
    for number, line in enumerate(read_text(path, "file of examples", MIB).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        wording, _, answer = line.rpartition("->")
        phrases = tuple(filter(None, map(spoken, answer.split(SEPARATOR))))
        if not (wording.strip() and phrases):
            raise InputError(f'{path}, line {number}: write a wording, "->", and its events.')
        if unknown := next((phrase for phrase in phrases if phrase not in known), None):
            raise InputError(
                f"{path}, line {number}: there is no event {unknown!r}. {suggest(unknown, known)}"
            )
        examples.append(Shot(wording.strip().lower(), phrases))
    return tuple(examples)

"""Model-written wordings with the events that they mean, from `lessons.txt`."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from rlsys.lm.model import SEPARATOR, Shot


def spoken(name: str) -> str:
    """Write "PickUp" and "pick_up" as "pick up"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def examples_within(phrases: Collection[str]) -> list[Shot]:
    """Return the few-shot examples whose answers need no other phrases."""
    return [turn for turn in _read("") if set(turn.phrases) <= set(phrases)]


def examples_in_form() -> list[Shot]:
    """Return few-shot examples from a made-up world, which show how to answer in any."""
    return _read("* ")


def examples_about(phrases: Sequence[str]) -> list[Shot]:
    """Return other wordings of those phrases that have a common form, such as "take the X"."""
    return [
        Shot(wording.replace("X", match.groupdict().get("thing", "")), [phrase])
        for wording, (form,) in _read("+ ")
        for phrase in phrases
        if (match := re.fullmatch(form.replace("X", "(?P<thing>.+)"), phrase))
    ]


@cache
def _read(mark: str) -> list[Shot]:
    text = Path(__file__).with_name("lessons.txt").read_text("utf-8")
    pairs = re.findall(rf"^{re.escape(mark)}(\w.*) -> (.*)$", text, re.MULTILINE)
    return [Shot(wording, answer.split(f"{SEPARATOR} ")) for wording, answer in pairs]

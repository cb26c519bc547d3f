"""Model-written wordings with the events that they mean, from `lessons.txt`."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path

from rlsys.lm.model import SEPARATOR, Turn


def spoken(name: str) -> str:
    """Write "PickUp" and "pick_up" as "pick up"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def lessons_within(phrases: Collection[str]) -> list[Turn]:
    """Return the lessons whose answers need no other phrases."""
    return [turn for turn in _read(starred=False) if set(turn.phrases) <= set(phrases)]


def lessons_in_form() -> list[Turn]:
    """Return lessons from a made-up world, which show how to answer in any."""
    return _read(starred=True)


@cache
def _read(starred: bool) -> list[Turn]:
    lines = Path(__file__).with_name("lessons.txt").read_text("utf-8").splitlines()
    pairs = (line.split(" -> ") for line in lines if line and not line.startswith("#"))
    return [
        Turn(wording.removeprefix("* "), answer.split(f"{SEPARATOR} "))
        for wording, answer in pairs
        if wording.startswith("*") == starred
    ]

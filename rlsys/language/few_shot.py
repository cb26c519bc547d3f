"""Model-written wordings with the events that they mean, from `lessons.txt`."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from rlsys.lm.model import SEPARATOR, FewShotExample


def spoken(name: str) -> str:
    """Write "PickUp" and "pick_up" as "pick up"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def examples_within(phrases: Collection[str]) -> list[FewShotExample]:
    """Return the lessons whose answers need no other phrases."""
    return [turn for turn in _read("") if set(turn.phrases) <= set(phrases)]


def examples_in_form() -> list[FewShotExample]:
    """Return lessons from a made-up world, which show how to answer in any."""
    return _read("* ")


def examples_about(phrases: Sequence[str]) -> list[FewShotExample]:
    """Return other wordings of those phrases that have a common form, such as "take the X"."""
    return [
        FewShotExample(wording.replace("X", match.groupdict().get("thing", "")), [phrase])
        for wording, (form,) in _read("+ ")
        for phrase in phrases
        if (match := re.fullmatch(form.replace("X", "(?P<thing>.+)"), phrase))
    ]


@cache
def _read(mark: str) -> list[FewShotExample]:
    text = Path(__file__).with_name("lessons.txt").read_text("utf-8")
    pairs = re.findall(rf"^{re.escape(mark)}(\w.*) -> (.*)$", text, re.MULTILINE)
    return [FewShotExample(wording, answer.split(f"{SEPARATOR} ")) for wording, answer in pairs]

"""Cut an instruction into steps, in the order in which they are meant."""

import re
from typing import NamedTuple

from rlsys.lm.order import in_order, tidied


class InstructionStep(NamedTuple):
    text: str
    #: How often to do it, as in "jump twice".
    times: int
    #: True if it says what not to do, and None if it may, as "avoid the rope" does.
    forbids: bool | None


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_JUMPS = _words("jump hop leap")
_VERBS = _JUMPS | _words(
    "ascend avoid bring carry catch climb collect come continue cross deliver descend dodge drop "
    "enter fall fetch get go grab head move open pass pick proceed reach return run slide stay "
    "stop take travel turn unlock use wait walk"
)
# These are a whole step alone, where "go" in "go climb" is not.
_WHOLE = _JUMPS | _words("stop wait")
_DIRECTIONS = _words("left right up down north south east west")
# A verb after one of these goes on with the same step: "jump to get the key".
_BINDERS = _words("a by can keep must not of should the to until while will without you don't")
# A direction after one of these says where something is: "the ladder on the left".
_LOCATORS = _words("at from in on pick")
_FILLERS = _words(
    "a also and at but finally first he i just last must need needs next now of please should so "
    "that the then to towards toward we will you your"
)
_NUMBERS = {"twice": 2, "both": 2, "two": 2, "thrice": 3, "three": 3, "four": 4, "five": 5}
_MAX_TIMES, _OFTEN = 20, 8
_REPEATS = re.compile(r"\bkeeps? \w+ing\b|repeatedly|after (?:an|the )other|(?:several|many) times")

_AND = re.compile(r"[,&+/]|\s-\s|\b(?:and|but)\b|(?=\bwithout\b)")
_FORBIDS = re.compile(
    r"\b(?:don'?t|(?:do|must|should) ?n[o']?t|never|not to|without|"
    r"(?:stay|keep|steer)(?:s|ing)? (?:off|away|clear|out))\b"
)
# "Don't forget the key" asks for the key.
_URGES = re.compile(r"\b(?:forget|hesitate|afraid|miss)")
_NEGATIVE = re.compile(r"n't\b|\b(?:no|not|alone|instead|rather|(?:avoid|refrain|forbid)\w*)\b")


def parse_steps(instruction: str) -> list[InstructionStep]:
    """Return the steps. "Before you walk left, get down the rope" starts with the rope."""
    pieces = in_order(tidied(instruction), _AND.split, _split_run_on)
    return [InstructionStep(text, _times(text.split()), _forbids(text)) for text, *_ in pieces]


def _forbids(step: str) -> bool | None:
    if _FORBIDS.search(step):
        return not _URGES.search(step)
    return None if _NEGATIVE.search(step) else False


def _split_run_on(piece: str) -> list[str]:
    """Split where a new verb or a second direction starts: "climb down move left jump twice"."""
    steps: list[list[str]] = [[]]
    words = re.findall(r"[^\W_]+(?:'[^\W_]+)?", piece)
    for index, word in enumerate(words):
        current = steps[-1]
        starts = current and (_new_verb(current, words[index:]) or _new_direction(current, word))
        # A "don't" holds for all that follows it.
        if starts and not _FORBIDS.search(" ".join(current)):
            lead: list[str] = []
            while current and current[-1] in _FILLERS:
                lead.insert(0, current.pop())
            steps.append(lead)
        steps[-1].append(word)
    return [" ".join(step) for step in steps if not all(_is_filler(word) for word in step)]


def _is_filler(word: str) -> bool:
    return word in _FILLERS or word.isdigit()


def _verb(word: str) -> str | None:
    stems = (word, word.removesuffix("s"))
    return next((stem for stem in stems if stem in _VERBS), None)


def _direction(word: str) -> str | None:
    stem = word.removesuffix("s").removesuffix("ward")
    return stem if stem in _DIRECTIONS else None


def _new_verb(current: list[str], ahead: list[str]) -> bool:
    if _verb(ahead[0]) is None or current[-1] in _BINDERS:
        return False
    content = [word for word in current if word not in _FILLERS]
    if ahead[0] not in _VERBS and _VERBS.intersection(content):
        # After an order, "moves" or "heads" is what something else does or is.
        return False
    if not any(map(_verb, content)):
        # "Down climb the ladder" is one step, and "down go left" is two.
        return any(map(_direction, content)) and (
            len(content) > 1 or any(map(_direction, ahead[1:3]))
        )
    last = _verb(content[-1])
    return last is None or last in _WHOLE or (len(content) > 1 and _verb(ahead[0]) in _JUMPS)


def _new_direction(current: list[str], word: str) -> bool:
    direction = _direction(word)
    if direction is None or _LOCATORS.intersection(current[-2:]):
        return False
    named = [_direction(earlier) for earlier in current if _direction(earlier)]
    return bool(named) and direction != named[-1]


def _times(words: list[str]) -> int:
    for word, following in zip(words, [*words[1:], ""], strict=True):
        count = int(word) if word.isdecimal() and len(word) < 4 else _NUMBERS.get(word)
        if count and not following.startswith(("step", "second", "pixel", "square", "cell")):
            return min(count, _MAX_TIMES)
    return _OFTEN if _REPEATS.search(" ".join(words)) else 1

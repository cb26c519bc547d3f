"""Cut English into pieces, in the order in which they are meant.

A small model reads "A after B" as A and then B, so rules do this part.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

_FIRST = r"but first|before (?:that|this)\b(?! \w+ is)|beforehand(?=,? \w)"
_THEN = (
    r"→|-+>|\b(?:then|thn|next(?! to\b)(?<!the next)(?<!to next)|after (?:that|this|which)"
    r"|afterwards?|(?<!\bi )(?<!\bwe )(?<!ve )finally"
    r"|lastly|followed by|(?:once|when) (?:that|this|it)(?:'s| is) done)\b"
)
_BREAK = re.compile(rf"(?P<then>{_THEN})|[.;:!?\n]|(?=\b(?:{_FIRST}))")
_EARLIER = re.compile(rf"\W*(?:{_FIRST})")
_EARLIEST = re.compile(r"^\W*(?:and |but )?first\b|\b(?:first|beforehand)\W*$")
_LATEST = re.compile(r"(?<!the )(?<!at )\blast\W*$")
_WHEN = (
    r"when|as soon as|once(?= (?:you|he|it|they|the|at|on|all|both|every\w*|\w+ (?:is|are|has))\b)"
)
_SUBORDINATE = re.compile(
    r"\b(?:only |just )?(?:(?P<before>befor+e?|prior to)|afte?r(?! (?:an|the )other)"
    rf"|(?P<when>{_WHEN}))\b"
)


class Piece(NamedTuple):
    text: str
    #: Where it stands in the whole text.
    start: int
    #: Whether the text puts it after the pieces before it. Otherwise it is merely written later.
    follows: bool = False


Splitter = Callable[[str], list[str]]


def tidied(text: str) -> str:
    """Return lower case with single spaces, and "then" for the numbers of a list."""
    text = re.sub(r"[^\S\n]+", " ", text.lower().replace("’", "'"))
    # A list counts from 1 after a break. In "go to room 2. Wait", the number is no list's.
    pattern, number = r"(?:^|(?<=[\n:.!?]))\s*(?:step )?\(?1[.):](?=\s)", 1
    while found := re.search(pattern, text):
        text, number = (
            f"{text[: found.start()]}{' then' * (number > 1)}{text[found.end() :]}",
            number + 1,
        )
        pattern = rf"(?<=\S)\s(?:step )?\(?{number}[.):](?=\s+(?!{number}[.)])\w)"
    return text


def in_order(text: str, split: Splitter, refine: Splitter = lambda text: [text]) -> list[Piece]:
    """Return the pieces of a tidied text. "Before you walk, get down" starts with "get down".

    Args:
        split: Cuts a stretch that has no word of order into parts of itself, at "and" and the like.
        refine: Cuts such a part further, or drops it.
    """

    def listed(start: int, end: int) -> list[Piece]:
        first, middle, last = list[Piece](), list[Piece](), list[Piece]()
        for part in split(text[start:end]):
            start = text.index(part, start)
            group = first if _EARLIEST.search(part) else last if _LATEST.search(part) else middle
            group += [Piece(each, start) for each in refine(part)]
            start += len(part)
        return _chain(first, middle, last)

    def ordered(start: int, end: int) -> list[Piece]:
        if (match := _SUBORDINATE.search(text, start, end)) is None:
            return listed(start, end)
        comma = text.find(",", match.end(), end)
        earlier, main = list[Piece](), listed(start, match.start())
        named = ordered(match.end(), end if comma < 0 else comma)
        later = [] if comma < 0 else ordered(comma + 1, end)
        # "A, and after B, C" opens a new sentence, whereas "A, after B" reorders this one.
        opens = re.search(r"(?:\band|,)\W*$", text[start : match.start()])
        if not main or (opens and (later or len(named) > 1)):
            earlier = main
            if later:
                main, later = later, []
            else:
                named, main = named[:1], named[1:]
        elif not match["before"]:
            # "After" reorders the step that it follows, and leaves the steps before that alone.
            earlier, main = main[:-1], main[-1:]
            if match["when"]:
                named, later = named[:1], named[1:] + later
        return earlier + (_chain(main, named) if match["before"] else _chain(named, main)) + later

    groups: list[list[Piece]] = []
    start, follows = 0, False
    for match in (*_BREAK.finditer(text), None):
        end = match.start() if match else len(text)
        earlier = _EARLIER.match(text, start, end)
        if pieces := ordered(earlier.end() if earlier else start, end):
            is_first = not earlier and _EARLIEST.search(text[start:end])
            at = 0 if is_first else max(len(groups) - bool(earlier), 0)
            groups.insert(
                at, _following(pieces) if follows or _LATEST.search(pieces[0].text) else pieces
            )
            groups[at + 1 : at + 2] = map(_following, groups[at + 1 : at + 2])
            follows = bool(is_first) and len(groups) == 1
        if match:
            start, follows = match.end(), follows or bool(match["then"])
    return [piece for group in groups for piece in group]


def _following(pieces: list[Piece]) -> list[Piece]:
    return [piece._replace(follows=True) for piece in pieces[:1]] + pieces[1:]


def _chain(*groups: list[Piece]) -> list[Piece]:
    pieces: list[Piece] = []
    for group in groups:
        pieces += _following(group) if pieces else group
    return pieces

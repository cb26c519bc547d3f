"""Which events does a clause name in their own words?"""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import NamedTuple

from rlsys.envs.event_names import DIRECTION, same_way
from rlsys.lm.words import is_function_word, is_light, lemmas, roots, unglued

#: How alike a word that no dictionary has must be to an event's, to be a slip for it.
_SLIP = 0.75
_GOING = {"go", "move"}
_LOCATION = re.compile(rf"\b(?:on|at|from) (?:the|your) (?:{DIRECTION})\b(?! \w)")
_MEANS = re.compile(r"\b(?:uses?|using|with|by|via) (?:(?!to\b|and\b)\w+ ?)+")


class Mention(NamedTuple):
    """Some words of a clause, and the events that have them all."""

    phrases: tuple[str, ...]
    #: Whether they are all the words of its one event.
    is_whole: bool
    #: Whether they are all but its verb, as in "cut the engine" for "fire the engine".
    lacks_verb: bool = False


class Lexicon:
    def __init__(self, phrases: Sequence[str]) -> None:
        self._words = {phrase: own for phrase in phrases if (own := frozenset(_telling(phrase)))}
        self._known = sorted(frozenset[str]().union(*self._words.values()))
        #: The nouns of the events' names, which are not their verbs.
        self.things = sorted(
            {word for phrase in phrases for word in phrase.split()[1:] if "NOUN" in lemmas(word)}
            - set(re.findall(DIRECTION, " ".join(phrases)))
        )

    def mentions(self, text: str) -> tuple[list[Mention], str]:
        """Return the mentions in their order, with a means before its end, and the other words.

        "The main engine" has more of "fire the main engine" than of "fire the left engine", so it
        mentions only the first. "The engines" mentions both.
        """
        text = _LOCATION.sub("", text)
        words = _telling(" ".join([*_MEANS.findall(text), _MEANS.sub(" ", text)]))
        meant = [self._meant(word) for word in words]
        said = frozenset[str]().union(*meant)
        # A verb such as "take" says nothing by itself.
        firm = frozenset[str]().union(*(self._meant(word) for word in words if not is_light(word)))
        groups: dict[frozenset[str], list[str]] = {}
        for phrase, own in self._words.items():
            if (shared := own & said) == own or shared & firm:
                groups.setdefault(shared, []).append(phrase)

        def place(shared: frozenset[str]) -> int:
            """Words that other mentions share, as in "the red and the blue door", don't count."""
            others = frozenset[str]().union(*(each for each in fullest if each != shared))
            return next(at for at, found in enumerate(meant) if found & (shared - others or shared))

        fullest = [shared for shared in groups if not any(shared < other for other in groups)]
        mentions = []
        for shared in sorted(fullest, key=place):
            whole = [
                phrase
                for phrase in groups[shared]
                if self._words[phrase] == shared and _has_path(phrase, text)
            ]
            first, *others = phrases = tuple(whole or groups[shared])
            lacks_verb = not others and self._words[first] - shared == {first.split()[0]}
            mentions.append(Mention(phrases, len(whole) == 1, lacks_verb))
        return mentions, " ".join(w for w in words if not (self._meant(w) or is_light(w)))

    def _meant(self, word: str) -> frozenset[str]:
        """Return the events' words that a word is a form of, or a slip for."""
        found = [own for own in self._known if not _forms(own).isdisjoint(_forms(word))]
        if not found and not lemmas(word):
            found = get_close_matches(word, self._known, 1, _SLIP)
        return frozenset(found or same_way(word) & {*self._known})


def _has_path(phrase: str, text: str) -> bool:
    """Only "through" tells "go through the door" from whatever else is done to a door."""
    verb, path, *_ = *phrase.split(), ""
    return (
        verb not in _GOING
        or not is_function_word(path)
        or path in re.findall(r"\w+", text)
        or bool(re.fullmatch(DIRECTION, path))
    )


def _telling(text: str) -> list[str]:
    """Return the words that tell events apart, which "the" and "go" do not."""
    words = (part for word in re.findall(r"[^\W_]+(?:'\w+)?", text) for part in unglued(word))
    return [
        w
        for w in words
        if re.fullmatch(DIRECTION, w) or not (is_function_word(w) or roots(w) & _GOING)
    ]


def _forms(word: str) -> frozenset[str]:
    """Those of "safely" have "safe", and those of "upwards" have "up"."""
    stem = re.sub(r"(?<=\w{4})(?:ly|y)$|(?<=\w\w)(?<!to)(?<!for)wards?$|(?<=ward)s$", "", word)
    return frozenset({word} if re.fullmatch(DIRECTION, word) else roots(word)) | {stem}

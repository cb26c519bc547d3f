"""The readings that a clause's objects allow: each frame that accounts for them all."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from rlsys.lm.words import PREPOSITION, are_alike, is_function_word, lemmas
from rlsys.planning.reading.mentions import MARK, Mention, Scope
from rlsys.planning.reading.vocabulary import Frame, Row, Vocabulary
from rlsys.planning.wording import direction_of

PARTICLES = {"on", "off", "in", "out", "down", "away", "up"}
DESTINATIONS = ("to", "into", "onto", "in", "on", "at", "inside", "within")
BELOW = ("under", "underneath", "beneath", "below")
_PLACES = ("in", "on", "at", "inside", "within", "from", "off", "of")
_MEANS = ("with", "using", "by", "via", "at", "in", "on", *BELOW)


class Argument(NamedTuple):
    mention: Mention
    preposition: str = ""
    #: Where it stands among the clause's words, or None if it goes without saying.
    at: int | None = None


class Phrase(NamedTuple):
    """A clause's words, with a mark for each argument that it states."""

    words: tuple[str, ...]
    arguments: tuple[Argument, ...]
    is_imperative: bool

    @property
    def content(self) -> list[str]:
        """The words that say what is to be done, and not how."""
        words = (word for word in self.words if word != MARK and not is_function_word(word))
        return [
            w for w in words if w == "only" or not (w.endswith("ly") and {*lemmas(w)} == {"ADV"})
        ]

    @property
    def particles(self) -> set[str]:
        taken = {each.at - 1 for each in self.arguments if each.at and each.preposition}
        return {word for at, word in enumerate(self.words) if at not in taken} & PARTICLES

    def about(self, number: int, members: tuple[str, ...]) -> "Phrase":
        """Return it with other objects for one argument."""
        arguments, mention = [*self.arguments], Mention(members, Scope.ALL, members, is_named=True)
        arguments[number] = arguments[number]._replace(mention=mention)
        return self._replace(arguments=(*arguments,))


class Candidate(NamedTuple):
    frame: Frame
    #: The place of each argument in the frame's rows, or None if it has none.
    places: tuple[int | None, ...]
    rows: tuple[Row, ...]
    value: bool = True
    #: A place that the clause leaves open and this reading fills.
    filled: int | None = None

    @property
    def bound(self) -> list[int]:
        return [at for at in self.places if at is not None]

    @property
    def named(self) -> list[int]:
        return sorted(at for at in (*self.places, self.filled) if at is not None)

    def pairs(self, phrase: Phrase) -> list[tuple[Argument, int]]:
        """Return each argument that has a place, with that place."""
        both = zip(phrase.arguments, self.places, strict=True)
        return [(argument, at) for argument, at in both if at is not None]


def preposition_before(words: Sequence[str]) -> str:
    """In "switch on the lamp", the word after the verb is a particle and no preposition."""
    word, is_verb_first = (
        "".join(words[-1:]),
        words[:1] != [MARK] and not any(map(is_function_word, words[:1])),
    )
    is_particle = word in PARTICLES and len(words) == 2 and is_verb_first
    return word if re.fullmatch(PREPOSITION, word) and not is_particle else ""


def candidates_of(vocabulary: Vocabulary, phrase: Phrase) -> Iterator[Candidate]:
    for frame in vocabulary.frames:
        choices = [[None, *_places(frame, argument)] for argument in phrase.arguments]
        for places in product(*choices):
            pairs = Candidate(frame, places, ()).pairs(phrase)
            allowed = {at: argument.mention.members for argument, at in pairs}
            if len(allowed) < len(pairs) or _moves_a_place(frame, pairs):
                continue
            # "Take A off B" and "A should be off B" deny "A on B".
            value = frame.is_action or all(direction_of(a.preposition) >= 0 for a, _ in pairs)
            candidate = Candidate(frame, places, (*frame.matching(allowed),), value)
            spare = (number for number, at in enumerate(places) if at is None)
            if candidate.rows and all(role_of(vocabulary, phrase, candidate, n) for n in spare):
                yield candidate


def _places(frame: Frame, argument: Argument) -> Iterator[int]:
    direction = direction_of(argument.preposition)
    for at, column in enumerate(frame.columns):
        agrees = (
            direction * frame.directions[at] >= 0
            if frame.is_action
            else direction >= 0 or frame.is_placing
        )
        if agrees and not column.keys().isdisjoint(argument.mention.members):
            yield at


def _moves_a_place(frame: Frame, pairs: Sequence[tuple[Argument, int]]) -> bool:
    """Whether "move the tap to the shelf" is read as a move from the tap to the shelf."""
    if [argument.preposition for argument, _ in pairs] != ["", "to"]:
        return False
    (_, first), (_, last) = pairs
    is_route = frame.directions[first] < 0 < frame.directions[last]
    return is_route and not frame.columns[first].keys().isdisjoint(frame.columns[last])


def role_of(vocabulary: Vocabulary, phrase: Phrase, candidate: Candidate, number: int) -> str:
    """Return what an argument with no place in the frame is there for, or "" if for nothing.

    It may be in the frame's own "name", say which "members" are meant, or be a "means".
    """
    mention, preposition, at = phrase.arguments[number]
    if at is None:
        return ""
    # The "can" of `fill-can` is the watering can, but `saddled` does not say which saddle.
    head = mention.said[-1]
    is_unique = not mention.is_named or sum(name.endswith(head) for name in vocabulary.objects) < 2
    if is_unique and any(are_alike(head, own) for own in candidate.frame.words):
        return "name"
    named = {row[place] for row in candidate.rows for place in candidate.bound}
    following = "".join(phrase.words[at + 1 : at + 2])
    is_related = any(vocabulary.are_related(member, named) for member in mention.members)
    if is_related and (preposition in _PLACES if preposition else following == MARK):
        return "members"
    # After "put A", a place is where it goes.
    is_goal = phrase.words[0] in ("put", "place", "set") and preposition not in ("with", "using")
    if preposition in _MEANS and not is_goal:
        actions = vocabulary.actions_in(candidate.frame, candidate.rows)
        if any(not vocabulary.involved(action).isdisjoint(mention.members) for action in actions):
            return "means"
    return ""


def is_in_order(phrase: Phrase, candidate: Candidate) -> bool:
    """Whether the frame has the arguments as the clause does. "A under B" is "B on A"."""
    pairs = sorted(candidate.pairs(phrase), key=lambda pair: bool(pair[0].preposition))
    inverse = {*BELOW, "by"} - {*candidate.frame.words}
    order = [at for _, at in pairs]
    return order == sorted(order, reverse=any(a.preposition in inverse for a, _ in pairs))


def fit(phrase: Phrase, candidate: Candidate) -> tuple[int, ...]:
    """How well the arguments suit their places. The higher, the better."""
    frame, pairs = candidate.frame, candidate.pairs(phrase)
    row = first_rows(phrase, candidate)[0]
    ways = [direction_of(a.preposition) or a.preposition in DESTINATIONS for a, _ in pairs]
    directions = [frame.directions[at] for _, at in pairs]
    return (
        -sum(a.mention.members.index(row[at]) for a, at in pairs if a.mention.scope is Scope.FIRST),
        is_in_order(phrase, candidate),
        sum(way * direction for way, direction in zip(ways, directions, strict=True)),
        sum(argument.preposition.removesuffix("to") in frame.words for argument, _ in pairs),
        sum(directions),
        -sum(candidate.bound),
    )


def first_rows(phrase: Phrase, candidate: Candidate) -> list[Row]:
    """Return the rows that have the first member that fits, of each argument."""
    pairs = candidate.pairs(phrase)
    ranks = {row: [a.mention.members.index(row[at]) for a, at in pairs] for row in candidate.rows}
    best = min(ranks.values())
    return [row for row, rank in ranks.items() if rank == best]

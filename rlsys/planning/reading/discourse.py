"""Turn a clause's text into a phrase, with what its lists and pronouns stand for."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rlsys.lm.clauses import Clause
from rlsys.lm.words import is_function_word, lemmas
from rlsys.planning.goal import NoPlan
from rlsys.planning.reading.candidates import Argument, Phrase, preposition_before
from rlsys.planning.reading.mentions import MARK, THING, Mention, Scope
from rlsys.planning.reading.vocabulary import Vocabulary

LIST = rf"{THING}(?:(?:,? (?:and|or|nor|plus|[&+])|,) {THING})*"
PRONOUNS = ("it", "that", "them", "they", "both", "these", "those")
_MOST_ARGUMENTS = 5


class Discourse:
    """What one request has named so far. Clauses must come as they are written."""

    def __init__(self, vocabulary: Vocabulary, mentions: list[Mention]) -> None:
        self._vocabulary, self.mentions = vocabulary, mentions
        #: The arguments of each clause.
        self.earlier: list[Sequence[Argument]] = []
        self.last_command: Phrase | None = None

    def named(self, text: str) -> list[Mention]:
        return [self.mentions[int(mark[1:])] for mark in re.findall(THING, text)]

    def shown(self, text: str) -> str:
        return repr(re.sub(THING, lambda mark: self.named(mark[0])[0].text, text))

    def note(self, text: str) -> None:
        self.earlier.append([Argument(mention) for mention in self.named(text)])

    @contextmanager
    def aside(self) -> Iterator[None]:
        """No later pronoun refers to what is read in here."""
        earlier, last = [*self.earlier], self.last_command
        try:
            yield
        finally:
            self.earlier, self.last_command = earlier, last

    def phrase(self, text: str, is_imperative: bool, following: Sequence[Clause] = ()) -> Phrase:
        text = re.sub(r"\b(?:all|both|each) of (?=th)|(?<=them) (?:all|both)\b", "", text)
        text = re.sub(r"\b(?:it|that)'s\b", "it is", re.sub(r"\bthey're\b", "they are", text))
        parts = re.findall(rf"{LIST}|[\w']+", text)
        stated = {name for each in self.named(text) if each.is_named for name in each.members}
        words, arguments = list[str](), list[Argument]()
        for part, after in zip(parts, [*parts[1:], ""], strict=False):
            mention, preposition = None, preposition_before(words)
            is_alone = part in ("it", "them", "they") or "NOUN" not in lemmas(after)
            if part.startswith(MARK):
                mention = self.joined(part)
            elif part in PRONOUNS and is_alone and not (part == "both" and arguments):
                mention = self._referent(part, stated, following)
            elif part == "there" and words and (mention := self._place()):
                words, preposition = words[: len(words) - bool(preposition)], preposition or "at"
                words.append(preposition := preposition.replace("over", "to"))
            if mention:
                arguments.append(Argument(mention, preposition, len(words)))
            words.append(MARK if mention else part)
        if len(arguments) > _MOST_ARGUMENTS:
            raise NoPlan(f"{self.shown(text)} names too many things. Use shorter sentences.")
        if not words:
            raise NoPlan("A part of it has no words. Say it another way.")
        return Phrase(tuple(words), tuple(arguments), is_imperative)

    def joined(self, text: str) -> Mention:
        """Return one mention for a list."""
        mentions = self.named(text)
        if fault := next((mention.fault for mention in mentions if mention.fault), None):
            raise NoPlan(fault)
        recent = [a.mention for each in self.earlier[::-1] for a in each if a.mention.is_named]
        kind = self._vocabulary.kind_of(mentions[-1].members)
        for at, mention in enumerate(mentions):
            # "The door" is the one just named. In "the east and west doors", "east" is a door.
            known = [name for each in recent for name in each.members if name in mention.members]
            like = tuple(name for name in mention.members if name in kind)
            if mention.scope is Scope.ONE and (known or like):
                members = (known[0],) if known else like
                mentions[at] = mention._replace(members=members, is_named=bool(known))
        if len(mentions) == 1:
            return mentions[0]
        if any(len(each.members) > 1 and each.scope is not Scope.ALL for each in mentions):
            raise NoPlan(f"It is unclear which objects {self.shown(text)} means. Name each.")
        members = (*dict.fromkeys(name for each in mentions for name in each.members),)
        said = tuple(word for each in mentions for word in each.said)
        excluded = tuple(name for each in mentions for name in each.excluded)
        scope = Scope.ANY if " or " in text else Scope.ALL
        return Mention(members, scope, said, is_named=True, excluded=excluded)

    def with_implied(self, phrase: Phrase, following: Sequence[Clause]) -> Phrase | None:
        """Supply the object of "wash and dry the cup", or of "have the cup washed and dried"."""
        if phrase.arguments and (
            phrase.content[1:] or not all(a.preposition for a in phrase.arguments)
        ):
            return None
        ahead = [each for clause in following[:2] for each in re.findall(LIST, clause.text)[:1]]
        verb = phrase.words[0]
        is_base = verb in lemmas(verb).get("VERB", (verb,)) and not is_function_word(verb)
        is_shared = (
            ahead
            and is_base
            and not phrase.content[1:]
            and not re.search(r"[.;!?]", following[0].opening)
        )
        if is_shared and not phrase.arguments:
            mention = self.joined(ahead[0])
        elif earlier := next(filter(None, self.earlier[::-1]), None):
            mention = earlier[0].mention
        else:
            return None
        return phrase._replace(arguments=(Argument(mention), *phrase.arguments))

    def instead(self, text: str) -> Phrase | None:
        """Return the last command, with a list's objects in place of those most like them."""
        if not ((phrase := self.last_command) and phrase.arguments):
            return None
        members = self.joined(text).members
        kinds = [
            self._vocabulary.kind_of((*members, *a.mention.members[:1])) for a in phrase.arguments
        ]
        return phrase.about(kinds.index(min(kinds, key=len)), members)

    def _place(self) -> Mention | None:
        """Return what "there" may mean, the likeliest first."""
        earlier = [argument for each in self.earlier[::-1] for argument in each]
        earlier.sort(key=lambda argument: not argument.preposition)
        places = dict.fromkeys(a.mention.members[0] for a in earlier if len(a.mention.members) == 1)
        return Mention((*places,), Scope.FIRST, ("there",)) if places else None

    def _referent(self, word: str, stated: set[str], following: Sequence[Clause]) -> Mention | None:
        """Return what "it" or "them" means: the last clause's things, or else the next one's."""
        groups = [[argument.mention for argument in each] for each in self.earlier[::-1] if each]
        groups = groups or [*filter(None, (self.named(clause.text) for clause in following))][:1]
        if not groups:
            return None
        if word in ("it", "that"):
            singles = (
                m for g in groups for m in g if len(m.members) == 1 or m.scope is Scope.FIRST
            )
            if names := dict.fromkeys(n for m in singles for n in m.members if n not in stated):
                return Mention((*names,), Scope.FIRST, (word,))
        elif many := [
            m for g in groups[:2] for m in g if len(m.members) > 1 and m.scope is Scope.ALL
        ]:
            return many[0]
        elif len(groups) == len(groups[0]) == 1:
            return groups[0][0]
        raise NoPlan(f"It is unclear what {word!r} means. Name the object.")

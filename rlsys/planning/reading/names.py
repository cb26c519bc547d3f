"""What a domain's objects may be called: by name, kind, part of a name, property or synonym."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from rlsys.lm.words import (
    NUMBERS,
    are_alike,
    is_function_word,
    lemmas,
    roots,
    singular,
    unglued,
    words_of,
)
from rlsys.planning.models import LazyModels
from rlsys.planning.reading.vocabulary import Vocabulary

#: A noun is checked against the names that are this similar to it, and must follow this surely.
_SIMILAR, _SURE = 0.45, 0.8
_MOST_CHECKED, _MISSPELT = 8, 0.82


class Rank(IntEnum):
    """Of names that are equally long, the one of the lowest rank is meant."""

    OBJECT = 0
    KIND = auto()
    PART = auto()
    ANYTHING = auto()


class Name(NamedTuple):
    rank: Rank
    words: tuple[str, ...]
    members: tuple[str, ...]


class Names:
    def __init__(self, vocabulary: Vocabulary, models: LazyModels) -> None:
        self.vocabulary, self._models = vocabulary, models
        self.words = {name: words_of(re.sub(r"^the[-_ ]", "", name)) for name in vocabulary.objects}
        kinds = {words_of(re.sub("^(?:is|has)[-_]", "", k)): v for k, v in vocabulary.kinds.items()}
        # The objects of an untyped "blocksworld" are blocks.
        if len(kinds) == 1 and (noun := re.match(r"[a-z]{3,}?s(?=world|\b|_)", vocabulary.name)):
            kinds[(noun[0],)] = vocabulary.objects
        kinds = {words[-1:]: members for words, members in kinds.items()} | kinds
        self._kinds = {words: (*members,) for words, members in kinds.items() if words}
        names = [Name(Rank.OBJECT, words, (name,)) for name, words in self.words.items() if words]
        names += [Name(Rank.KIND, *entry) for entry in self._kinds.items()]
        names += [Name(Rank.PART, words, (*members,)) for words, members in self._parts().items()]
        self._by_root: dict[str, list[Name]] = defaultdict(list)
        for name in names:
            for root in roots(name.words[0]):
                self._by_root[root].append(name)
        self._known = sorted(
            {word for name in names for word in name.words} | vocabulary.frame_roots
        )

    def spelled(self, tokens: Sequence[str], at: int) -> Iterator[tuple[Name, int]]:
        """Yield the names that the tokens from here spell, each with its end."""

        def token(at: int) -> str:
            word = "".join(tokens[at : at + 1]).removesuffix("'s")
            return NUMBERS.get(word, word)

        for name in {name for root in roots(token(at)) for name in self._by_root.get(root, ())}:
            end = at
            for number, word in enumerate(name.words):
                end += number > 0 and token(end) in ("-", "_", "#")
                is_plural = are_alike(token(end), word) and "s" in (token(end)[-1:], word[-1])
                if token(end) != NUMBERS.get(word, word) and not is_plural:
                    break
                end += 1
            else:
                yield name, end

    def numbered(self, number: str, among: Sequence[str]) -> tuple[str, ...]:
        """Return the objects whose names are one word and this number or letter."""
        return tuple(
            name for name in among if self.words[name][1:] == (NUMBERS.get(number, number),)
        )

    def is_known(self, word: str) -> bool:
        return not roots(word).isdisjoint(self._known)

    def unglued(self, word: str) -> str:
        """Split a word as the domain's own names are split."""
        if lemmas(word) or self.is_known(word):
            return word
        parts = unglued(word)
        return " ".join(parts) if all(map(self.is_known, parts)) else word

    def respelled(self, word: str) -> str:
        """Return the domain's word for one that is in no dictionary and nearly the same."""
        is_word = lemmas(word) or is_function_word(word) or self.is_known(word) or word[:2] == "un"
        if is_word or len(word) < 4 or not word.isalpha():
            return word
        jumbled = [known for known in self._known if sorted(known) == sorted(word)]
        return [*jumbled, *difflib.get_close_matches(word, self._known, 1, _MISSPELT), word][0]

    def synonym(self, noun: str, is_many: bool) -> Name | None:
        """Return the object or kind that a noun stands for, as "lorry" does for a truck."""
        kinds = {words: members for words, members in self._kinds.items() if words != ("object",)}
        plain = {words: (name,) for name, words in self.words.items() if not re.search(r"\d", name)}
        names = {" ".join(words): members for words, members in {**plain, **kinds}.items()}
        texts = list(names)
        if not texts:
            return None

        def fitting(texts: Sequence[str]) -> list[str]:
            pairs = [(f"there is a {text}", f"there is a {singular(noun)}") for text in texts]
            verdicts = self._models.entailment.judge(pairs) if pairs else []
            return [text for text, (yes, _) in zip(texts, verdicts, strict=True) if yes > _SURE]

        encoder = self._models.encoder
        similarity = encoder.encode_cached(texts) @ encoder.encode([singular(noun)])[0]
        nearest = (-similarity).argsort(kind="stable")[:2]
        if not (found := fitting([texts[at] for at in nearest if similarity[at] > _SIMILAR])):
            return None
        members = tuple(dict.fromkeys(member for text in found for member in names[text]))
        if (is_many or len(found) > 1) and len(names[found[0]]) == 1:
            # "The plants" are a whole kind or nothing: a member that is missed is a wrong plan.
            members = (*self.vocabulary.kind_of(members),)
            texts = [" ".join(self.words[member]) for member in members]
            if len(texts) > _MOST_CHECKED or fitting(texts) != texts:
                return None
        return Name(Rank.KIND, (noun,), members)

    def having(self, word: str) -> Callable[[str], bool] | None:
        """Return the first state's test for a property such as "dirty" or "not labelled"."""
        vocabulary, value, word = self.vocabulary, not word.startswith("not "), word.split()[-1]
        found = []
        for frame in vocabulary.frames:
            own = [w for w in frame.words if w not in ("is", "has", *vocabulary.kind_roots)]
            own = own or [*frame.words]
            if not frame.is_action and frame.arity == len(own) == 1:
                found += [(0, frame.name, value)] * are_alike(own[0], word)
                found += [(1, frame.name, not value)] * are_alike(own[0], word.removeprefix("un"))
        _, predicate, is_so = min(found, default=(0, "", True))
        return (lambda name: ((predicate, name) in vocabulary.facts) == is_so) if found else None

    def described(
        self, members: Sequence[str], word: str, noun: str, others: Sequence[str]
    ) -> tuple[str, ...]:
        """Return the members of which an adjective is true, or none if that cannot be told.

        A word that the domain lacks may mean one that it has, or its opposite. The request's
        `others` come first: beside "intact tyres", "flat tyres" are those that are not intact.
        """
        if test := self.having(word):
            return tuple(filter(test, members))
        frames = [f for f in self.vocabulary.frames if f.arity == 1 and not f.is_action]
        frames = [f for f in frames if not f.columns[0].keys().isdisjoint(members)]
        frames = [f for f in frames if {*f.words} <= {*others}] or frames[:_MOST_CHECKED]
        subject, is_verb = f"the {singular(noun)}", word.endswith("s") and "VERB" in lemmas(word)
        said = f"{subject} {word}" if is_verb else f"{subject} is {word}"
        pairs = [(said, f"{subject} is {' '.join(frame.words)}") for frame in frames]
        verdicts = [
            *zip(frames, self._models.entailment.judge(pairs) if pairs else (), strict=True)
        ]
        found = [(frame, True) for frame, (yes, _) in verdicts if yes > _SURE]
        found = found or [(frame, False) for frame, (_, no) in verdicts if no > _SURE]
        facts = self.vocabulary.facts
        sets = {tuple(m for m in members if ((f.name, m) in facts) == value) for f, value in found}
        return sets.pop() if len(sets) == 1 else ()

    def _parts(self) -> dict[tuple[str, ...], list[str]]:
        """Return the short names: "crate" for "crate1", and "red" among several crates."""
        parts, heads = defaultdict(list), Counter(words[-1:] for words in self.words.values())
        for name, words in self.words.items():
            stem = tuple(word for word in words if not (word.isdigit() or len(word) == 1))
            found = {words[at:] for at in range(1, len(words))} | {stem, stem[-1:]}
            if heads[words[-1:]] > 1 or words[-1:] in self._kinds:
                found.add(words[:-1])
            for part in found - {words, ()}:
                if part[0].isalpha() and len(part[0]) > 1 and not is_function_word(part[0]):
                    parts[part].append(name)
        return parts

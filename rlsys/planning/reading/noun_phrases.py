"""Find the noun phrases that name a domain's objects, and put a mark in place of each."""

import re
from collections.abc import Sequence
from itertools import pairwise

from rlsys.lm.clauses import EXCEPT
from rlsys.lm.order import tidied
from rlsys.lm.words import (
    AUXILIARY,
    DETERMINER,
    NUMBERS,
    PREPOSITION,
    can_be,
    is_function_word,
    is_light,
    is_plural,
    lemmas,
    roots,
)
from rlsys.planning.reading.mentions import MARK, THING, Mention, Scope
from rlsys.planning.reading.names import Name, Names, Rank

_TOKEN = re.compile(r"[^\W\d_]+(?:'[a-z]+)?|\d+|[^\w\s]|\n|_")
_REWRITES = (
    (r"\b(?:on ?top of|atop|upon)\b", "on"),
    (r"\b(?:out|off) of\b", "from"),
    (r"\binside of\b", "inside"),
    (r" with (?=(?:its|their|the) \w+(?: \w+)? (?:\w+ed|open|shut)\b *(?:[,.]|$))", " and "),
    (r"\bwhichever (\w+) (?=is|has)", r"the \1 that "),
    (r"\bno(?:thing|body)\b", "no anything"),
    (
        r"(?<!ould )(?<!can )\b(every|any|some)(?:one|body)\b(?! (?:needs|has|should|must) )",
        r"\1thing",
    ),
    (r"\bwhoever\b", "whatever"),
    (r"\b(?:him|he|she)\b", "it"),
    (
        rf"\bher\b(?= *(?:$|[^\w ]|(?:{PREPOSITION}|{DETERMINER}|up|down|out|back|and|then)\b))",
        "it",
    ),
    (r" (?:the whole time|throughout|at all times)\b", ""),
)
_ANYTHING = re.compile(r"(?:every|any|some)thing(?:'s)?|whatever(?:'s)?|things|items|stuff")
_UNIVERSAL, _INDEFINITE = {"all", "every", "each", "both"}, {"a", "an", "any", "either", "1"}
_OTHERS = ("other", "remaining", "else")
_EXCEPTION = re.compile(
    rf"({THING}),? \(?(?:{EXCEPT}|but|bar)(?: not)? "
    rf"({THING}(?:(?:, {THING})*,? (?:and|or) {THING})?)[,)]?"
)


def marked(request: str, names: Names) -> tuple[str, list[Mention]]:
    """Return the request in lower case, with a mark for each mention and its number."""
    text = tidied(request.replace(MARK, ""))
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = re.sub(r"[a-z]{6,}", lambda word: names.unglued(word[0]), text)
    found = list(_TOKEN.finditer(text))
    gaps = [text[one.end() : other.start()] for one, other in pairwise(found)]
    return _Scan(names, [names.respelled(token[0]) for token in found], [*gaps, ""]).run()


def _is_determiner(word: str) -> bool:
    return bool(re.fullmatch(rf"{DETERMINER}|either|single|\d+", NUMBERS.get(word, word)))


class _Scan:
    def __init__(self, names: Names, tokens: list[str], gaps: list[str]) -> None:
        self._names, self._vocabulary = names, names.vocabulary
        self._tokens, self._gaps = tokens, gaps
        #: What has been read, as words and marks, each with the space after it.
        self._out: list[tuple[str, str]] = []
        self._mentions: list[Mention] = []
        self._modifiers: list[list[str]] = []
        self._aliases: dict[str, Name | None] = {}

    def run(self) -> tuple[str, list[Mention]]:
        for word, noun in pairwise(self._tokens):
            self._learn_alias(word, noun)
        at = 0
        while at < len(self._tokens):
            if not self._is_joined(at) and (found := self._name_at(at)):
                at = self._add(*found, at)
            else:
                self._out.append((self._tokens[at], self._gaps[at]))
                at += 1
        self._mentions = [*map(self._narrowed, self._mentions, self._modifiers)]
        text = "".join(word + gap for word, gap in self._out)
        text = re.sub(rf"({THING}) ?(?:-+>|→|=>) ?(?={THING})", r"\1 to ", text)
        text = re.sub(rf"({THING}) where ({THING})(?: (?:is|are)(?: \w+ed)?)?", self._located, text)
        return _EXCEPTION.sub(self._excepted, text), self._mentions

    def _word(self, at: int) -> str:
        return self._tokens[at] if 0 <= at < len(self._tokens) else ""

    def _last(self, back: int = 1) -> str:
        return self._out[-back][0] if len(self._out) >= back else ""

    def _mention(self, mark: str) -> Mention | None:
        return self._mentions[int(mark[1:])] if mark.startswith(MARK) else None

    def _starts_name(self, at: int) -> bool:
        return any(self._names.spelled(self._tokens, at))

    def _is_joined(self, at: int) -> bool:
        """Whether a token goes on the word before it, as the "2" of "b1-2" does."""
        before = "".join(self._word(n) + self._gaps[n] for n in range(max(at - 2, 0), at))
        after = self._word(at) + "".join(self._gaps[at : at + 1]) + self._word(at + 1)
        return bool(re.search(r"\w-?$", before) and re.match(r"-?\w", after))

    def _learn_alias(self, word: str, noun: str) -> None:
        """An unknown noun after a property is of the kind that has it, as in "intact tyres"."""
        members = self._vocabulary.kinds.get(word)
        if (
            members
            and can_be("ADJ", word)
            and can_be("NOUN", noun)
            and not self._names.is_known(noun)
        ):
            kinds = (
                k
                for name, k in self._vocabulary.kinds.items()
                if name != word and {*members} <= {*k}
            )
            self._aliases |= dict.fromkeys(
                roots(noun), Name(Rank.KIND, (noun,), (*min(kinds, key=len),))
            )

    def _name_at(self, at: int) -> tuple[Name, int] | None:
        """Return the name that starts here, with its end."""
        word, last = self._word(at), self._last()
        if _ANYTHING.fullmatch(word):
            return Name(Rank.ANYTHING, (word,), (*self._vocabulary.objects,)), at + 1
        named = [mention.members[0] for mention in self._mentions if mention.is_named]
        if named and word in ("one", "ones") and last in _OTHERS:
            return Name(Rank.KIND, (word,), (*self._vocabulary.kind_of(named[:1], 2),)), at + 1
        is_determined = bool(re.fullmatch(DETERMINER, self._last(1 + can_be("ADJ", last))))
        found = [
            each for each in self._names.spelled(self._tokens, at) if not self._is_joined(each[1])
        ]
        if not found:
            return self._by_number(at) or self._by_meaning(at, is_determined)
        is_many = is_plural(word) and all(name.rank or name.words != (word,) for name, _ in found)
        name, end = min(found, key=lambda each: (-each[1], bool(each[0].rank) != is_many, each[0]))
        if name.rank and len(one := self._names.numbered(self._word(end), name.members)) == 1:
            return Name(Rank.OBJECT, name.words, one), end + 1
        return None if end == at + 1 and self._is_no_noun(name, at, is_determined) else (name, end)

    def _is_no_noun(self, name: Name, at: int, is_determined: bool) -> bool:
        """Whether a word that is also a name is here an article, an adjective or a verb."""
        word, following, last = self._word(at), self._word(at + 1), self._last()
        is_own, is_next_named = word in self._vocabulary.frame_roots, self._starts_name(at + 1)
        if name.rank and can_be("ADJ", word):
            is_before_noun = is_next_named or not roots(following).isdisjoint(self._aliases)
            if (name.rank is Rank.KIND and is_before_noun) or (is_own and not is_determined):
                return True
        if is_determined:
            return False
        if is_function_word(word):
            return can_be("NOUN" if word == "a" else "", following) and not is_next_named
        is_first = last == "please" or not (
            re.fullmatch(PREPOSITION, last) or "VERB" in lemmas(last)
        )
        has_object = re.fullmatch(rf"{DETERMINER}|it|them|up|down|everything", following)
        is_placed = (is_first and is_next_named) or (has_object and (is_first or last == "to"))
        is_verb = (
            is_own or word in lemmas(word).get("VERB", ()) or (not last and following == "the")
        )
        return bool(is_placed and is_verb)

    def _by_number(self, at: int) -> tuple[Name, int] | None:
        """Return "room2" for the last word of "rooms 1 and 2", and "n3" for that of "it is 3"."""
        word, following, words = self._word(at), self._word(at + 1), self._names.words
        is_digit = NUMBERS.get(word, word).isdigit()
        if not (is_digit or len(word) == 1) or self._is_joined(at + 1):
            return None
        members = self._names.numbered(word, self._vocabulary.objects)
        marks = (self._last(back) for back in (2, 3) if self._last(back - 1) in (",", "and", "or"))
        if earlier := next(filter(None, map(self._mention, marks)), None):
            stems = {words[name][:1] for name in earlier.members}
            members = tuple(name for name in members if words[name][:1] in stems) or members
        is_count = can_be("NOUN", following) and not (earlier and is_digit)
        is_count |= following == "of" or self._starts_name(at + 1)
        if not members or is_count or not (earlier or (is_digit and word != "one")):
            return None
        return Name(Rank.PART if len(members) > 1 else Rank.OBJECT, (word,), members), at + 1

    def _by_meaning(self, at: int, is_determined: bool) -> tuple[Name, int] | None:
        word = self._word(at)
        if not (known := roots(word) & self._aliases.keys()):
            is_noun = can_be("NOUN", word) or (can_be("", word) and not lemmas(word))
            is_noun &= not is_light(word)
            is_head = not (can_be("NOUN", self._word(at + 1)) or self._starts_name(at + 1))
            if (
                not (is_determined and is_noun and is_head)
                or roots(word) & self._vocabulary.frame_roots
            ):
                return None
            is_many = is_plural(word) or self._last() in _UNIVERSAL
            self._aliases[word], known = self._names.synonym(word, is_many), frozenset({word})
        return (name, at + 1) if (name := self._aliases[min(known)]) else None

    def _add(self, name: Name, end: int, at: int) -> int:
        """Put a mark in place of the noun phrase around a name, and return where it ends."""
        said = tuple(token for token in self._tokens[at:end] if token not in "-_#")
        is_many = name.rank is Rank.ANYTHING or (name.rank > 0 and is_plural(said[-1]))
        if self._extends_the_last(name, said, is_many):
            self._out[-1] = self._last(), self._gaps[end - 1]
            return end
        modifiers = self._take_modifiers(name.rank, self._word(end))
        determiners = self._take_determiners()
        if self._word(end) == "one" or (name.rank and self._word(end) in ("ones", "else")):
            modifiers, end = modifiers + ["else"] * (self._word(end) == "else"), end + 1
        end = self._take_relative_clause(end, modifiers, said[-1]) if name.rank else end
        counts = [word for word in determiners if word.isdigit()] + ["2"] * (
            "both" in determiners and is_many
        )
        # "Any crates" and "anything that is dirty" are all of those.
        is_every: object = determiners & _UNIVERSAL or (is_many and determiners == {"any"})
        is_every = is_every or (
            said == ("anything",) and (modifiers or self._word(end) in ("from", "in", "on", "at"))
        )
        scope = Scope.ALL if is_many or is_every or not name.rank else Scope.ONE
        if (
            name.rank
            and not is_every
            and (determiners & _INDEFINITE or said[0] in ("anything", "something"))
        ):
            scope = Scope.ANY
        is_loose = name.rank is Rank.ANYTHING
        mention = Mention(name.members, scope, said, not name.rank, is_loose, bool(counts))
        # A "smoke machine" is not the washing machine.
        if name.rank is Rank.PART and len(name.members) == 1 and modifiers:
            mention = mention._replace(fault=_lacking(modifiers, said))
        self._out.append((f"{MARK}{len(self._mentions)}", self._gaps[end - 1]))
        self._mentions.append(mention)
        self._modifiers.append(modifiers + counts[:1] * (scope is not Scope.ANY))
        if said[-1].endswith("'s") and not (is_loose or self._starts_name(end)):
            self._out[-1:] = [
                (self._last(), " "),
                ("'s" if can_be("NOUN", self._word(end)) else "is", " "),
            ]
        return end

    def _extends_the_last(self, name: Name, said: tuple[str, ...], is_many: bool) -> bool:
        """Join "the blood sample", "truck t1" and "the red blocks" into one mention each."""
        if not (before := self._mention(self._last())) or self._out[-1][1] != " ":
            return False
        members, scope = (
            tuple(each for each in before.members if each in name.members),
            before.scope,
        )
        if before.is_named and not name.rank:
            return False
        if not members and before.is_named and name.rank is not Rank.ANYTHING:
            related = (
                each for each in name.members if self._vocabulary.are_related(each, before.members)
            )
            members, scope = tuple(related), Scope.ONE
        if members:
            scope, is_one = Scope.ALL if is_many or len(members) == 1 else scope, len(members) == 1
            self._mentions[-1] = before._replace(
                members=members, scope=scope, said=before.said + said, is_named=is_one
            )
        return bool(members)

    def _take_modifiers(self, rank: Rank, following: str) -> list[str]:
        def is_modifier(word: str) -> bool:
            is_participle = word.endswith(("ed", "ing")) and word not in lemmas(word).get(
                "VERB", ()
            )
            is_open = can_be("ADJ", word) or is_participle or not lemmas(word)
            return is_open and can_be("", word) and word not in NUMBERS

        count, last, before = 0, self._last(), self._last(2)
        while count < 3 and is_modifier(self._last(count + 1)):
            count += 1
        count = count or int(
            _is_determiner(before) and can_be("NOUN", last) and last not in NUMBERS
        )
        if count and not _is_determiner(self._last(count + 1)):
            # With no determiner, the word before a name is more often the clause's verb.
            is_verb = (
                "VERB" in lemmas(last)
                or not lemmas(last)
                or last in ("first", "next", "just", "only")
            )
            is_inside = re.fullmatch(PREPOSITION, before) or can_be("VERB", before)
            is_subject = re.fullmatch(AUXILIARY, following)
            count = int(
                rank in (Rank.KIND, Rank.PART) and bool(is_inside or is_subject or not is_verb)
            )
        return [self._out.pop()[0] for _ in range(count)]

    def _take_determiners(self) -> set[str]:
        found: set[str] = set()
        while _is_determiner(word := self._last()) or (
            word == "of" and _is_determiner(self._last(2))
        ):
            if word == "that" and (
                found or self._last(2) in ("so", "such", "sure", "ensure", "after", "before")
            ):
                break
            found.add(NUMBERS.get(word, word))
            self._out.pop()
        return found

    def _take_relative_clause(self, end: int, modifiers: list[str], head: str) -> int:
        """Read "that are not labelled" as a modifier, and "that are on" as "from"."""
        opening = r"(?:that|which|who)(?:'s| is| are| has| have|(?= still))(n't| not)? "
        opening = r"(?:is )?()" if head.startswith("whatever") else opening
        pattern = rf"{opening}(?:(?:currently|still|already|now|yet|been) )*(\w+)( yet)?"
        if not (found := re.match(pattern, " ".join(self._tokens[end : end + 7]))):
            return end
        end += len(found[0].split())
        if found[2] in ("in", "on", "at", "inside") and not found[1]:
            self._tokens[end - 1] = "where"
            return end - 1
        modifiers.append(f"{'not ' * bool(found[1])}{found[2]}")
        return end

    def _located(self, found: re.Match[str]) -> str:
        """Keep the members that a fact of the first state has together with another object."""
        at, place = int(found[1][1:]), self._mentions[int(found[2][1:])]
        whole, vocabulary = self._mentions[at], self._vocabulary
        members = tuple(m for m in whole.members if vocabulary.are_related(m, place.members))
        if whole.is_named:
            return found[0]
        is_known = members and vocabulary.knows_first_state
        fault = whole.fault or place.fault or ("" if is_known else _lacking((), whole.said))
        self._mentions[at] = whole._replace(members=members or whole.members, fault=fault)
        return found[1]

    def _narrowed(self, mention: Mention, modifiers: Sequence[str]) -> Mention:
        """Keep the members of which the modifiers are true."""
        members = mention.members
        for word in sorted(modifiers, key=str.isdigit):
            if word.isdigit():
                members = members if str(len(members)) == word else ()
            elif word in _OTHERS:
                named = {name for each in self._mentions if each.is_named for name in each.members}
                members = tuple(member for member in members if member not in named)
            elif not mention.is_named and (len(mention.members) > 1 or self._names.having(word)):
                others = [other for each in self._modifiers for other in each]
                members = self._names.described(members, word, mention.said[-1], others)
        if not members:
            return mention._replace(fault=_lacking(modifiers, mention.said))
        return mention._replace(members=members)

    def _excepted(self, found: re.Match[str]) -> str:
        """Take "except A and B" out of a set."""
        whole = self._mentions[at := int(found[1][1:])]
        parts = [self._mentions[int(mark[1:])] for mark in re.findall(THING, found[2])]
        left_out = {member for part in parts for member in part.members}
        if whole.is_named or left_out.isdisjoint(whole.members) or left_out >= {*whole.members}:
            return found[0]
        fault = next((part.fault for part in (whole, *parts) if part.fault), "")
        self._mentions[at] = whole.without(left_out)._replace(fault=fault)
        return found[1]


def _lacking(modifiers: Sequence[str], said: Sequence[str]) -> str:
    phrase = " ".join((*modifiers[::-1], *said))
    return f"No object of this domain is known to be what {phrase!r} means."

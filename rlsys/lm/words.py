"""English words: the closed classes, and a word's dictionary forms."""

import re
from functools import lru_cache

DETERMINER = (
    r"(?:the|an?|some|any|my|your|our|his|her|their|its|this|that|these|those|both|all|every|each)"
)
PREPOSITION = (
    r"(?:on top of|out of|off of|from|off|into|onto|on|upon|atop|inside|in|within|to|at|with|using"
    r"|by|via|through|underneath|under|beneath|below|of|for|over|against)"
)
#: Forms of "be", "have" and "do", and the modal verbs.
AUXILIARY = (
    r"(?:am|is|are|was|were|has|have|had|does|did|will|would|shall|should|must|may|might|can|could)"
)
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
NUMBERS = {word: str(number) for number, word in enumerate(_NUMBERS.split())}
_LIGHT_VERB = re.compile(
    "be|have|get|make|do|give|go|put|place|set|move|bring|take|carry|send|deliver|transfer"
    "|transport"
    "|return|leave|keep|stay|remain|belong|need|want|ought|end"
)
_FUNCTION_WORD = re.compile(
    rf"{DETERMINER}|{PREPOSITION}|{AUXILIARY}|be|been|being|do|and|or|but|so|then|not|no|up|down"
    rf"|out"
    r"|away|back|i|me|we|us|you|it|they|them|there|here|which|if|unless|when|once|after|before"
    r"|while|except|without|please|as|too|\w*'\w+"
)


def is_function_word(word: str) -> bool:
    return bool(_FUNCTION_WORD.fullmatch(word))


@lru_cache(maxsize=2**14)
def lemmas(word: str) -> dict[str, tuple[str, ...]]:
    """Return a word's dictionary forms by part of speech: {"VERB": ("spin",)} for "spun"."""
    from lemminflect import getAllLemmas

    return getAllLemmas(word)


@lru_cache(maxsize=2**14)
def roots(word: str) -> frozenset[str]:
    """Return the forms by which two words count as one. Unknown words lose their endings."""
    found = {word, *(lemma for forms in lemmas(word).values() for lemma in forms)}
    if "VERB" not in lemmas(word) and (stem := re.fullmatch(r"(\w{3,}?)(?:ed|ing)", word)):
        found |= {stem[1], f"{stem[1]}e", re.sub(r"(\w)\1$", r"\1", stem[1])}
    if not lemmas(word) and len(word) > 3:
        found |= {word.removesuffix("s"), word.removesuffix("es")}
    return frozenset(found)


def are_alike(word: str, other: str) -> bool:
    return not roots(word).isdisjoint(roots(other))


def is_light(word: str) -> bool:
    """Whether a verb says only that a thing is to be somewhere or somehow."""
    return any(map(_LIGHT_VERB.fullmatch, roots(word)))


def can_be(part_of_speech: str, word: str) -> bool:
    """Whether a word is no function word, and can be a "NOUN", "VERB", "ADJ", or "" for any."""
    is_open = word.isalpha() and not is_function_word(word)
    return is_open and (not part_of_speech or part_of_speech in lemmas(word))


def singular(noun: str) -> str:
    return lemmas(noun).get("NOUN", (noun,))[0]


def is_plural(word: str) -> bool:
    return word.endswith("s") and word not in lemmas(word).get("NOUN", ())[:1]


def words_of(name: str) -> tuple[str, ...]:
    """Split a name at its marks and numbers: "tile_1-b2" has "tile", "1", "b" and "2"."""
    return tuple(re.findall(r"\d+|[^\W\d_]+", name.lower()))


def unglued(word: str) -> tuple[str, ...]:
    """Split two words that were written as one, such as "ontable" or "pickup"."""
    for cut in range(2, len(word) - 1):
        parts = word[:cut], word[cut:]
        is_phrasal = "VERB" in lemmas(parts[0]) and parts[1] in ("up", "down", "off", "out")
        are_words = all(is_function_word(p) or (len(p) > 2 and lemmas(p)) for p in parts)
        if is_phrasal or (are_words and not lemmas(word)):
            return parts
    return (word,)

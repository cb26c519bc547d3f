"""The readings that a clause spells out in the domain's own words. They need no model."""

from collections.abc import Iterable, Sequence

from rlsys.lm.words import are_alike, is_function_word, is_light, roots
from rlsys.planning.reading.candidates import (
    BELOW,
    DESTINATIONS,
    PARTICLES,
    Candidate,
    Phrase,
    fit,
    is_in_order,
)
from rlsys.planning.reading.vocabulary import Vocabulary
from rlsys.planning.wording import direction_of

#: The clause only says where or how a thing is to be, has the frame's verb, or has all its words.
_PLACING, _VERB, _WHOLE = 1, 2, 3


def exact_matches(
    vocabulary: Vocabulary, phrase: Phrase, candidates: Sequence[Candidate]
) -> list[Candidate]:
    """Return the best of the candidates that account for every word of the clause."""
    ranked = []
    for candidate in candidates:
        frame, content = candidate.frame, phrase.content
        # "Unlock" and "unlocked" deny "locked".
        denied = [
            w
            for w in content
            if w[:2] == "un" and _has(frame.words, w[2:]) and not _has(frame.words, w)
        ]
        if denied and not frame.is_action:
            content = [word[2:] if word in denied else word for word in content]
        if tier := _tier(vocabulary, phrase, content, candidate):
            rank = (tier, len(candidate.bound), frame.is_action == phrase.is_imperative)
            value = candidate.value == (content == phrase.content)
            ranked.append(((*rank, *fit(phrase, candidate)), candidate._replace(value=value)))
    best = max((rank for rank, _ in ranked), default=None)
    return [candidate for rank, candidate in ranked if rank == best]


def _has(words: Iterable[str], word: str) -> bool:
    return any(are_alike(word, other) for other in words)


def _tier(vocabulary: Vocabulary, phrase: Phrase, content: list[str], candidate: Candidate) -> int:
    frame, particles = candidate.frame, phrase.particles
    links = [
        argument.preposition for argument, _ in candidate.pairs(phrase) if argument.preposition
    ]
    said = [*content, *(word for argument in phrase.arguments for word in argument.mention.said)]
    own = [word for word in frame.words if not is_function_word(word)]
    if particles & {"on", "off"} & {*frame.words}:  # These verbs add nothing to "on" and "off".
        content, own = (
            [w for w in each if not _has(("turn", "switch"), w)] for each in (content, own)
        )
    idle = {
        "up",
        *["on", "in"] * (len(candidate.bound) > 1),
        *["out"] * any(direction_of(p) < 0 for p in links),
    }
    is_covered = all(_has(own, word) or is_light(word) for word in content) and particles <= {
        *frame.words,
        *idle,
    }
    if not is_covered or {"not", "no"} & {*frame.words}:
        return 0
    # The kind of a frame's object may go unsaid: "remove w1" is `remove-wheel`.
    verbs = own[:1] * frame.is_action
    missing = [
        w
        for w in own
        if not _has(said, w) and (w in verbs or roots(w).isdisjoint(vocabulary.kind_roots))
    ]
    unsaid = PARTICLES & {*frame.words} - {
        *phrase.words,
        *(link.removesuffix("to") for link in links),
    }
    has_head = _has(content, own[0]) if verbs else any(_has(said, word) for word in own[-1:])
    has_particle = particles & {*frame.words} and (
        frame.is_action or len(candidate.bound) == frame.arity
    )
    if (has_head or has_particle) and not (missing or unsaid):
        return _WHOLE
    if (frame.name, *frame.rows[0]) in vocabulary.procedures:
        return 0  # The other words of an example's task may name its objects.
    if frame.is_action:
        return _VERB * (
            has_head and bool(verbs) and not is_light(own[0]) and not unsaid & {"on", "off"}
        )
    return _PLACING * (all(map(is_light, content)) and _is_placed(phrase, candidate, links))


def _is_placed(phrase: Phrase, candidate: Candidate, links: Sequence[str]) -> bool:
    frame, count = candidate.frame, len(candidate.bound)
    if count < 2:  # "I want you in the vault."
        is_bare = frame.arity == count == 1 and len(phrase.words) == 2
        return frame.is_placing and is_bare and any(link in DESTINATIONS for link in links)
    if not links:  # "The tile is white."
        is_copula = not phrase.is_imperative or _has(phrase.content, "make")
        return is_copula and count == frame.arity and not frame.is_placing
    if len(links) > 1:
        return False
    if not frame.is_placing:
        return _has(frame.words, "contain") and links[0].startswith("in")
    is_plain = (
        links[0] in DESTINATIONS
        or not candidate.value
        or (links[0] in BELOW and "on" in frame.words)
    )
    return is_plain and is_in_order(phrase, candidate)

"""Word a clause and one of its readings as two plain sentences, for a model to compare."""

from rlsys.lm.words import is_function_word, is_light, lemmas
from rlsys.planning.reading.candidates import DESTINATIONS, Candidate, Phrase, first_rows
from rlsys.planning.reading.mentions import MARK, spoken
from rlsys.planning.wording import filled

_LINKS = (*DESTINATIONS, "from", "off", "with")


def in_words(phrase: Phrase, candidate: Candidate) -> tuple[str, str]:
    """Both sentences name the same objects: the first that fit, where the clause has several."""
    frame, row = candidate.frame, first_rows(phrase, candidate)[0]
    pairs = [*zip(phrase.arguments, candidate.places, strict=True)]
    names = [spoken(a.mention.members[0] if at is None else row[at]) for a, at in pairs]
    links = {at: a.preposition for a, at in pairs if at is not None and a.preposition in _LINKS}
    things = {at: spoken(row[at]) for at in candidate.named}
    if " " in frame.name:
        reading = filled(frame.name, [things.get(at, "something") for at in range(frame.arity)])
        beyond = [at for at in things if at >= frame.name.count("{}")]
        reading += "".join(f" {links.get(at, 'at')} {things[at]}" for at in beyond)
    elif frame.is_action:
        reading = _command(candidate, things, links)
    else:
        reading = _statement(candidate, things, links, phrase.is_imperative)
    spare = [
        f"{argument.preposition} {name}"
        for (argument, at), name in zip(pairs, names, strict=True)
        if at is None and argument.preposition and name.split()[-1] not in frame.words
    ]
    return _clause(phrase, names), " ".join([reading, *spare])


def _clause(phrase: Phrase, names: list[str]) -> str:
    content = [word for word in phrase.content if not is_light(word)]
    is_bare = len(content) == len(names) == 1 and not phrase.arguments[0].preposition
    # "The mug needs washing" and "I want the mug washed" both say "wash the mug".
    if is_bare and not phrase.is_imperative and content[0].endswith(("ed", "ing")):
        verb = lemmas(content[0]).get("VERB", content)[0]
        return " ".join([verb, *sorted(phrase.particles), names[0]])
    rest = iter(name for a, name in zip(phrase.arguments, names, strict=True) if a.at is not None)
    words = [next(rest) if word == MARK else word for word in phrase.words]
    words[1:1] = ["is"] * (phrase.words[0] == MARK and len(words) == 2)
    if phrase.arguments and phrase.arguments[0].at is None:
        if phrase.is_imperative and words[0] in lemmas(words[0]).get("VERB", ()):
            words.insert(1, names[0])
        else:
            words[:0] = [names[0], "'s" if content[1:] else "is"]
    return " ".join(words).replace(" 's", "'s")


def _command(candidate: Candidate, things: dict[int, str], links: dict[int, str]) -> str:
    frame, words, parts = candidate.frame, list(candidate.frame.words), list[str]()
    for at, thing in things.items():
        direction, own = frame.directions[at], frame.columns[at].keys()
        # The verb's own object may be left open, as it is in "put something on the bench".
        skipped = [c for c in frame.columns[:at] if len(c) > 1 and own.isdisjoint(c)]
        is_route = -direction in frame.directions and not (parts or skipped) and direction and at
        parts += ["something"] * bool(skipped and not parts and links.get(at))
        link = links.get(at) or ("to" if is_route else {1: "in", -1: "from", 0: "with"}[direction])
        if words[-1] in DESTINATIONS and len(words) > 1 and (parts or len(things) == 1):
            link = words.pop()
        elif not (parts or is_route or links.get(at)):
            link = ""
        parts.append(f"{link} {thing}".strip())
    return " ".join([*words, *parts])


def _statement(
    candidate: Candidate, things: dict[int, str], links: dict[int, str], is_imperative: bool
) -> str:
    frame, parts = candidate.frame, list(things.values())
    words = [word for word in frame.words if word != "is"] or ["so"]
    copula = "is" if candidate.value else "is not"
    if frame.is_placing and len(parts) == 2:
        own = next((word for word in words if word in DESTINATIONS), "at")
        link = links.get(max(things), "")
        link = link if link in DESTINATIONS else "in" if own == "at" and not link else own
        if not is_imperative:
            return f"{parts[0]} {copula} {link.removesuffix('to') or 'at'} {parts[1]}"
        if not candidate.value:
            return f"take {parts[0]} from {parts[1]}"
        return f"{'move' if link == 'to' else 'put'} {parts[0]} {link} {parts[1]}"
    is_verb = words[0].endswith("s") and "VERB" in lemmas(words[0])
    # A name such as "door-locked" or "robot-at" has its own subject.
    has_subject = len(words) > 1 and not (is_verb or is_function_word(words[0]))
    if has_subject and (not parts or (len(parts) == 1 and frame.is_placing)):
        return " ".join(["the", *words[:-1], copula, words[-1], *parts])
    if len(parts) < frame.arity and 0 not in things:
        parts.insert(0, "something")
    verb = [*["no longer"] * (not candidate.value)] if is_verb else [copula]
    return " ".join([*(parts[:1] or ["it"]), *verb, *words, *parts[1:]])

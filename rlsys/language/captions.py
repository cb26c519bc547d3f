"""Captions made by rule: sentences drawn from the phrasebook, with the events they describe."""

import re
import string
from collections.abc import Collection, Sequence

import numpy as np

from rlsys.language import phrasebook
from rlsys.language.events import FAIL, is_retreat

Rule = tuple[tuple[str, ...], str]

_SLOT = re.compile(r"\{(\w+)\}|\(([^()\[\]]*)\)|\[([^()\[\]]*)\]")


def rules_for(event_names: Sequence[str]) -> list[Rule]:
    """Return the phrasebook's rules for these events, and plain ones for events that it lacks."""
    rules = [rule for rule in phrasebook.RULES if set(rule[0]) <= set(event_names)]
    described = {event for events, _ in rules for event in events}
    for name in event_names:
        if name in described or name == FAIL or is_retreat(name):
            continue
        verb, *rest = re.findall(r"[^\W_]+", name.lower()) or [""]
        if verb == "toward":
            phrases = [" ".join(["({go} (to|towards)|reach|approach)", *rest])]
        else:
            phrases = [
                " ".join([first, *rest]) for first in (verb, phrasebook.SYNONYMS.get(verb, verb))
            ]
            if rest[:1] == ["the"]:
                phrases.append(f"{phrasebook.SYNONYMS.get(verb, verb)} it")
        rules += [
            ((name,), template.replace("<event>", phrase))
            for template in phrasebook.NAMED
            for phrase in phrases
        ]
    return rules


def write_caption(template: str, generator: np.random.Generator) -> str:
    """Draw one sentence from a template, now and then padded or mistyped as people do."""
    if generator.random() < 0.2:
        template = f"({phrasebook.OPENINGS}) {template}"
    if generator.random() < 0.12:
        template = f"{template} ({phrasebook.CLOSINGS})"

    def choose(match: re.Match[str]) -> str:
        name, required, optional = match.groups()
        if optional is not None and generator.random() < 0.5:
            return ""
        choices = (phrasebook.WORDS[name] if name else required or optional).split("|")
        return choices[generator.integers(len(choices))]

    replaced = 1
    while replaced:
        template, replaced = _SLOT.subn(choose, template)
    words = template.split()
    if generator.random() < 0.25:
        index = generator.integers(len(words))
        words[index] = _mistype(words[index], generator)
    return " ".join(words)


def step_captions(
    event_names: Sequence[str],
    per_rule: int,
    generator: np.random.Generator,
    held_out: Collection[str] = (),
) -> tuple[list[str], np.ndarray]:
    """Return distinct captions of single steps, and the [captions, events] bool that each means."""
    rules = rules_for(event_names) + [((), template) for template in phrasebook.IDLE]
    meanings: dict[str, tuple[str, ...]] = {}
    for _ in range(per_rule):
        for events, template in rules:
            caption = write_caption(template, generator)
            if caption not in held_out:
                meanings.setdefault(caption, events)
    labels = [[name in events for name in event_names] for events in meanings.values()]
    return list(meanings), np.array(labels)


def caption_clip(
    events: np.ndarray, event_names: Sequence[str], generator: np.random.Generator
) -> str | None:
    """Describe up to two things that a clip's [T, E] events show, in their order."""
    totals = dict(zip(event_names, events.sum(axis=0).tolist(), strict=True))
    shown = [
        (described, template)
        for described, template in rules_for(event_names)
        if all(totals[name] for name in described)
    ]
    if not shown:
        return None
    # What went on for longest is what an onlooker is most likely to mention.
    weights = np.array([totals[described[0]] for described, _ in shown], float) ** 2
    drawn = generator.choice(len(shown), size=2, p=weights / weights.sum())
    chosen = {shown[index][0][0]: shown[index][1] for index in drawn}
    in_order = sorted(chosen, key=lambda name: events[:, event_names.index(name)].argmax())
    joint = (" and ", ", then ", " and then ", ", ")[generator.integers(4)]
    return joint.join(write_caption(chosen[name], generator) for name in in_order)


def _mistype(word: str, generator: np.random.Generator) -> str:
    if len(word) < 4:
        return word
    at = int(generator.integers(1, len(word) - 1))
    letter = string.ascii_lowercase[generator.integers(26)]
    return (
        word[:at] + word[at + 1 :],
        word[:at] + word[at] + word[at:],
        word[:at] + word[at + 1] + word[at] + word[at + 2 :],
        word[:at] + letter + word[at + 1 :],
        word[:-1],
    )[generator.integers(5)]

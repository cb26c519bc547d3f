"""Adapt an example to a task by exchanging the thing it is about: "read book" to "read letter"."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rlsys.planning.domain import Domain, Example, Plan
from rlsys.planning.embeddings import CachingEncoder
from rlsys.planning.library import Library

_LEAST_SIMILARITY = 0.65
# A thing that the examples use is a better guess than its synonym that none does.
_USED_BONUS = 0.15
_MOST_MENTIONS = 4
_SMALL_WORD = re.compile(
    "an?|the|some|my|your|me|of|to|in|into|on|off|up|down|out|at|for|from|with|and|then"
)


class Mention(NamedTuple):
    phrase: str
    thing: str
    confidence: float


def phrases(task: str) -> list[str]:
    """Return the words and pairs of words that might name a thing. A leading verb does not."""
    words = re.findall(r"[\w'-]+", task)[1:]
    spans = [words[start : start + size] for size in (2, 1) for start in range(len(words))]
    named = (span for span in spans if not any(map(_SMALL_WORD.fullmatch, span)))
    return list(dict.fromkeys(map(" ".join, named)))


class Adapter:
    def __init__(self, domain: Domain, library: Library, encoder: CachingEncoder) -> None:
        self._domain, self._library, self._encoder = domain, library, encoder
        self._things = encoder.encode_cached(domain.things)
        self._rows = {thing: row for row, thing in enumerate(domain.things)}
        known = sorted({phrase for task in library.tasks for phrase in phrases(task)})
        self._phrases = dict(zip(known, encoder.encode_cached(known), strict=True))
        used = {thing for _, steps in domain.examples for thing in self.things_in(steps)}
        self._bonus = np.array([_USED_BONUS * (thing in used) for thing in domain.things])

    def things_in(self, steps: Sequence[str]) -> list[str]:
        things = (thing for step in steps for thing in self._domain.world.split(step)[1])
        return [thing for thing in dict.fromkeys(things) if thing in self._rows]

    def mentions(self, task: str) -> list[Mention]:
        """Return the things that a task seems to name, surest first."""
        found = phrases(task)
        if not found or not self._rows:
            return []
        similarity = self._things @ self._encoder.encode(found).T
        best = similarity.max(axis=1)
        confidence = best + self._bonus - _USED_BONUS
        return [
            Mention(found[similarity[row].argmax()], self._domain.things[row], confidence[row])
            for row in np.argsort(-confidence, kind="stable")[:_MOST_MENTIONS]
            if best[row] >= _LEAST_SIMILARITY
        ]

    def adapt(
        self, example: Example, mentions: Sequence[Mention]
    ) -> Iterator[tuple[Example, float]]:
        """Yield the example with one thing exchanged, in its title too, and the confidence."""
        things = self.things_in(example.steps)
        named = {mention.thing for mention in mentions}
        for old in self._subjects(example.task, things):
            for new in mentions if old.thing not in named else ():
                steps = self.exchange(example.steps, old.thing, new.thing)
                if new.thing not in things and self._makes_sense(example.steps, steps):
                    title = re.sub(rf"\b{re.escape(old.phrase)}\b", new.phrase, example.task)
                    yield Example(title, steps), new.confidence

    def exchange(self, steps: Plan, old: str, new: str) -> Plan:
        return tuple(
            form.format(*(new if thing == old else thing for thing in things))
            for form, things in map(self._domain.world.split, steps)
        )

    def _subjects(self, title: str, things: Sequence[str]) -> list[Mention]:
        """Return, for each thing in a plan that its title names, the words that do."""
        found = phrases(title)
        if not found or not things:
            return []
        rows = [self._rows[thing] for thing in things]
        similarity = self._things[rows] @ np.stack([self._phrases[phrase] for phrase in found]).T
        return [
            Mention(found[scores.argmax()], thing, float(scores.max()))
            for thing, scores in zip(things, similarity, strict=True)
            if scores.max() >= _LEAST_SIMILARITY
        ]

    def _makes_sense(self, before: Plan, after: Plan) -> bool:
        """Whether the new thing admits most of what the plan did with the old one."""
        changed = [
            new in self._domain.spelling
            for old, new in zip(before, after, strict=True)
            if old != new and not self._domain.world.is_incidental(old)
        ]
        return sum(changed) > len(changed) / 2

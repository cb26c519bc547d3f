"""Find a domain's own words in a task: its things, its actions and its examples' tasks."""

import re
from collections.abc import Callable, Sequence

from rlsys.lm.embeddings import CachingEncoder
from rlsys.planning.domain import Domain, Plan
from rlsys.planning.prompting.prompt import Prompter
from rlsys.planning.wording import DETERMINER, SMALL_WORD, plain, reworded

PRONOUN = re.compile(r"\b(?:it|them)\b")
# "Couch" is this similar to "sofa", and "freezer" is not to "fridge".
_SYNONYM = 0.8


class Lexicon:
    def __init__(
        self, domain: Domain, prompter: Prompter, encoder: Callable[[], CachingEncoder]
    ) -> None:
        self._things, self._goal_of, self._encoder = domain.things, prompter.goal_of, encoder
        menu, tasks = prompter.menu, [plain(task) for task, _ in domain.examples]
        self.verbs = {step.split()[0] for step in domain.actions}
        self._words = {word for text in (*menu, *tasks) for word in text.split()}
        steps = domain.actions if domain.has_routes else menu
        self._spelled = {_bare(spell(p)): (p,) for spell in (reworded, str) for p in steps[::-1]}
        self._tasks = {} if domain.has_routes else {_bare(task): task for task in tasks}

    def known(self, text: str) -> Plan:
        """Return the goal of the example with this task, or else the action that it spells."""
        if task := self._tasks.get(_bare(text)):
            return self._goal_of(task).steps
        verb, _, rest = plain(text).partition(" ")
        stem = verb.removesuffix("ing")
        verbs = (verb,) if stem == verb else (verb, stem, f"{stem}e", stem[:-1])
        texts = [text, *(reworded(f"{verb} {rest}") for verb in verbs)]
        return next(filter(None, map(self._spelled.get, map(_bare, texts))), ())

    def named(self, text: str) -> list[str]:
        found = []
        for thing in sorted((t for t in self._things if t in text), key=len, reverse=True):
            text, count = re.subn(rf"\b{re.escape(thing)}\b", "", text)
            found += [thing] * bool(count)
        return found

    def foreign(self, text: str) -> list[str]:
        """Return the words that carry meaning, and are in no step and no example's task."""
        words = dict.fromkeys(re.findall(r"[\w']+", text))
        return [word for word in words if not (word in self._words or SMALL_WORD.fullmatch(word))]

    def resolved(self, text: str, things: Sequence[str]) -> str:
        """Put a thing's name in place of "it", if only one fits."""
        texts = {f"the {thing}".join(PRONOUN.split(text)) for thing in things}
        fitting = [*filter(self.known, texts)] if len(texts) > 1 else [*texts]
        return fitting[0] if len(fitting) == 1 else text

    def in_own_words(self, task: str) -> str:
        """Put the domain's name for a thing in place of a synonym. The first word is a verb."""
        text = "\n".join(map(plain, task.splitlines())).replace("’", "'")
        words = [word for word in self.foreign(text) if not text.startswith(word)]
        if not (words and self._things):
            return text
        encoder, names = self._encoder(), {}
        similarity = encoder.encode(words) @ encoder.encode_cached(self._things).T
        for word, row in zip(words, similarity, strict=True):
            thing = self._things[row.argmax()]
            # "Coffee" is not short for "coffee maker".
            if row.max() >= _SYNONYM and word[:4] not in thing:
                names[word] = thing
        return re.sub(r"[\w']+", lambda word: names.get(word[0], word[0]), text)


def _bare(text: str) -> str:
    return re.sub(rf"\b{DETERMINER}\b|[\s-]", "", plain(text).rstrip("!?"))

"""What the language model expects a task to need, from one look at the task's name."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlsys.planning.embeddings import cached_array
from rlsys.planning.language_model import LanguageModel

# Model-written. It only sets the pattern, so it serves every domain.
_PROMPT = """Things that everyday tasks need:
To iron a shirt: iron, ironing board, shirt
To fry an egg: pan, egg, stove
To take a bath: bathtub, towel, soap
To"""
_MOST_TOKENS = 40
_TASKS_AT_ONCE = 32
#: The model reads this many example tasks at most, which takes a CPU a few minutes, once.
MOST_TASKS = 2000


class Expectation(NamedTuple):
    #: For each of the domain's things, how much likelier it is than for other tasks, in nats.
    things: np.ndarray
    #: For each example task, the correlation of its expectation with this one.
    likeness: np.ndarray


class Expecter:
    """Tasks that need the same things are alike, even where their names are not."""

    def __init__(self, model: LanguageModel, things: Sequence[str], tasks: Sequence[str]) -> None:
        self.model = model
        words = sorted({word for thing in things for word in thing.split()})
        self._tokens = [tokens[0] for tokens in model.continuations([f" {w}" for w in words])]
        places = {word: place for place, word in enumerate(words)}
        self._words = [[places[word] for word in thing.split()] for thing in things]
        self._rows = np.linspace(0, len(tasks) - 1, min(len(tasks), MOST_TASKS)).astype(int)
        self._count = len(tasks)
        read = [tasks[row] for row in self._rows]
        known = cached_array(model.fingerprint, [_PROMPT, words, read], lambda: self._read(read))
        self._usual = known.mean(axis=0)
        self._usual_things = np.mean([self._of_things(row) for row in known], axis=0)
        self._known = _directions(known - self._usual)

    def expect(self, task: str) -> Expectation:
        log_probs = self._read([task])[0]
        things = self._of_things(log_probs) - self._usual_things
        likeness = np.zeros(self._count)
        likeness[self._rows] = self._known @ _directions(log_probs - self._usual)
        return Expectation(things - things.mean(), likeness)

    def _read(self, tasks: Sequence[str]) -> np.ndarray:
        """Return [tasks, words]: the log-probability of each word's first token coming next."""
        model = self.model
        prompt = model.prompt(_PROMPT, _MOST_TOKENS)
        endings = [t[-_MOST_TOKENS:] for t in model.continuations([f" {task}:" for task in tasks])]
        return np.concatenate(
            [
                model.reader().read(prompt, endings[first : first + _TASKS_AT_ONCE])[
                    :, self._tokens
                ]
                for first in range(0, len(tasks), _TASKS_AT_ONCE)
            ]
        )

    def _of_things(self, log_probs: np.ndarray) -> np.ndarray:
        """A thing goes by its last word, as "food bread" does, or by its likeliest one."""
        return np.array([(log_probs[w[-1]] + log_probs[w].max()) / 2 for w in self._words])


def _directions(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=-1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=-1, keepdims=True), 1e-6)

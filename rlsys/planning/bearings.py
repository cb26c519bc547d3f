"""Where a task lies in a domain: the examples that are like it, and the things that it needs."""

import re
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from rlsys.planning.domain import Domain
from rlsys.planning.embeddings import CachingEncoder
from rlsys.planning.expectation import Expecter
from rlsys.planning.library import Library
from rlsys.planning.usage import Usage
from rlsys.planning.weights import THINGS, Features, chances

# How sharply an example's weight follows its similarity to the task. With a language model, the
# likeness of what they need takes over a part.
_BY_NAME_ALONE, _BY_NAME, _BY_NEEDS = 12.6, 5.5, 4.7
# Words less similar than this to a thing do not name it at all.
_NAMING = 0.5
_SMALL_WORD = re.compile(
    "an?|the|some|my|your|me|of|to|in|into|on|off|up|down|out|at|for|from|with|and|then"
)


@dataclass(frozen=True)
class Bearings:
    task: str
    embedding: np.ndarray
    with_model: bool
    #: The weight of each example task. They sum to 1.
    neighbours: np.ndarray
    #: What speaks for each of the domain's things.
    features: Features
    #: For each thing, the chance that the right plan uses it, and how clearly the task names it.
    things: dict[str, float]
    named: dict[str, float]


class Compass:
    def __init__(
        self, domain: Domain, library: Library, usage: Usage, encoder: CachingEncoder
    ) -> None:
        self._names, self._library, self._encoder = domain.things, library, encoder
        self._embeddings = encoder.encode_cached(domain.things)
        self._uses = usage.things.of(domain.things)
        self._overall = np.log(self._uses.sum(axis=0) / len(library.tasks) + 0.001)

    def locate(self, task: str, embedding: np.ndarray, expecter: Expecter | None) -> Bearings:
        similarity = (self._library.embeddings @ embedding).astype(float)
        neighbours, expected = softmax(_BY_NAME_ALONE * similarity), np.zeros(len(self._names))
        if expecter:
            expected, likeness = expecter.expect(task)
            neighbours = softmax(_BY_NAME * similarity + _BY_NEEDS * likeness)
        nearest = (self._embeddings @ self._encoder.encode(_phrases(task) or [task]).T).max(axis=1)
        named = np.maximum(nearest - _NAMING, 0) / (1 - _NAMING)
        features = {
            "use by all tasks": self._overall,
            "use by the neighbours": np.log(neighbours @ self._uses + 0.003),
            "similarity to the task": self._embeddings @ embedding,
            "named by the task": named,
            "expected by the model": expected,
        }
        with_model = expecter is not None
        things, naming = (
            dict(zip(self._names, values.tolist(), strict=True))
            for values in (chances(THINGS, features, with_model), named)
        )
        return Bearings(task, embedding, with_model, neighbours, features, things, naming)


def _phrases(task: str) -> list[str]:
    """Return the words and pairs of words that might name a thing."""
    words = re.findall(r"[\w'-]+", task)
    spans = [words[start : start + size] for size in (2, 1) for start in range(len(words))]
    named = (span for span in spans if not any(map(_SMALL_WORD.fullmatch, span)))
    return list(dict.fromkeys(map(" ".join, named)))

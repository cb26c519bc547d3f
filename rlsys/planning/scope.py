"""Tell a task that a domain can attempt from one that has nothing to do with it."""

import numpy as np

from rlsys.planning.domain import Domain
from rlsys.planning.embeddings import CachingEncoder
from rlsys.planning.library import Library
from rlsys.planning.request import NoPlan

_LEAST_SIMILARITY = 0.33


class Scope:
    def __init__(self, domain: Domain, library: Library, encoder: CachingEncoder) -> None:
        self._library = library
        steps = sorted({step for example in domain.examples for step in example.steps})
        self._vocabulary = np.vstack(
            [encoder.encode_cached(texts) for texts in (steps, domain.things)]
        )

    def require(self, embedding: np.ndarray) -> None:
        """Raise NoPlan unless a task is like an example's task, or like its steps or a thing."""
        ((nearest, to_task),) = self._library.nearest(embedding, 1)
        similarity = (to_task + float((self._vocabulary @ embedding).max())) / 2
        if similarity < _LEAST_SIMILARITY:
            raise NoPlan(
                f"It is outside this domain: like no example, step or thing in it (similarity "
                f"{similarity:.2f}, under {_LEAST_SIMILARITY}). The nearest example is {nearest!r}."
            )

"""Tell a task that a domain can attempt from one that has nothing to do with it."""

import numpy as np

from rlsys.planning.domain import Domain
from rlsys.planning.embeddings import CachingEncoder
from rlsys.planning.library import Library
from rlsys.planning.request import NoPlan

# Under the first similarity a task is outside. Up to the second, it is if it is nearer to a foil.
_LEAST_SIMILARITY, _CLEAR_SIMILARITY = 0.28, 0.48
# Model-written undertakings that are seldom a list of physical steps.
_FOILS = (
    "solve a problem in mathematics",
    "explain a theory of physics",
    "do medical research",
    "operate on a patient",
    "travel to another planet",
    "go on an expedition across mountains and oceans",
    "govern a country",
    "end war and poverty",
    "trade shares on an exchange",
    "design a power station",
    "develop an operating system",
    "interpret a work of literature",
    "answer a question of geography or history",
    "gain magical powers",
    "fly a rocket into space",
    "drive a vehicle to another town",
    "win a prize or an election",
    "master a foreign language",
    "buy or sell property",
)


class Scope:
    def __init__(self, domain: Domain, library: Library, encoder: CachingEncoder) -> None:
        self._library = library
        self._foils = encoder.encode_cached(_FOILS)
        self._vocabulary = np.vstack(
            [encoder.encode_cached(texts) for texts in (domain.example_steps, domain.things)]
        )

    def require(self, embedding: np.ndarray) -> None:
        """Raise NoPlan unless a task is like an example's task, or like its steps or a thing."""
        ((nearest, to_task),) = self._library.nearest(embedding, 1)
        similarity = (to_task + float((self._vocabulary @ embedding).max())) / 2
        to_foil = float((self._foils @ embedding).max())
        if similarity < np.clip(to_foil, _LEAST_SIMILARITY, _CLEAR_SIMILARITY):
            raise NoPlan(
                "It is outside this domain, being like none of its examples, steps or things. The "
                f"nearest example is {nearest!r}, with a similarity of {to_task:.2f}."
            )

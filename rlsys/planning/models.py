"""The models that the readers of English may ask. Each is loaded when it is first used."""

from typing import Protocol

from rlsys.lm.embeddings import CachingEncoder
from rlsys.lm.entailment import EntailmentModel
from rlsys.lm.model import Model


class LazyModels(Protocol):
    @property
    def model(self) -> Model: ...

    @property
    def encoder(self) -> CachingEncoder: ...

    @property
    def entailment(self) -> EntailmentModel: ...

    @property
    def has_named_model(self) -> bool:
        """Whether the language model is the user's choice, which is then trusted over ours."""

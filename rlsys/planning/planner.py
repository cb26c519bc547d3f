"""The planner: holds the models and each domain's indexes, and answers one request at a time."""

from functools import cached_property

import numpy as np
import torch

from rlsys.planning import published
from rlsys.planning.combined import Combiner
from rlsys.planning.domain import Domain, Example, Plan
from rlsys.planning.embeddings import CachingEncoder
from rlsys.planning.expectation import Expecter
from rlsys.planning.language_model import LanguageModel
from rlsys.planning.library import Library
from rlsys.planning.overlap import remainder
from rlsys.planning.repair import state_after
from rlsys.planning.request import Answer, Models, NoPlan, Request
from rlsys.planning.routes import choose_route
from rlsys.planning.scope import Scope

_DOMAINS_KEPT = 4


class Planner:
    """An answer depends on the models and the request, never on the requests before it.

    Each model is loaded when a method first needs it.

    Args:
        device: Where the models run. By default a GPU, if there is one.
    """

    def __init__(self, models: Models | None = None, device: str | None = None) -> None:
        self._models = models or Models()
        self._device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self._indexes: dict[str, _Index] = {}

    @cached_property
    def encoder(self) -> CachingEncoder:
        return CachingEncoder(self._models.encoder, self._device)

    @cached_property
    def model(self) -> LanguageModel:
        return LanguageModel(self._models.language_model, self._device)

    def load(self) -> None:
        """Load both models now, so that a wrong name is reported before any request."""
        _ = self.encoder, self.model

    def plan(self, request: Request) -> Answer:
        try:
            steps = self._steps(request)
        except NoPlan as reason:
            return Answer(request.task, (), str(reason))
        if not steps:
            return Answer(request.task, (), f"The {request.method} method proposed no step.")
        spelling = request.domain.spelling
        return Answer(request.task, tuple(spelling.get(step, step) for step in steps))

    def _steps(self, request: Request) -> Plan:
        domain, method = request.domain, request.method
        model = None if method in ("retrieval", "nearest") else self.model
        embedding = self.encoder.encode([request.wording])[0]
        if domain.has_routes and method in ("combined", "retrieval"):
            state = state_after(domain, request.done)
            routes = domain.world.routes(state, frozenset(request.failed))
            return choose_route(routes, request.wording, embedding, self.encoder, model)

        index = self._index(domain)
        index.scope.require(embedding)
        if method in ("combined", "retrieval"):
            return index.combiner.plan(
                request, embedding, index.expecter if model and domain.things else None
            )
        example = index.nearest_example(embedding)
        if model is None:
            left = remainder(example.steps, request.done)
            return tuple(step for step in left if step not in request.failed)
        if method == "corrected":
            return published.corrected(model, index.translator, example, request)
        steps = published.vanilla(model, example, request)
        return (
            steps if method == "vanilla" else published.translated(steps, index.translator, request)
        )

    def _index(self, domain: Domain) -> "_Index":
        index = self._indexes.pop(domain.fingerprint, None) or _Index(domain, self)
        self._indexes[domain.fingerprint] = index
        if len(self._indexes) > _DOMAINS_KEPT:
            del self._indexes[next(iter(self._indexes))]
        return index


class _Index:
    """What is worked out once for a domain. The costly parts wait until a method needs them."""

    def __init__(self, domain: Domain, planner: Planner) -> None:
        self._domain, self._planner = domain, planner
        self.library = Library(domain.examples, planner.encoder)
        self.scope = Scope(domain, self.library, planner.encoder)

    @cached_property
    def combiner(self) -> Combiner:
        return Combiner(self._domain, self.library, self._planner.encoder)

    @cached_property
    def expecter(self) -> Expecter:
        return Expecter(self._planner.model, self._domain.things, self.library.tasks)

    @cached_property
    def translator(self) -> published.Translator:
        encoder, actions = self._planner.encoder, self._domain.actions
        return published.Translator(encoder, actions, encoder.encode_cached(actions))

    def nearest_example(self, embedding: np.ndarray) -> Example:
        ((task, _),) = self.library.nearest(embedding, 1)
        return Example(task, self.library.plans(task)[0])

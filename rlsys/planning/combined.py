"""The default method: gather proposals, make each possible, and rank and edit whole plans."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from rlsys.planning.domain import Domain, Plan
from rlsys.planning.editing import refine
from rlsys.planning.embeddings import CachingEncoder
from rlsys.planning.evidence import Candidate, Evidence, familiarity, votes_of
from rlsys.planning.library import Library
from rlsys.planning.overlap import overlap, remainder
from rlsys.planning.proposals import Proposer, Source
from rlsys.planning.repair import repair, state_after
from rlsys.planning.request import NoPlan, Request
from rlsys.planning.writing import Writer

# Agreeing with the examples is not yet doing the task, so a plan also earns for its most apt step:
# by that step's similarity to the task, and by the share of the model's samples that take it.
_POINT_WEIGHT = 0.25
_MODEL_POINT = 0.25
# How much worse than the best a proposal may fit, and still stand in for it.
_DETOUR = 0.15
# A guess that fits the task this well, and this much better than any example, says what it is.
_SURE, _LEAD = 0.65, 0.2
# One that fits this well is the task in other words, whatever the model's samples favour.
_LITERAL = 0.85
_ADAPTED_BONUS = 0.1
_ORDER_WEIGHT = 0.3
_LEAST_VOTE = 0.02


class Combiner:
    def __init__(self, domain: Domain, library: Library, encoder: CachingEncoder) -> None:
        self.proposer = Proposer(domain, library, encoder)
        self.evidence = Evidence(domain, library)
        self._encoder = encoder

    def plan(self, request: Request, embedding: np.ndarray, writer: Writer | None) -> Plan:
        """Return the best plan for a task with the given embedding, with or without a model."""
        domain, banned = request.domain, frozenset(request.failed)
        state = state_after(domain, request.done)
        candidates, nearness = self.candidates(request, embedding, writer)
        _require_work_left(candidates, request)
        candidates = [candidate for candidate in candidates if candidate.plan]
        eligible = _intact(candidates, request) if request.failed else candidates
        if not eligible:
            raise NoPlan("None of the steps that it needs is possible here.")
        value = self._valuer(candidates, nearness, request)
        sure = _sure_guess(eligible, nearness)
        best = sure or max(eligible, key=lambda candidate: value(candidate.plan))
        things = set(self.proposer.things_in(best.plan))

        def acceptable(plan: Plan) -> bool:
            # A sure guess may be restyled, but may not stray to the things of the examples.
            if sure and not (
                sure.crux in plan and things >= set(self.proposer.things_in(domain.gist(plan)))
            ):
                return False
            return repair(domain, state, plan, banned)[0] == plan

        plans = list(dict.fromkeys(candidate.plan for candidate in candidates))
        return domain.world.streamline(refine(best.plan, plans, domain.world, value, acceptable))

    def candidates(
        self, request: Request, embedding: np.ndarray, writer: Writer | None
    ) -> tuple[list[Candidate], dict[str, float]]:
        """Return the repaired proposals, and the similarity of each of their steps to the task."""
        domain, task = request.domain, request.wording
        proposals = self.proposer.recall(task, embedding)
        if writer is not None:
            proposals += self.proposer.imagine(writer, task, embedding, request.done, request.seed)
        proposals = [proposal for proposal in proposals if proposal.steps]
        state = state_after(domain, request.done)
        plans = [
            self._possible(request, state, proposal.source, proposal.steps, embedding)
            for proposal in proposals
        ]
        gists = [domain.gist(proposal.steps) for proposal in proposals]
        summaries = [", ".join(gist[:8]) for gist in gists]
        texts = sorted({*(step for steps in (*plans, *gists) for step in steps), *summaries})
        nearness = dict(zip(texts, (self._encoder.encode(texts) @ embedding).tolist(), strict=True))
        return [
            Candidate(proposal, plan, max(gist, key=nearness.__getitem__), nearness[summary])
            for proposal, plan, gist, summary in zip(
                proposals, plans, gists, summaries, strict=True
            )
        ], nearness

    def _possible(
        self, request: Request, state: Any, source: Source, steps: Plan, embedding: np.ndarray
    ) -> Plan:
        domain, banned = request.domain, frozenset(request.failed)
        if source is Source.MODEL:
            steps = tuple(step for step in steps if step not in request.done)
        else:
            steps = remainder(steps, request.done)
        plan = repair(domain, state, steps, banned)[0]
        if source in (Source.ACTION, Source.MODEL) and plan and not request.done:
            led_up = self.proposer.lead_up_to(domain.gist(plan), embedding)
            plan = repair(domain, state, led_up, banned)[0]
        return plan

    def _valuer(
        self, candidates: Sequence[Candidate], nearness: Mapping[str, float], request: Request
    ) -> Callable[[Plan], float]:
        """Estimate a plan's overlap with the right one: its right steps, over the longer length."""
        chances = self.evidence.chances(candidates, nearness)
        votes = votes_of(candidates, Source.EXAMPLE)
        usual = [max(length - len(request.done), 1) for length in self.evidence.lengths]
        lengths = np.array([*map(len, votes), *usual])
        shares = np.array(
            [*(0.7 * share for share in votes.values()), *[0.3 / len(usual)] * len(usual)]
        )
        models = {plan: share for plan, share in votes.items() if share > _LEAST_VOTE}
        support = _model_support(candidates)
        points = {step: nearness[step] + support[step] for step in chances}

        @cache
        def value(plan: Plan) -> float:
            right = sum(chances[step] for step in dict.fromkeys(plan))
            # The chances know nothing of order, which the overlap with the examples adds.
            ordered = sum(share * overlap(plan, other) for other, share in models.items())
            point = max(points[step] for step in request.domain.gist(plan))
            expected = right * (shares / np.maximum(len(plan), lengths)).sum()
            return expected + _ORDER_WEIGHT * ordered + _POINT_WEIGHT * point

        return value


def _model_support(candidates: Sequence[Candidate]) -> Counter[str]:
    support: Counter[str] = Counter()
    for plan, share in votes_of(candidates, Source.MODEL).items():
        support.update(dict.fromkeys(plan, _MODEL_POINT * share))
    return support


def _sure_guess(candidates: Sequence[Candidate], nearness: Mapping[str, float]) -> Candidate | None:
    """Return the guess that clearly suits the task better than any example does, if one does."""
    support = _model_support(candidates)

    def aptness(candidate: Candidate) -> float:
        if candidate.proposal.source is Source.MODEL:
            return (nearness[candidate.crux] + candidate.relevance) / 2 + support[candidate.crux]
        return candidate.proposal.fit + support[candidate.crux]

    least = max(_SURE, familiarity(candidates) + _LEAD)
    guesses = [
        c for c in candidates if c.proposal.source is not Source.EXAMPLE and c.crux in c.plan
    ]
    sure = [guess for guess in guesses if aptness(guess) - support[guess.crux] >= least]
    if not sure:
        return None
    sure = [guess for guess in sure if guess.proposal.fit >= _LITERAL] or sure
    best = max(sure, key=aptness)
    # An adapted example knows what goes with the crux, such as closing the door afterwards.
    adapted = [c for c in sure if c.proposal.source is Source.ADAPTED and best.crux in c.plan]
    close = [c for c in adapted if c.proposal.fit >= best.proposal.fit - _ADAPTED_BONUS]
    return max(close, key=aptness, default=best)


def _intact(candidates: Sequence[Candidate], request: Request) -> list[Candidate]:
    """Return the candidates that still get something done: their crux, and not just a walk."""
    kept = [c for c in candidates if c.crux in c.plan or c.crux in request.done]
    return [c for c in kept if not request.domain.world.is_incidental(c.crux)] or kept


def _require_work_left(candidates: Sequence[Candidate], request: Request) -> None:
    """Raise NoPlan if the history has completed the task, or ruled out the way to do it."""
    recalled = [c for c in candidates if c.proposal.source is not Source.MODEL]
    fittest = max(recalled, key=lambda candidate: candidate.proposal.fit)
    if request.done and not remainder(request.domain.gist(fittest.proposal.steps), request.done):
        raise NoPlan("The steps done so far already complete the task.")
    fit = max((c.proposal.fit for c in _intact(recalled, request)), default=-1.0)
    if request.failed and fit < fittest.proposal.fit - _DETOUR:
        raise NoPlan(f"It needs the step {fittest.crux!r}, which the failed steps rule out.")

"""All that speaks for each step of a task's plan, before any history is considered."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rlsys.planning.bearings import Bearings, Compass
from rlsys.planning.domain import Domain, Plan
from rlsys.planning.embeddings import CachingEncoder
from rlsys.planning.expectation import Expecter
from rlsys.planning.library import Library
from rlsys.planning.main_step import Guess, MainSteps
from rlsys.planning.proposals import Proposer
from rlsys.planning.repair import from_the_start
from rlsys.planning.request import Request
from rlsys.planning.usage import Usage
from rlsys.planning.weights import Features


@dataclass(frozen=True)
class Evidence:
    bearings: Bearings
    main: Guess
    #: Plans that are possible from the start, with their weights.
    copies: Counter[Plan]
    analogies: Counter[Plan]
    #: Every step of those plans, and what speaks for each.
    steps: list[str]
    features: Features
    #: The mean length of each example task's plans.
    lengths: np.ndarray


class Gatherer:
    def __init__(self, domain: Domain, library: Library, encoder: CachingEncoder) -> None:
        self._usage = Usage(domain, library)
        self._compass = Compass(domain, library, self._usage, encoder)
        self._main_steps = MainSteps(domain, self._usage, encoder)
        self._proposer = Proposer(domain, library, encoder)

    def gather(
        self, request: Request, embedding: np.ndarray, expecter: Expecter | None
    ) -> Evidence:
        # The request's own domain, whose world may start elsewhere than the one that was indexed.
        domain = request.domain
        bearings = self._compass.locate(request.wording, embedding, expecter)
        main = self._main_steps.guess(bearings, expecter.model if expecter else None)
        copies = _possible(domain, self._proposer.copies(bearings))
        analogies = _possible(domain, self._proposer.analogies(bearings, main.chances))
        steps = sorted({step for plan in (*copies, *analogies) for step in plan})
        things = [domain.world.split(step)[1] for step in steps]
        features = {
            "chance of its things": np.log(
                [min((bearings.things[thing] for thing in its), default=1) for its in things]
            ),
            "usual for its things": np.log(self._usage.usualness(steps)),
            "its things are named": np.array(
                [max((bearings.named[thing] for thing in its), default=0) for its in things]
            ),
            "chance of being the main step": np.sqrt([main.chances.get(step, 0) for step in steps]),
            "votes of copies": np.sqrt(_votes(copies, steps)),
            "votes of analogies": np.sqrt(_votes(analogies, steps)),
        }
        return Evidence(bearings, main, copies, analogies, steps, features, self._usage.lengths)


def _possible(domain: Domain, votes: Mapping[Plan, float]) -> Counter[Plan]:
    repaired: Counter[Plan] = Counter()
    for plan, share in votes.items():
        if possible := from_the_start(domain, plan):
            repaired.update({possible: share})
    return repaired


def _votes(plans: Counter[Plan], steps: Sequence[str]) -> list[float]:
    """Return the share of the plans' weight that takes each step."""
    votes: Counter[str] = Counter()
    total = plans.total()
    for plan, share in plans.items():
        votes.update(dict.fromkeys(plan, share / total))
    return [votes[step] for step in steps]

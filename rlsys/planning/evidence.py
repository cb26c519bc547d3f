"""How likely a step is to belong in the right plan: a logistic model over who proposed it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from rlsys.planning.domain import Domain, Plan
from rlsys.planning.library import Library
from rlsys.planning.proposals import Proposal, Source

#: Each feature's weight with a language model and without one, from `rlsys.bench.plan_weights`.
WEIGHTS = {
    "constant": (-4.77, -4.78),
    "familiarity": (-0.27, -0.22),
    "example votes": (1.43, 1.88),
    "example votes × familiarity": (0.86, 0.81),
    "example votes for its things": (1.50, 1.78),
    "adapted votes": (0.73, 0.88),
    "action votes": (0.21, 0.48),
    "model votes": (1.15, 0.00),
    "similarity to the task": (0.53, 0.51),
    "how common its things are": (0.30, 0.31),
    "how usual it is for its things": (0.47, 0.61),
}
_FIT, _RELEVANCE = 10.0, 5.0
_PLANS_COUNTED = 4


@dataclass(frozen=True)
class Candidate:
    proposal: Proposal
    #: What is left to do of the proposal, made possible from the present state.
    plan: Plan
    #: The proposal's step that is nearest in meaning to the task.
    crux: str
    #: The cosine similarity of the proposal's gist to the task.
    relevance: float


def familiarity(candidates: Sequence[Candidate]) -> float:
    """Return the similarity of the task to the nearest example's."""
    fits = [c.proposal.fit for c in candidates if c.proposal.source is Source.EXAMPLE]
    return max(fits, default=0.0)


def votes_of(candidates: Sequence[Candidate], source: Source) -> Counter[Plan]:
    """Share one vote among the plans of a source, by how well each suits the task."""
    chosen = [c for c in candidates if c.proposal.source is source]
    scores = [
        _FIT * c.proposal.fit + _RELEVANCE * c.relevance - np.log(c.proposal.siblings) / 2
        for c in chosen
    ]
    votes: Counter[Plan] = Counter()
    for candidate, share in zip(chosen, softmax(scores) if chosen else (), strict=True):
        votes[candidate.plan] += share
    return votes


class Evidence:
    def __init__(self, domain: Domain, library: Library) -> None:
        self._split = domain.world.split
        # Each example task counts once, however many plans it has.
        self._steps: Counter[str] = Counter()
        self._things: Counter[str] = Counter()
        self._forms: Counter[str] = Counter()
        lengths = []
        for task in library.tasks:
            plans = library.plans(task)[:_PLANS_COUNTED]
            lengths.append(np.mean([len(plan) for plan in plans]))
            for plan in plans:
                self._steps.update(dict.fromkeys(plan, 1 / len(plans)))
                self._things.update(dict.fromkeys(self._things_of(plan), 1 / len(plans)))
                for step in dict.fromkeys(plan):
                    self._forms.update({self._split(step)[0]: 1 / len(plans)})
        #: Five equally likely lengths of a plan in this domain.
        self.lengths: list[float] = np.quantile(lengths, [0.1, 0.3, 0.5, 0.7, 0.9]).tolist()

    def features(
        self, candidates: Sequence[Candidate], nearness: Mapping[str, float]
    ) -> dict[str, list[float]]:
        """Return, for each proposed step, its features in the order of `WEIGHTS`."""
        step_votes: dict[Source, Counter[str]] = {source: Counter() for source in Source}
        thing_votes: Counter[str] = Counter()
        for source in Source:
            for plan, share in votes_of(candidates, source).items():
                step_votes[source].update(dict.fromkeys(plan, share))
                if source is Source.EXAMPLE:
                    thing_votes.update(dict.fromkeys(self._things_of(plan), share))
        familiar = 4 * (familiarity(candidates) - 0.7)
        features = {}
        for step in sorted({step for candidate in candidates for step in candidate.plan}):
            things = self._things_of((step,))
            votes = {source: step_votes[source][step] ** 0.5 for source in Source}
            uses = min(self._things[thing] for thing in things)
            # A step that no example takes is as usual as its verb is, and less with two things.
            prior = self._forms[self._split(step)[0]] / self._things.total() / len(things) ** 2
            features[step] = [
                1.0,
                familiar,
                votes[Source.EXAMPLE],
                votes[Source.EXAMPLE] * familiar,
                min(thing_votes[thing] for thing in things) ** 0.5,
                votes[Source.ADAPTED],
                votes[Source.ACTION],
                votes[Source.MODEL],
                4 * nearness[step],
                np.log(uses + 0.3),
                np.log((self._steps[step] + prior + 0.003) / (uses + 1)),
            ]
        return features

    def chances(
        self, candidates: Sequence[Candidate], nearness: Mapping[str, float]
    ) -> dict[str, float]:
        without_model = all(c.proposal.source is not Source.MODEL for c in candidates)
        weights = np.array([pair[without_model] for pair in WEIGHTS.values()])
        features = self.features(candidates, nearness)
        return {step: float(expit(weights @ row)) for step, row in features.items()}

    def _things_of(self, plan: Plan) -> list[str]:
        return [thing for step in plan for thing in self._split(step)[1] or (step,)]

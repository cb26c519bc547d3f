"""Plans that might do for a task: copies of examples, and examples adapted to a main step."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice

import numpy as np
from scipy.special import softmax

from rlsys.planning.bearings import Bearings
from rlsys.planning.domain import Domain, Plan
from rlsys.planning.embeddings import CachingEncoder
from rlsys.planning.library import Library
from rlsys.planning.openings import Openings

_TASKS_COPIED, _PLANS_COPIED = 16, 4
_TASKS_ADAPTED, _PLANS_ADAPTED = 200, 2
_MAIN_STEPS, _ANALOGIES = 5, 4
# How sharply a step's chance of being its example's main one follows its similarity to the name.
_CENTRAL = 8.0
# Each thing that an analogy exchanges makes it this much less likely.
_EXCHANGE = 0.3
# The share of a main step's weight that goes to the step alone.
_ALONE = 0.3


class Proposer:
    def __init__(self, domain: Domain, library: Library, encoder: CachingEncoder) -> None:
        self._domain, self._library = domain, library
        self._openings = Openings(domain, library)
        self._embeddings = dict(
            zip(domain.example_steps, encoder.encode_cached(domain.example_steps), strict=True)
        )

    def copies(self, bearings: Bearings) -> Counter[Plan]:
        """Share the neighbours' weights among their plans."""
        votes: Counter[Plan] = Counter()
        for row in np.argsort(-bearings.neighbours, kind="stable")[:_TASKS_COPIED]:
            plans = self._library.plans(self._library.tasks[row])[:_PLANS_COPIED]
            votes.update(dict.fromkeys(plans, bearings.neighbours[row] / len(plans)))
        return votes

    def analogies(self, bearings: Bearings, main: Mapping[str, float]) -> Counter[Plan]:
        """Share the main steps' chances among plans that are built around them."""
        rows = np.argsort(-bearings.neighbours, kind="stable")[:_TASKS_ADAPTED]
        nearest = [self._library.tasks[row] for row in rows[:3]]
        votes: Counter[Plan] = Counter()
        for step, chance in islice(main.items(), _MAIN_STEPS):
            found: Counter[Plan] = Counter()
            for row in rows:
                for plan, weight in self._adapt(row, step).items():
                    found.update({plan: weight * bearings.neighbours[row]})
            best = dict(found.most_common(_ANALOGIES))
            share = chance * (1 - _ALONE) / (sum(best.values()) or 1)
            votes.update({plan: share * weight for plan, weight in best.items()})
            votes.update({self._openings.open((step,), nearest): chance * _ALONE})
        return votes

    def _adapt(self, row: int, step: str) -> dict[Plan, float]:
        """Exchange things in an example task's plans, so that a step with this verb becomes it."""
        domain, adapted = self._domain, {}
        form, things = domain.world.split(step)
        plans = self._library.plans(self._library.tasks[row])[:_PLANS_ADAPTED]
        for plan in plans:
            gist = domain.gist(plan)
            places = [at for at, old in enumerate(gist) if domain.world.split(old)[0] == form]
            if not places:
                continue
            embeddings = np.stack([self._embeddings[old] for old in gist])
            central = softmax(_CENTRAL * embeddings @ self._library.embeddings[row])
            at = gist.index(step) if step in gist else max(places, key=central.__getitem__)
            pairs = zip(domain.world.split(gist[at])[1], things, strict=True)
            exchanges = {old: new for old, new in pairs if old != new}
            weight = central[at] * _EXCHANGE ** len(exchanges) / len(plans)
            adapted[domain.exchange(plan, exchanges)] = float(weight)
        return adapted

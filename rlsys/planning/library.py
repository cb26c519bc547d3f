"""A domain's example plans, grouped by task and found by meaning."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from rlsys.planning.domain import Example, Plan, plain
from rlsys.planning.embeddings import CachingEncoder
from rlsys.planning.overlap import overlap

_MOST_COMPARED = 200


class Library:
    def __init__(self, examples: Sequence[Example], encoder: CachingEncoder) -> None:
        self._plans: dict[str, Counter[Plan]] = {}
        for task, steps in examples:
            self._plans.setdefault(plain(task), Counter())[steps] += 1
        self.tasks = sorted(self._plans)
        self.embeddings = encoder.encode_cached(self.tasks)
        self._ranked: dict[str, list[Plan]] = {}

    def nearest(self, embedding: np.ndarray, count: int) -> list[tuple[str, float]]:
        """Return the nearest tasks with their cosine similarity, nearest first."""
        similarity = self.embeddings @ embedding
        order = np.argsort(-similarity, kind="stable")[:count]
        return [(self.tasks[index], float(similarity[index])) for index in order]

    def shares(self, task: str) -> dict[Plan, float]:
        """Return each distinct plan's share of a task's examples."""
        total = self._plans[task].total()
        return {plan: count / total for plan, count in self._plans[task].items()}

    def plans(self, task: str) -> list[Plan]:
        """Return a task's distinct plans, starting with the one most like all the others."""
        if task not in self._ranked:
            counts = self._plans[task].most_common(_MOST_COMPARED)
            typicality = {
                plan: sum(count * overlap(plan, other) for other, count in counts)
                for plan, _ in counts
            }
            self._ranked[task] = sorted(typicality, key=lambda plan: -typicality[plan])
        return self._ranked[task]

"""A domain's example plans, grouped by task and found by meaning."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from rlsys.lm.embeddings import CachingEncoder
from rlsys.planning.domain import Example, Plan
from rlsys.planning.overlap import overlap
from rlsys.planning.wording import plain

_MOST_COMPARED = 30


class ExampleLibrary:
    def __init__(self, examples: Sequence[Example], encoder: Callable[[], CachingEncoder]) -> None:
        self._encoder = encoder
        self.plans: dict[str, Counter[Plan]] = {}
        for task, steps in examples:
            self.plans.setdefault(plain(task), Counter())[steps] += 1

    def nearest(self, task: str, count: int) -> list[str]:
        """Return the tasks that are nearest in meaning, the nearest first."""
        if not self.plans:
            return []
        tasks, encoder = list(self.plans), self._encoder()
        similarity = encoder.encode_cached(tasks) @ encoder.encode([plain(task)])[0]
        return [tasks[index] for index in np.argsort(-similarity, kind="stable")[:count]]

    def typical(self, task: str) -> Plan:
        """Return the plan of a task that is most like all its others."""
        counts = dict(self.plans[task].most_common(_MOST_COMPARED))
        return max(counts, key=lambda plan: sum(n * overlap(plan, p) for p, n in counts.items()))

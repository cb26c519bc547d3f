"""How often the examples of a domain use each step and each thing, task by task."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy import sparse

from rlsys.planning.domain import Domain, Plan
from rlsys.planning.library import Library

# A step's own count is taken with this many imagined uses at the rate of its verb.
_PRIOR_USES = 1.5
_RATE_OF_PAIRS = 0.1


class Shares:
    """For each example task and each item, the share of the task's plans that have the item."""

    def __init__(self, library: Library, items_of: Callable[[Plan], Iterable[str]]) -> None:
        self._columns: dict[str, int] = {}
        rows, columns, shares = [], [], []
        for row, task in enumerate(library.tasks):
            for plan, share in library.shares(task).items():
                for item in dict.fromkeys(items_of(plan)):
                    rows.append(row)
                    columns.append(self._columns.setdefault(item, len(self._columns)))
                    shares.append(share)
        # The last column stands for whatever no example has.
        shape = len(library.tasks), len(self._columns) + 1
        self._table = sparse.csc_array((shares, (rows, columns)), shape, float)

    def of(self, items: Sequence[str]) -> sparse.csc_array:
        """Return [tasks, len(items)]."""
        return self._table[:, [self._columns.get(item, len(self._columns)) for item in items]]


class Usage:
    def __init__(self, domain: Domain, library: Library) -> None:
        self._split = domain.world.split
        self._tasks = len(library.tasks)
        self._steps = Shares(library, lambda plan: plan)
        self.things = Shares(library, domain.things_in)
        #: The mean length of each task's plans.
        self.lengths = np.array(
            [
                sum(share * len(plan) for plan, share in library.shares(task).items())
                for task in library.tasks
            ]
        )
        simple = [
            step
            for step in domain.actions
            if len(self._split(step)[1]) < 2 and domain.world.can_happen(step)
        ]
        taken: Counter[str] = Counter()
        possible: Counter[str] = Counter()
        for step, times, occasions in zip(simple, *self._counts(simple), strict=True):
            taken.update({self._split(step)[0]: times})
            possible.update({self._split(step)[0]: occasions})
        self._rates = {form: (taken[form] + 0.05) / (possible[form] + 0.5) for form in possible}

    def usualness(self, steps: Sequence[str]) -> np.ndarray:
        """Return the chance that a plan takes each step, given that it uses the step's things."""
        taken, occasions = self._counts(steps)
        rates = np.array([self._rates.get(self._split(s)[0], _RATE_OF_PAIRS) for s in steps])
        return (taken + _PRIOR_USES * rates) / (occasions + _PRIOR_USES)

    def _counts(self, steps: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the number of tasks that take each step, and of those that use its things."""
        things = [self._split(step)[1] for step in steps]
        first, last = (self.things.of([t[end] if t else "" for t in things]) for end in (0, -1))
        occasions = np.where(list(map(len, things)), first.minimum(last).sum(axis=0), self._tasks)
        return self._steps.of(steps).sum(axis=0), occasions

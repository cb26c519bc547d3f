"""Ending a run before its steps are used up."""

from collections import deque
from collections.abc import Iterable, Mapping
from math import inf
from typing import Any

from rlsys.job.schema import Job

_FEWEST_EPISODES = 32


class Target:
    """Follows a run's metric rows, to say when it has learned what the job asks."""

    def __init__(self, job: Job, earlier: Iterable[Mapping[str, Any]]) -> None:
        self._wanted = job.stop_at_return
        self._allowed, self._failures = job.route.stop_at_failures if job.route else None, inf
        # Of episodes that began together, the first to end are not typical.
        self._fewest = max(_FEWEST_EPISODES, job.rollout.lanes)
        #: The count and the mean return of the episodes of each recent iteration.
        self._recent: deque[tuple[int, float]] = deque()
        self._kept = self._held = 0
        for row in earlier:
            self.add(row)

    def add(self, row: Mapping[str, Any]) -> None:
        self._failures = row.get("route_failures", inf)
        before, self._kept = self._kept, row["episodes"] - row["dropped"]
        if row["return"] is not None:
            self._recent.append((self._kept - before, row["return"]))
            self._held += self._kept - before
            while self._held - self._recent[0][0] >= self._fewest:
                self._held -= self._recent.popleft()[0]

    @property
    def reached(self) -> str | None:
        """The key whose condition is met, if one's is."""
        if self._allowed is not None and self._failures <= self._allowed:
            return "route.stop_at_failures"
        if self._wanted is None or self._held < self._fewest:
            return None
        ahead = sum(count * (mean - self._wanted) for count, mean in self._recent)
        return "stop_at_return" if ahead >= 0 else None

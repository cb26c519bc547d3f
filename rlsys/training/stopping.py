"""Ending a run before its steps are used up."""

from collections.abc import Iterable, Mapping
from typing import Any

from rlsys.core.recent import Recent, fewest_episodes, mean_return, with_newest
from rlsys.job.schema import Job


class Target:
    """Follows a run's metric rows, to say when it has learned what the job asks."""

    def __init__(self, job: Job, earlier: Iterable[Mapping[str, Any]]) -> None:
        self._job, self._wanted = job, job.stop_at_return
        self._ending: str | None = None
        self._fewest, self._kept = fewest_episodes(job.rollout.lanes), 0
        self._recent: Recent = ()
        for row in earlier:
            self.add(row)

    def add(self, row: Mapping[str, Any]) -> None:
        self._ending = self._job.ending_key(row)
        before, self._kept = self._kept, row["episodes"] - row["dropped"]
        if row["return"] is not None:
            count = self._kept - before
            self._recent = with_newest(self._recent, count, row["return"], self._fewest)

    @property
    def reached(self) -> str | None:
        """The key whose condition is met, if one's is."""
        if self._ending:
            return self._ending
        if self._wanted is None or (mean := mean_return(self._recent, self._fewest)) is None:
            return None
        return "stop_at_return" if mean >= self._wanted else None

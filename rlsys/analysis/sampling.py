"""Whether a policy is to be judged with its most likely actions, or with drawn ones."""

from collections.abc import Iterator

import numpy as np

from rlsys.analysis.intervals import mean_interval
from rlsys.core.scenarios import Purpose, Shards
from rlsys.rollout.episodes import Episodes, sampling_is_better
from rlsys.rollout.matches import Match

TRIAL_SCENARIOS = 32
# It ends after the first few, if they leave only this much doubt which way is better.
_FIRST_LOOK, _DOUBT = 8, 0.01


class SamplingTrial:
    """Plays both ways on scenarios that no result comes from. Its owner does the playing."""

    def __init__(self, match: Match) -> None:
        self._match = match
        self._played: dict[bool, list[Episodes]] = {True: [], False: []}

    def wanted(self) -> Iterator[tuple[bool, Shards]]:
        """Yield whether to be greedy, and on what. `add` the episodes before taking the next."""
        for first, count in ((0, _FIRST_LOOK), (_FIRST_LOOK, TRIAL_SCENARIOS - _FIRST_LOOK)):
            if first and self._is_clear():
                return
            for greedy in (True, False):
                yield greedy, self._match.shards(first, count, Purpose.SELECT)

    def add(self, greedy: bool, episodes: Episodes) -> None:
        self._played[greedy].append(episodes)

    def played(self, greedy: bool) -> Episodes:
        return Episodes.join(self._played[greedy])

    @property
    def greedy(self) -> bool:
        return not sampling_is_better(self.played(True), self.played(False))

    def _is_clear(self) -> bool:
        greedy, sampled = self.played(True), self.played(False)
        if greedy.dropped or sampled.dropped:
            return False
        return bool(np.prod(mean_interval(sampled.returns - greedy.returns, _DOUBT)) > 0)

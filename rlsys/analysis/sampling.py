"""Whether a policy is to be judged with its most likely actions, or with drawn ones."""

from collections.abc import Iterator

from rlsys.core.scenarios import Purpose, Shards
from rlsys.sampling.action_choice import choice_is_clear, sampling_is_better
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.evaluator import Evaluation

TRIAL_SCENARIOS = 32
#: The trial ends after so many scenarios, if they settle the choice.
_FIRST_LOOK = 8


class SamplingTrial:
    """Plays both ways on scenarios that no result comes from. Its owner does the playing."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        self._played: dict[bool, list[Episodes]] = {True: [], False: []}

    def wanted(self) -> Iterator[tuple[bool, Shards]]:
        """Yield whether to be greedy, and on what. `add` the episodes before taking the next."""
        for first, count in ((0, _FIRST_LOOK), (_FIRST_LOOK, TRIAL_SCENARIOS - _FIRST_LOOK)):
            if first and choice_is_clear(self.played(True), self.played(False)):
                return
            for greedy in (True, False):
                yield greedy, self._evaluation.shards(first, count, Purpose.SELECT)

    def add(self, greedy: bool, episodes: Episodes) -> None:
        self._played[greedy].append(episodes)

    def played(self, greedy: bool) -> Episodes:
        return Episodes.join(self._played[greedy])

    @property
    def greedy(self) -> bool:
        return not sampling_is_better(self.played(True), self.played(False))

"""What `evaluation.actions = "auto"` chooses: the most likely actions, or sampled ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from rlsys.core.intervals import paired_interval
from rlsys.core.scenarios import Shard
from rlsys.sampling.episodes import Episodes

#: A gap is clear if its interval at this level leaves out 0.
_ALPHA = 0.01
#: A gap is material from this share of the mean size of a return.
_MATERIAL = 0.05


def fixed_choice(actions: str, samples: bool) -> bool | None:
    """Return whether `evaluation.actions` means greedy, or None if playing has to decide."""
    return None if actions == "auto" and samples else actions != "sampled"


class ActionChoice:
    """Plays the same scenarios both ways, with a function from (greedy, shards) to episodes."""

    def __init__(self, play: Callable[[bool, Sequence[Shard]], Iterable[Episodes]]) -> None:
        self._play = play
        self._played: dict[bool, list[Episodes]] = {True: [], False: []}

    def steps(self, rounds: Iterable[Sequence[Shard]]) -> Iterator[None]:
        """Play rounds of shards until the choice is clear, yielding as each result comes in."""
        for shards in rounds:
            for greedy, parts in self._played.items():
                for part in self._play(greedy, shards):
                    parts.append(part)
                    yield
            if not self.greedy or _beats(self.episodes(True), self.episodes(False), 0.0):
                return

    def decide(self, rounds: Iterable[Sequence[Shard]]) -> bool:
        """Play all `steps`, and return `greedy`."""
        list(self.steps(rounds))
        return self.greedy

    def episodes(self, greedy: bool) -> Episodes:
        return Episodes.join(self._played[greedy])

    @property
    def greedy(self) -> bool:
        return not sampling_is_better(self.episodes(True), self.episodes(False))


def sampling_is_better(greedy: Episodes, sampled: Episodes) -> bool:
    """Whether sampled actions return more on the same scenarios, both clearly and materially."""
    return _beats(sampled, greedy, _MATERIAL)


def _beats(a: Episodes, b: Episodes, share: float) -> bool:
    _, in_a, in_b = np.intersect1d(a.scenarios, b.scenarios, return_indices=True)
    ours, theirs = a.returns[in_a], b.returns[in_b]
    if (ours - theirs).sum() <= share * max(np.abs(ours).sum(), np.abs(theirs).sum()):
        return False
    interval = paired_interval(ours, theirs, _ALPHA)
    return interval is not None and interval[0] > 0

"""What `evaluation.actions = "auto"` chooses: the most likely actions, or sampled ones."""

import numpy as np

from rlsys.core.intervals import paired_interval
from rlsys.sampling.episodes import Episodes

#: A gap is clear if its interval at this level leaves out 0.
_ALPHA = 0.01
#: A gap is material from this share of the mean size of a return.
_MATERIAL = 0.05


def sampling_is_better(greedy: Episodes, sampled: Episodes) -> bool:
    """Whether sampled actions return more on the same scenarios, both clearly and materially."""
    return _beats(sampled, greedy, _MATERIAL)


def choice_is_clear(greedy: Episodes, sampled: Episodes) -> bool:
    """Whether these scenarios settle the choice, so that no more need be played."""
    return sampling_is_better(greedy, sampled) or _beats(greedy, sampled, 0.0)


def _beats(a: Episodes, b: Episodes, share: float) -> bool:
    _, in_a, in_b = np.intersect1d(a.scenarios, b.scenarios, return_indices=True)
    ours, theirs = a.returns[in_a], b.returns[in_b]
    if (ours - theirs).sum() <= share * max(np.abs(ours).sum(), np.abs(theirs).sum()):
        return False
    interval = paired_interval(ours, theirs, _ALPHA)
    return interval is not None and interval[0] > 0

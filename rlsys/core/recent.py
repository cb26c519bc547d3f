"""The mean return of the latest episodes, over as many iterations as it takes to have enough."""

from collections.abc import Sequence

#: The count and the mean return of the episodes of each of some iterations, oldest first.
Recent = Sequence[tuple[int, float]]


def fewest_episodes(lanes: int) -> int:
    """Of episodes that began together, the first to end are not typical."""
    return max(32, lanes)


def with_newest(recent: Recent, count: int, mean: float, fewest: int) -> Recent:
    """Add an iteration, and leave out those that are not needed to hold `fewest` episodes."""
    kept = [*recent, (count, mean)]
    held = sum(each for each, _ in kept)
    while held - kept[0][0] >= fewest:
        held -= kept.pop(0)[0]
    return kept


def mean_return(recent: Recent, fewest: int) -> float | None:
    """Return None while there are fewer episodes than that."""
    if (held := sum(count for count, _ in recent)) < fewest:
        return None
    newest = recent[-1][1]  # Equal means give exactly that mean.
    return newest + sum(count * (mean - newest) for count, mean in recent) / held

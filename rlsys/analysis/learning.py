"""Whether a run has learned, judged from its metric rows, and the likely causes if it has not."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import hypot, sqrt
from typing import Any, NamedTuple

import numpy as np

from rlsys.core.recent import fewest_episodes
from rlsys.job.schema import Job

Row = Mapping[str, Any]

# A difference is clear if it is this many standard errors. The peak is the best of many periods.
_CLEAR_GAIN, _CLEAR_LOSS = 3, 4
_PERIODS, _FEWEST_ITERATIONS = 10, 4


class Period(NamedTuple):
    """The episodes that ended in some consecutive iterations."""

    mean: float
    standard_error: float
    length: float
    episodes: int
    #: The row of its last iteration.
    last: Row


def learning_warnings(rows: Sequence[Row], job: Job) -> list[str]:
    """Say so if training's returns end no higher than they began, or far below their peak."""
    if rows and "buffer_steps" in rows[-1] and not rows[-1].get("updates"):
        return [
            "The run made no gradient step, so its policy is the first one. Train for more steps, "
            "or lower algorithm.learning_starts."
        ]
    periods = list(_periods(rows, _PERIODS))
    if len(periods) < 2 or len(rows) < _FEWEST_ITERATIONS:
        return []
    first, last, peak = periods[0], periods[-1], max(periods[1:], key=lambda each: each.mean)
    # The episodes that end first are the short ones. The first policy's may be as long as this.
    length = min(first.last["steps"] / first.episodes, last.length)
    begun = first.mean * max(1, length / first.length)
    # A collapse in the very last iterations would vanish in the mean of a whole period.
    end = min(last, [*_periods(rows, len(rows))][-1], key=lambda each: each.mean)
    lost, gained = peak.mean - end.mean, peak.mean - first.mean
    noise = _CLEAR_LOSS * hypot(peak.standard_error, end.standard_error)
    # A fall is far if it gives up a third of the gain, or a tenth that is half of the peak's size.
    far = min(gained / 3, max(gained / 10, abs(peak.mean) / 2))
    if lost > max(noise, far) and gained > noise:
        verdict = (
            f"The return fell from {peak.mean:.4g}, at {peak.last['steps']:,} steps, to "
            f"{end.mean:.4g}. Use RUN@best, and try a lower algorithm.learning_rate."
        )
    elif (
        last.mean - begun > _CLEAR_GAIN * hypot(first.standard_error, last.standard_error)
        or _lately(rows, "success_rate") >= 0.9
        or (first.last["iteration"] > _FEWEST_ITERATIONS and _step_reward_rose(rows))
    ):
        return []
    else:
        verdict = (
            "The run ended no better than its first policy: the return has not risen clearly, "
            f"from {first.mean:.4g} at first to {last.mean:.4g}."
        )
    causes = list(_causes(rows, job, last)) or ["Train for longer, or ask `rlsys diagnose` why."]
    return [" ".join([verdict, *causes])]


def _periods(rows: Sequence[Row], count: int) -> Iterator[Period]:
    """Yield the run's first few episodes, and then about `count` periods of the rest."""
    counts = np.diff([row["episodes"] - row["dropped"] for row in rows], prepend=0)
    # History may be missing, and another learner's turn says nothing of the run's policy.
    whole = np.diff([row["iteration"] for row in rows], prepend=0) == 1
    ended = [
        (int(count), row)
        for count, row, follows in zip(counts, rows, whole, strict=True)
        if follows and None not in (row["return"], row.get("return_std"))
        if not row.get("unguided_turn")
    ]
    sums, fewest = np.cumsum([count for count, _ in ended]), fewest_episodes(0)
    start, ends = int(np.searchsorted(sums, fewest)) + 1, [len(ended)]
    if start >= len(ended):
        return
    size = max(fewest, sums[-1] // count)
    while (end := int(np.searchsorted(sums, sums[ends[-1] - 1] - size, "right"))) >= start:
        ends.append(end)
    yield _period(ended[:start])
    bounds = [start, *ends[-2::-1]] if len(ends) > 1 else [start, len(ended)]
    for begin, end in pairwise(bounds):
        yield _period(ended[begin:end])


def _period(ended: Sequence[tuple[int, Row]]) -> Period:
    counts = np.array([count for count, _ in ended])
    means, spreads, lengths = np.array(
        [[row[name] for _, row in ended] for name in ("return", "return_std", "length")]
    )
    mean = float(means[-1] + np.average(means - means[-1], weights=counts))
    variance = np.average(spreads**2 + (means - mean) ** 2, weights=counts)
    length = float(np.average(lengths, weights=counts))
    return Period(mean, sqrt(variance / counts.sum()), length, int(counts.sum()), ended[-1][1])


def _step_reward_rose(rows: Sequence[Row]) -> bool:
    """Where episodes are long, a policy may have learned it all before the first ones end."""
    before, spread = (rows[0].get(name) for name in ("step_reward", "step_reward_std"))
    return before is not None and _lately(rows, "step_reward") - before > (spread or 0) / 2


def _causes(rows: Sequence[Row], job: Job, last: Period) -> Iterator[str]:
    returns, sizes = _known(rows, "return"), _known(rows, "step_reward_abs")
    if not (np.ptp(returns) or _known(rows, "return_std").any()):
        yield (
            f"Every episode returned {returns[0]:.4g}, so the task's reward tells no action from "
            "another. If the goal is never reached by chance, start from demonstrations or reward "
            "progress towards it."
        )
        return
    shares = _known(rows, "truncated_reward_share")
    if len(shares) and shares.mean() > max(0.25, 4 / last.length):
        yield (
            "Much of the reward is paid on the step that truncates an episode, after which the "
            "critic assumes that the task goes on. If the task ends there, return terminated=True."
        )
    elif len(sizes) and _known(rows, "step_reward_std").max(initial=0) > 8 * np.median(sizes):
        yield (
            "A few steps have rewards that are far larger than the rest, and drown them. Check "
            "whether they are meant, and if so scale them down or clip them."
        )
    discount = job.algorithm.settings.get("discount", 1)
    if isinstance(discount, float) and discount**last.length < 0.01:
        yield (
            f"With algorithm.discount = {discount:g}, a reward at the end of these episodes of "
            f"{last.length:,.0f} steps hardly reaches their first actions. Raise it if it should."
        )
    if _lately(rows, "explained_variance") < 0.1:
        yield (
            "The critic explains little of the returns. If observations hide what decides the "
            'reward, add that to them, or try policy.body = "recurrent".'
        )


def _known(rows: Sequence[Row], name: str) -> np.ndarray:
    return np.array([row[name] for row in rows if row.get(name) is not None], float)


def _lately(rows: Sequence[Row], name: str) -> float:
    """Return the mean over the last tenth of the rows that have a value, or NaN."""
    values = _known(rows, name)
    return float(values[-1 - len(values) // _PERIODS :].mean()) if len(values) else np.nan

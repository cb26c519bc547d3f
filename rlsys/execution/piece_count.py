"""Into how many pieces a pool divides each shard. The choice changes only the speed."""

from collections import defaultdict, deque
from math import ceil, isqrt, sqrt
from statistics import median
from typing import NamedTuple

from rlsys.core.division import Cost
from rlsys.execution.pool import Work

#: The CPU time that the driver and a worker spend on any call.
_CALL_S = 0.001
#: Another count must save this share of the time, since times are noisy.
_WORTH_CHANGING = 0.1
#: How many of the latest works are measured, and how many of the calls of each.
_WORKS, CALLS = 5, 64
#: Lanes replay their episodes when the count changes, which shows in the cost of one work.
_STICKY_WORKS = 3

#: The costs of the calls of one work. None is that of a call that cannot be divided.
Costs = list[Cost | None]


class Rates(NamedTuple):
    """The wall and CPU time of each row's simulator, and of the rest, which each piece repeats."""

    row_s: float
    row_cpu_s: float
    rest_s: float
    rest_cpu_s: float

    @classmethod
    def of(cls, cost: Cost) -> "Rates":
        rest_cpu_s = min(cost.other_s, cost.cpu_s)
        row_cpu_s = (cost.cpu_s - rest_cpu_s) / cost.played
        return cls(cost.simulator_s / cost.played, row_cpu_s, cost.other_s, rest_cpu_s)


#: What has not been measured is taken to be slow, so that no worker idles.
_UNMEASURED = Rates(1.0, 0.0, 0.1, 0.0)


def duration_s(
    pieces: int, items: int, rows: int, rates: Rates, workers: int, cores: float, uneven: bool
) -> float:
    """Estimate the time of a work: that of its busiest worker, or of all its CPU time.

    Args:
        uneven: Whether rows take unequal times, as whole episodes do. The last piece then ends
            late by about its standard deviation.
    """
    calls, size, joins = items * pieces, ceil(rows / pieces), items * (pieces > 1)
    busiest = ceil(calls / workers) * (size * rates.row_s + rates.rest_s + _CALL_S)
    late = uneven * (workers > 1) * sqrt(size) * rates.row_s
    cpu_s = items * rows * rates.row_cpu_s + calls * rates.rest_cpu_s + (calls + joins) * _CALL_S
    return max(busiest + late, cpu_s / cores) + (pieces > 1) * 2 * _CALL_S


class PieceCounts:
    """Args: `workers` is the configured count, since lanes must not move as workers come and go."""

    def __init__(self, workers: int, cores: float) -> None:
        self._workers, self._cores = workers, cores
        self._costs: dict[tuple, deque[Costs]] = defaultdict(lambda: deque(maxlen=_WORKS))
        self._sticky: dict[tuple, int] = {}

    def choose(self, work: Work) -> tuple[int, Costs]:
        """Return the count, and a list for the costs of the work's calls."""
        costs: Costs = []
        if work.rows < 2 or self._workers < 2 or not work.items:
            return 1, costs
        kind = work.method, work.kind, work.sticky
        measured, shape = [*filter(None, self._costs[kind])], (*kind, len(work.items), work.rows)
        self._costs[kind].append(costs)
        if not work.sticky:
            return self._best(work, measured, 1), costs
        if shape not in self._sticky or len(measured) >= _STICKY_WORKS:
            self._sticky[shape] = self._best(work, measured, self._sticky.get(shape, 1))
        return self._sticky[shape], costs

    def _best(self, work: Work, measured: list[Costs], current: int) -> int:
        rows, divisible = work.rows, [[*filter(None, costs)] for costs in measured if any(costs)]
        if measured and not divisible:
            return 1
        typical = [_median([*map(Rates.of, costs)]) for costs in divisible]
        rates, uneven = _median(typical or [_UNMEASURED]), bool(typical) and not work.sticky

        def time_s(pieces: int) -> float:
            shape = len(work.items), rows
            return duration_s(pieces, *shape, rates, self._workers, self._cores, uneven)

        # Of the counts that give one size of piece, only the smallest can be best.
        small = range(1, isqrt(rows) + 2)
        best = min(sorted({*small, *(ceil(rows / size) for size in small)}), key=time_s)
        return best if time_s(best) < (1 - _WORTH_CHANGING) * time_s(current) else current


def _median(rates: list[Rates]) -> Rates:
    return Rates(*map(median, zip(*rates, strict=True)))

"""Into how many pieces a pool divides each shard. The choice changes only the speed."""

from collections import defaultdict, deque
from collections.abc import Sequence
from math import ceil, isqrt, sqrt
from statistics import fmean, median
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
#: The most pieces for each worker or item, until smaller pieces are known to take less time.
_UNTRIED = 4
#: Some of a simulator's time is taken to shrink anyway, since to idle by mistake costs far more.
_MOST_FIXED = 0.75

#: The cost and simulator steps of the calls of one work. None is a call that cannot be divided.
Costs = list[tuple[Cost, int] | None]


class Rates(NamedTuple):
    """What a piece takes: a time for each row, and the rest, which every piece repeats."""

    row_s: float
    row_cpu_s: float
    rest_s: float
    rest_cpu_s: float
    #: The standard deviation of a row's time.
    deviation_s: float = 0.0
    #: The rows of a measured piece, and the simulator's time for one step of one of them.
    size: float = 1.0
    step_s: float = 0.0

    @classmethod
    def of(cls, calls: Sequence[tuple[Cost, int]]) -> "Rates":
        _, size, simulator_s, rest_s, cpu_s = map(fmean, zip(*(c for c, _ in calls), strict=True))
        row_s, rest_cpu_s = simulator_s / size, min(rest_s, cpu_s)
        variance = fmean((c.simulator_s - c.played * row_s) ** 2 / c.played for c, _ in calls)
        step_s = simulator_s / (fmean(steps for _, steps in calls) or size)
        row_cpu_s = (cpu_s - rest_cpu_s) / size
        return cls(row_s, row_cpu_s, rest_s, rest_cpu_s, sqrt(variance), size, step_s)

    def beside(self, other: "Rates") -> "Rates":
        """Move to the rest what pieces of another size show not to shrink with the rows.

        A simulator may step a whole batch at once, and then takes as long for one row as for all.
        """
        if other.size == self.size or not self.step_s:
            return self
        fixed = (other.step_s / self.step_s - 1) / (self.size / other.size - 1)
        fixed = min(_MOST_FIXED, max(0, fixed))
        moved_s, moved_cpu_s = fixed * self.row_s, fixed * self.row_cpu_s
        rests = self.rest_s + self.size * moved_s, self.rest_cpu_s + self.size * moved_cpu_s
        rows = self.row_s - moved_s, self.row_cpu_s - moved_cpu_s
        return Rates(*rows, *rests, (1 - fixed) * self.deviation_s)


#: What has not been measured is taken to be slow, so that no worker idles.
_UNMEASURED = Rates(1.0, 0.0, 0.1, 0.0)


def duration_s(pieces: int, work: Work, rates: Rates, workers: int, cores: float) -> float:
    """Estimate the time of a work: that of its busiest worker, or of all its CPU time.

    The last piece ends about two of its standard deviations late. Smaller pieces lessen that,
    unless they are sticky, for then no worker can take over another's.
    """
    items, rows = len(work.items), work.rows
    calls, size, joins = items * pieces, ceil(rows / pieces), items * (pieces > 1)
    busiest = ceil(calls / workers) * (size * rates.row_s + rates.rest_s + _CALL_S)
    late = 0 if work.sticky else 2 * sqrt(size) * rates.deviation_s
    cpu_s = items * rows * rates.row_cpu_s + calls * rates.rest_cpu_s + (calls + joins) * _CALL_S
    return max(busiest + late, cpu_s / cores) + (pieces > 1) * 2 * _CALL_S


class _History:
    """The measurements of one kind of work."""

    def __init__(self) -> None:
        #: The latest works' counts and costs, which may still be coming in.
        self.open: deque[tuple[int, Costs]] = deque(maxlen=_WORKS)
        #: The rates of the latest works at each count, and the count that was measured last.
        self.rates: dict[int, deque[Rates]] = defaultdict(lambda: deque(maxlen=_WORKS))
        self.latest = 0
        self.indivisible = False
        #: The count of sticky work, by its items and rows.
        self.sticky: dict[tuple[int, int], int] = {}

    def take_in(self) -> None:
        while self.open and any(costs for _, costs in self.open):
            pieces, costs = self.open.popleft()
            self.indivisible = not any(costs) if costs else self.indivisible
            if any(costs):
                if pieces != self.latest:
                    self.rates[pieces].clear()
                self.latest = pieces
                self.rates[pieces].append(Rates.of([*filter(None, costs)]))

    def estimate(self) -> Rates:
        if not self.latest:
            return _UNMEASURED
        rates = self._typical(self.latest)
        farthest = max(self.rates, key=lambda count: max(count / self.latest, self.latest / count))
        return rates if farthest == self.latest else rates.beside(self._typical(farthest))

    def _typical(self, pieces: int) -> Rates:
        return Rates(*map(median, zip(*self.rates[pieces], strict=True)))


class PieceCounts:
    """Args: `workers` is the configured count, since lanes must not move as workers come and go."""

    def __init__(self, workers: int, cores: float) -> None:
        self._workers, self._cores = workers, cores
        self._histories: dict[tuple, _History] = defaultdict(_History)

    def choose(self, work: Work) -> tuple[int, Costs]:
        """Return the count, and a list for the costs of the work's calls."""
        costs: Costs = []
        if work.rows < 2 or self._workers < 2 or not work.items:
            return 1, costs
        history = self._histories[work.method, work.kind, work.sticky]
        history.take_in()
        pieces = history.sticky.get(shape := (len(work.items), work.rows), 0)
        settled = pieces == history.latest and len(history.rates.get(pieces, ())) >= _STICKY_WORKS
        if history.indivisible:
            pieces = 1
        elif not work.sticky:
            pieces = self._best(work, history, 1)
        elif settled or not pieces:
            pieces = history.sticky[shape] = self._best(work, history, pieces or 1)
        history.open.append((pieces, costs))
        return pieces, costs

    def _best(self, work: Work, history: _History, current: int) -> int:
        rates, rows = history.estimate(), work.rows

        def time_s(pieces: int) -> float:
            return duration_s(pieces, work, rates, self._workers, self._cores)

        most = rows if len(history.rates) > 1 else _UNTRIED * ceil(self._workers / len(work.items))
        # Of the counts that give one size of piece, only the smallest can be best.
        small = range(1, isqrt(rows) + 2)
        counts = sorted({*small, *(ceil(rows / size) for size in small)})
        best = min((count for count in counts if count <= most), key=time_s)
        return best if time_s(best) < (1 - _WORTH_CHANGING) * time_s(current) else current

"""Earning `reproducible: true`, by playing finished work again on new environments."""

from time import perf_counter

from rlsys.rollout.pool import Pool, Work

#: The share of a run's time that audits may take. The last one is not counted, so this is under 2%.
_SHARE = 0.015


class Auditor:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._started = perf_counter()
        self._spent_s = self._last_s = 0.0

    def due(self, iteration_s: float) -> bool:
        """Whether the time saved up pays for one more. The first is taken to cost an iteration."""
        saved_s = _SHARE * (perf_counter() - self._started) - self._spent_s
        return saved_s >= (self._last_s or iteration_s)

    def audit(self, work: Work, expected: str) -> str | None:
        """Return what is wrong, if anything is."""
        started = perf_counter()
        (found,) = self._pool.map(work)
        self._last_s = perf_counter() - started
        self._spent_s += self._last_s
        what = f"{work.items[0]} of {work.label}"
        if found is None:
            return f"{what} could not be played again on a new copy of the environment"
        if found != expected:
            return (
                f"{what} gave other bits when played again, so the environment or the algorithm "
                "has randomness of its own, or keeps state from one episode to the next"
            )
        return None

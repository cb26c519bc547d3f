"""Earning `reproducible: true`, by doing finished work again with new environments."""

from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

from rlsys.core.errors import RunError

#: The share of a run's time that audits may take. The last one is not counted, so this is under 2%.
SHARE = 0.015


class Repetition(NamedTuple):
    """Finished work."""

    name: str
    #: Does it again, and says whether the bits are the same.
    repeats: Callable[[], bool]


class Auditor:
    def __init__(self) -> None:
        self._started = perf_counter()
        self._spent_s = self._last_s = 0.0

    def due(self, iteration_s: float) -> bool:
        """Whether the time saved up pays for one more. The first is taken to cost an iteration."""
        saved_s = SHARE * (perf_counter() - self._started) - self._spent_s
        return saved_s >= (self._last_s or iteration_s)

    def audit(self, work: Repetition) -> str | None:
        """Return what is wrong, if anything is."""
        started = perf_counter()
        try:
            if work.repeats():
                return None
        except RunError as error:  # The run itself has been fine, and need not end for this.
            cause = str(error).splitlines()[0][:200]
            return f"{work.name} could not be played again by a new worker ({cause})"
        finally:
            self._last_s = perf_counter() - started
            self._spent_s += self._last_s
        return (
            f"{work.name} gave other bits when played again, so the environment has randomness "
            "of its own or keeps state from one episode to the next, or the algorithm has such "
            "randomness or keeps on `self` what belongs in its state"
        )

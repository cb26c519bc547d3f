"""Successive halving in fixed rounds (Jamieson and Talwalkar, 2016), in waves of new trials.

A round is chosen only once the round before it has ended, from its scores alone. So the search
does not depend on which trial ends first, as that of an asynchronous scheduler would.
"""

from collections.abc import Callable, Mapping, Sequence
from math import ceil

#: Orders the trials of one rung: the lower, the better. None stands for a failure.
Loss = tuple[float, ...] | None

RUNGS = 4
_LEAST_WAVE, _MOST_WAVES = 10, 8


def rung_steps(steps: int) -> list[int]:
    """Return an eighth, a quarter, a half and all of a full run's steps."""
    return [ceil(steps / 2**halvings) for halvings in reversed(range(RUNGS))]


def waves(trials: int) -> list[int]:
    """Return how many trials there are after each wave. A large search has larger waves."""
    count = min(ceil(trials / _LEAST_WAVE), _MOST_WAVES)
    return [ceil(trials * wave / count) for wave in range(1, count + 1)]


def places(trials: int, rung: int, last_wave: bool = True) -> int:
    """Return how many of the trials so far go to a rung. A doubtful place waits for the end."""
    return ceil(trials / 2**rung) if last_wave else trials // 2**rung


class Halving:
    def __init__(self) -> None:
        #: For each trial, its loss at each rung that it has reached.
        self.losses: list[list[Loss]] = []
        #: In a tie, as before any update has played, a later wave comes first: it knew more.
        self._order: list[int] = []

    def ranking(self) -> list[int]:
        """Return the trials, the best first: by the rung that they reached and the loss there."""

        def standing(trial: int) -> tuple[bool, int, Loss]:
            own = self.losses[trial]
            return own[-1] is None, -len(own), own[-1] or ()

        return sorted(self._order, key=standing)

    def run_wave(
        self,
        new: int,
        planned: int,
        last: bool,
        train: Callable[[Sequence[int], int], Mapping[int, Loss]],
    ) -> None:
        """Add trials, and fill each rung's free places with the best that wait below it.

        A trial that an earlier wave left waiting may go on too.

        Args:
            planned: The trials that there would now be, if the space had enough settings.
            train: Trains some trials up to a rung, and returns their losses.
        """
        self._order[:0] = range(len(self.losses), len(self.losses) + new)
        self.losses += [[] for _ in range(new)]
        for rung in range(RUNGS):
            # A trial that failed gives up its place.
            taken = sum(len(own) > rung and own[rung] is not None for own in self.losses)
            while (waiting := self._waiting(rung)) and taken < places(planned, rung, last):
                found = train(waiting[: places(planned, rung, last) - taken], rung)
                for trial, loss in found.items():
                    self.losses[trial].append(loss)
                    taken += loss is not None
        # If all that reached the later rungs have failed there, the best of the rest goes on.
        while last and None not in (own := self.losses[best := self.ranking()[0]]):
            if len(own) == RUNGS:
                return
            own.append(train([best], len(own))[best])

    def _waiting(self, rung: int) -> list[int]:
        below = [i for i in self._order if len(own := self.losses[i]) == rung and None not in own]
        return sorted(below, key=lambda trial: self.losses[trial][-1:])

"""A potential without words: how much has happened in an episode that had not before."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlsys.envs.event_names import FAIL, is_retreat, opposite
from rlsys.language.history import History
from rlsys.language.ordered import MOVES_TO_HALF, ONCE, columns_of, less_forfeits, notable_change


@dataclass(frozen=True)
class NoveltyPotential:
    """An event earns the first time, and a direction for going further than before.

    What each earns, and what failing costs, is as in the ordered potential.
    """

    event_names: tuple[str, ...]
    only_distance: bool = False

    @property
    def notable_change(self) -> float:
        moves = any(undone_by is not None for _, undone_by in self._earning)
        return notable_change(moves) / self.most

    def __call__(self, events: np.ndarray, mask: np.ndarray, history: History) -> np.ndarray:
        """Return the [T, B] potential after each step, from [T, B, E] events and their mask."""
        columns, total = columns_of(events, mask), np.zeros(mask.shape)
        for column, undone_by in self._earning:
            if undone_by is None:
                total += ONCE * history.maximum(np.minimum(columns[column], 1))
            else:
                furthest = history.maximum(history.sum(columns[column] - columns[undone_by]))
                total += furthest / (MOVES_TO_HALF + furthest)
        return less_forfeits(total, columns, self.event_names, history) / self.most

    @cached_property
    def _earning(self) -> list[tuple[int, int | None]]:
        names = self.event_names
        found = [
            (column, None if (back := opposite(name, names)) is None else names.index(back))
            for column, name in enumerate(names)
            if name != FAIL and not is_retreat(name)
        ]
        return [pair for pair in found if pair[1] is not None or not self.only_distance]

    @cached_property
    def most(self) -> float:
        return max(sum(ONCE if back is None else 1 for _, back in self._earning), ONCE)

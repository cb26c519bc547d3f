"""Instructions that come from the observation, and so change by episode."""

import logging
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlsys.envs.adapter import GymnasiumBatch
from rlsys.envs.events import tag
from rlsys.language.history import History
from rlsys.language.ordered import OrderedPotential, Reading

MAX_MISSIONS = 500
# The episodes in a row without a new instruction that end the search, and the most in all.
_ENOUGH_REPEATS, _MOST_EPISODES = 300, 3000

logger = logging.getLogger("rlsys")


def find_missions(env: GymnasiumBatch) -> list[str]:
    """Return the instructions that episodes start with, the commonest first."""
    counts, newest = Counter[str](), 0
    for seed in range(_MOST_EPISODES):
        env.reset([seed], env.horizon)
        said = env.copies[0].get_wrapper_attr("said")
        newest = newest if said in counts else seed
        counts[said] += 1
        if seed - newest >= _ENOUGH_REPEATS:
            break
    # Good and Turing: what was seen once stands for what was not seen.
    rarest = counts.most_common()[MAX_MISSIONS:]
    missed = sum(count for _, count in rarest) + sum(count == 1 for count in counts.values())
    if missed > 0.02 * counts.total():
        logger.warning(
            "There are too many different instructions to read them all beforehand. Up to %.0f%% "
            "of episodes will have another, and get no language reward.",
            100 * min(missed / counts.total(), 1),
        )
    return [text for text, _ in counts.most_common(MAX_MISSIONS)]


@dataclass(frozen=True)
class MissionPotential:
    """Gives each episode the ordered potential of its own instruction, or none if it is unknown."""

    event_names: tuple[str, ...]
    missions: dict[str, tuple[Reading, ...]]

    @property
    def notable_change(self) -> float:
        return min(potential.notable_change for potential in self._by_tag.values())

    @property
    def most(self) -> float:
        return max(potential.most for potential in self._by_tag.values())

    def of(self, events: np.ndarray) -> OrderedPotential:
        """Return the potential of the episode that has these [E + 1] events on any step."""
        return self._by_tag.get(int(events[-1]), OrderedPotential(self.event_names, ()))

    def __call__(self, events: np.ndarray, mask: np.ndarray, history: History) -> np.ndarray:
        """As the ordered potential, from events whose last is the instruction's tag."""
        tags, potentials = events[0, :, -1], np.zeros(mask.shape)
        carried = history.take(self._width, len(tags))
        for found in np.unique(tags):
            own = np.flatnonzero(tags == found)
            inner = History(mask[:, own].sum(axis=0)).resumed(carried[:, own])
            inner.turn()
            potentials[:, own] = self.of(events[0, own[0]])(events[:, own], mask[:, own], inner)
            for row, values in enumerate(inner.to_carry):
                carried[row, own] = values
        history.to_carry.extend(carried)
        return potentials

    @cached_property
    def _by_tag(self) -> dict[int, OrderedPotential]:
        return {
            tag(text): OrderedPotential(self.event_names, readings)
            for text, readings in self.missions.items()
        }

    @cached_property
    def _width(self) -> int:
        """The most running values that any of them carries."""
        histories = [History() for _ in self._by_tag]
        for potential, history in zip(self._by_tag.values(), histories, strict=True):
            potential(np.zeros((1, 1, len(self.event_names))), np.ones((1, 1), bool), history)
        return max(len(history.to_carry) for history in histories)

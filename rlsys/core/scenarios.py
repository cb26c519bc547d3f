"""Pegasus (Ng and Jordan, 2000): all the randomness of an episode is fixed before it is played."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np


class Purpose(IntEnum):
    """What a scenario is for. Scenarios of different purposes never coincide."""

    EVALUATE = 0
    COLLECT = 1
    PROBE = 2
    SEARCH = 3
    TRAIN = 4
    #: Choosing between policies, after which they would flatter the one that was chosen.
    SELECT = 5


class Stream(IntEnum):
    """A source of randomness. Drawing more from one never shifts another."""

    START = 0
    DYNAMICS = 1
    SENSORS = 2
    STICKY = 3
    POLICY = 4
    WEIGHTS = 5
    CANDIDATES = 6
    LEARNER = 7


# Reset seeds fit a C int, because many simulators accept nothing larger. Each purpose owns a
# stretch of that range, given by its start and length, and never leaves it.
_SEED_RANGE = 2**31
_STRETCHES = {
    Purpose.EVALUATE: (0, 2**28),
    Purpose.COLLECT: (2**28, 2**28),
    Purpose.PROBE: (2 * 2**28, 2**27),
    Purpose.SELECT: (5 * 2**27, 2**27),
    Purpose.SEARCH: (3 * 2**28, 2**28),
    Purpose.TRAIN: (2**30, 2**30),
}


def stream(seed: int, which: Stream, *key: int) -> np.random.Generator:
    """Return the generator of one stream. Environments pass the seed that they were reset with."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(which, *key)))


@lru_cache(maxsize=64)
def _first_reset_seed(seed: int) -> int:
    return int(np.random.SeedSequence(seed).generate_state(1)[0])


@dataclass(frozen=True)
class Scenario:
    """The name of one episode's randomness."""

    seed: int
    purpose: Purpose
    index: int

    @property
    def reset_seed(self) -> int:
        """The number to give the environment's `reset`.

        Counting from a hashed start, unlike hashing each scenario, repeats as late as can be.
        """
        start, length = _STRETCHES[self.purpose]
        return (_first_reset_seed(self.seed) + start + self.index % length) % _SEED_RANGE

    def policy_stream(self) -> np.random.Generator:
        return stream(self.seed, Stream.POLICY, self.purpose, self.index)


@dataclass(frozen=True)
class Retraced(Scenario):
    """An episode that follows recorded actions from a reset seed of its own, and ends with them."""

    own_seed: int
    actions: np.ndarray = field(compare=False)

    @property
    def reset_seed(self) -> int:
        return self.own_seed


@dataclass(frozen=True)
class Shard:
    """Consecutive scenarios that are stepped as one batch."""

    seed: int
    purpose: Purpose
    first: int
    count: int

    @property
    def rows(self) -> int:
        """What workers may divide among themselves."""
        return self.count

    def scenarios(self) -> list[Scenario]:
        indices = range(self.first, self.first + self.count)
        return [Scenario(self.seed, self.purpose, index) for index in indices]

    def __str__(self) -> str:
        if self.count == 1:
            return f"scenario {self.first}"
        return f"scenarios {self.first} to {self.first + self.count - 1}"


@dataclass(frozen=True)
class Shards(Sequence[Shard]):
    """Shards that are made when they are asked for, since there may be millions."""

    whole: Shard
    size: int

    def __len__(self) -> int:
        return -(-self.whole.count // self.size)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        whole = self.whole
        start = range(0, whole.count, self.size)[index]
        count = min(self.size, whole.count - start)
        return Shard(whole.seed, whole.purpose, whole.first + start, count)


def split(seed: int, purpose: Purpose, first: int, count: int, shard_size: int) -> Shards:
    """Cut `count` scenarios into shards. Only the last may be smaller than `shard_size`."""
    return Shards(Shard(seed, purpose, first, count), shard_size)


class Noise:
    """One stream's draws for a batch of episodes, made a block of steps at a time.

    A row's values at its step t depend on its generator and on t alone.
    """

    #: A row's block has at most this many steps, and about this many values.
    _BLOCK, _VALUES = 128, 8192

    def __init__(self, count: int, width: int, horizon: int, *, normal: bool) -> None:
        self._fills: list[Any] = [None] * count
        self._normal = normal
        self._steps = min(self._BLOCK, horizon + 1, 1 + self._VALUES // max(width, 1))
        self._block = np.empty((count, self._steps, width))
        self._offsets = np.zeros(count, int)

    def restart(
        self, rows: Iterable[int], generators: Iterable[np.random.Generator], steps: int = 0
    ) -> None:
        """Give rows their new episodes' generators, from which `steps` steps are drawn already."""
        for row, generator in zip(rows, generators, strict=True):
            self._fills[row] = generator.standard_normal if self._normal else generator.random
            for _ in range(1 + steps // self._steps):
                self._fills[row](out=self._block[row])
            self._offsets[row] = steps % self._steps

    def draw(self, live: np.ndarray) -> np.ndarray:
        """Return the next step's [len(live), width] draws, standard normal or uniform on [0, 1)."""
        offsets = self._offsets[live]
        draws = self._block[live, offsets]
        offsets += 1
        if self._steps in offsets.tolist():
            for row in live[offsets == self._steps].tolist():
                self._fills[row](out=self._block[row])
            offsets %= self._steps
        self._offsets[live] = offsets
        return draws

"""Pegasus (Ng and Jordan, 2000): all the luck of an episode is fixed before it is played."""

from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

import numpy as np


class Purpose(IntEnum):
    """What a scenario is for. Scenarios of different purposes never coincide."""

    EVALUATE = 0
    COLLECT = 1
    PROBE = 2
    SEARCH = 3
    TRAIN = 4


class Stream(IntEnum):
    """A source of randomness. Drawing more from one never shifts another."""

    START = 0
    DYNAMICS = 1
    SENSORS = 2
    STICKY = 3
    POLICY = 4
    WEIGHTS = 5
    CANDIDATES = 6


# Reset seeds fit a C int, because many simulators accept nothing larger. Each purpose owns a
# stretch of that range, and training owns the second half.
_SEED_RANGE = 2**31
SCENARIOS_PER_PURPOSE = 2**28


def stream(seed: int, which: Stream, *key: int) -> np.random.Generator:
    """Return the generator of one stream. Environments pass the seed that they were reset with."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(which, *key)))


@lru_cache(maxsize=64)
def _first_reset_seed(seed: int) -> int:
    return int(np.random.SeedSequence(seed).generate_state(1)[0])


@dataclass(frozen=True)
class Scenario:
    """The name of one episode's luck."""

    seed: int
    purpose: Purpose
    index: int

    @property
    def reset_seed(self) -> int:
        """The number to give the environment's `reset`.

        Counting from a hashed start, unlike hashing each scenario, never repeats within a run.
        """
        start = _first_reset_seed(self.seed) + self.purpose * SCENARIOS_PER_PURPOSE
        return (start + self.index) % _SEED_RANGE

    def policy_stream(self) -> np.random.Generator:
        return stream(self.seed, Stream.POLICY, self.purpose, self.index)


@dataclass(frozen=True)
class Shard:
    """Consecutive scenarios that are stepped as one batch."""

    seed: int
    purpose: Purpose
    first: int
    count: int

    def scenarios(self) -> list[Scenario]:
        indices = range(self.first, self.first + self.count)
        return [Scenario(self.seed, self.purpose, index) for index in indices]

    def __str__(self) -> str:
        if self.count == 1:
            return f"scenario {self.first}"
        return f"scenarios {self.first} to {self.first + self.count - 1}"


def split(seed: int, purpose: Purpose, first: int, count: int, shard_size: int) -> list[Shard]:
    """Cut `count` scenarios into shards. Only the last may be smaller than `shard_size`."""
    end = first + count
    return [
        Shard(seed, purpose, start, min(shard_size, end - start))
        for start in range(first, end, shard_size)
    ]


class Noise:
    """One stream's draws for a batch of episodes, made a block of steps at a time.

    A row's values at step t depend on its generator and on t alone.
    """

    _BLOCK = 128

    def __init__(
        self, generators: list[np.random.Generator], width: int, horizon: int, *, normal: bool
    ) -> None:
        self._generators = generators
        self._normal = normal
        self._steps = min(self._BLOCK, horizon + 1)
        self._block = np.empty((len(generators), self._steps, width))
        self._t = 0

    def draw(self, live: np.ndarray) -> np.ndarray:
        """Return the next step's [len(live), width] draws, standard normal or uniform on [0, 1)."""
        offset = self._t % self._steps
        self._t += 1
        if offset == 0:
            for row in live.tolist():
                generator = self._generators[row]
                fill = generator.standard_normal if self._normal else generator.random
                fill(out=self._block[row])
        return self._block[live, offset]

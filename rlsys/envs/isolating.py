"""Giving a user's environment its own draws from the global generators."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from rlsys.core.global_rngs import global_generators
from rlsys.envs.batch import BatchEnv


class IsolatingBatch(BatchEnv):
    #: What seeds each generator that the environment is known to draw from.
    _isolated: Mapping[str, Callable[[int], Any]] = MappingProxyType({})

    def isolate(self, generators: set[str]) -> bool:
        added = {name: global_generators()[name].seed for name in generators - {*self._isolated}}
        self._isolated = {**self._isolated, **added}
        return bool(added)

    def _seed_globals(self, seed: int) -> int:
        """Seed them for one call of the environment, and return the seed for its next."""
        for seed_one in self._isolated.values():
            seed_one(seed * 0x9E3779B1 % 2**32)
        return seed + 2**31 - 1

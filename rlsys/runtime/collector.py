"""The worker of `rlsys collect`, which writes its episodes straight to storage."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlsys.core.errors import InputError
from rlsys.core.platform import PROBE_STEPS, fingerprint, probe_scenarios
from rlsys.core.scenarios import Shard, split
from rlsys.rollout.episodes import Match, non_finite
from rlsys.rollout.play import Rollout, roll_out
from rlsys.store.dataset import Columns, PartWriter, part_name, to_columns
from rlsys.store.folder import Folder

if TYPE_CHECKING:
    from rlsys.language.reward import LanguageReward


@dataclass(frozen=True)
class Part:
    """The scenarios of one file, which are a whole number of shards."""

    index: int
    scenarios: Shard

    def __str__(self) -> str:
        return str(self.scenarios)


class Sample(NamedTuple):
    """What one shard costs, from which the size of the parts is chosen."""

    seconds: float
    bytes: int
    info_keys: list[str]


class Written(NamedTuple):
    #: The manifest's entry for the file, or None if every episode was dropped.
    entry: dict[str, Any] | None
    counts: dict[str, int]
    #: Entries of `info` that have no column.
    left_out: set[str]


class Collector:
    def __init__(
        self, match: Match, language: "LanguageReward | None", folder: Folder, claim: str | None
    ) -> None:
        """Args: `claim` names a file that the driver wrote, by which this node knows the folder."""
        if claim and not folder.has(claim):
            raise InputError(f"This node cannot reach {folder}. Mount it on every node.")
        self._job = match.job
        self._env, self._controller = match.build()
        self._horizon = match.job.rollout.horizon or self._env.horizon
        self._language = language
        self._folder = folder

    def sample(self, _: None, shard: Shard) -> Sample:
        started = perf_counter()
        rollout = self._play(shard)
        seconds = perf_counter() - started
        keys = {key for key, values in rollout.info.items() if values.ndim == 1}
        keys |= {"is_success", self._env.measure or "is_success"}
        size = 2 * rollout.observations.nbytes + 8 * (10 + len(keys)) * len(rollout.rewards)
        return Sample(seconds, size, sorted(keys))

    def write(self, info_keys: Sequence[str], part: Part) -> Generator[None, None, Written]:
        with closing(PartWriter()) as writer:
            return (yield from self._fill(writer, info_keys, part))

    def _fill(
        self, writer: PartWriter, info_keys: Sequence[str], part: Part
    ) -> Generator[None, None, Written]:
        left_out: set[str] = set()
        counts = {"episodes": 0, "steps": 0, "dropped": 0}
        for shard in self._shards(part):
            played = self._play(shard)
            if (fault := played.first_fault()) and self._job.rollout.non_finite == "stop":
                raise non_finite(fault, "the collection")
            rollout = played.without_faults()
            counts["episodes"] += len(rollout.scenarios)
            counts["steps"] += len(rollout.rewards)
            counts["dropped"] += len(played.faults)
            left_out |= rollout.info.keys() - {"events", *info_keys}
            if rollout.scenarios:
                writer.add(self._columns(rollout, info_keys))
            yield
        data = writer.finish()
        return Written(
            self._folder.write(part_name(part.index), data) if data else None, counts, left_out
        )

    def probe(self) -> str:
        horizon = min(self._horizon, PROBE_STEPS)
        rollout = roll_out(self._env, self._controller, probe_scenarios(self._job), horizon)
        return fingerprint([rollout.observations, rollout.rewards, rollout.decision.actions])

    def close(self) -> None:
        self._env.close()

    def _shards(self, part: Part) -> list[Shard]:
        whole = part.scenarios
        return split(
            whole.seed, whole.purpose, whole.first, whole.count, self._job.rollout.shard_size
        )

    def _play(self, shard: Shard) -> Rollout:
        return roll_out(self._env, self._controller, shard.scenarios(), self._horizon, detail=True)

    def _columns(self, rollout: Rollout, info_keys: Sequence[str]) -> Columns:
        shaping = np.zeros(len(rollout.rewards))
        if self._language:
            potentials = self._language.potentials(*rollout.language_inputs())
            shaping = (self._job.algorithm.discount * potentials[1:] - potentials[:-1])[
                rollout.mask
            ]
        chances = self._controller.log_probability(rollout.decision)
        return to_columns(rollout, chances, shaping, info_keys)

"""The worker of `rlsys collect`, which writes its episodes straight to storage."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlsys.core.data import fingerprint
from rlsys.core.errors import InputError, RunError
from rlsys.core.scenarios import Shard, Shards
from rlsys.envs.actions import Actions
from rlsys.policies.scripted import Recorded
from rlsys.repro.probe import probe
from rlsys.sampling.evaluator import Evaluation, Evaluator, PlayRequest
from rlsys.sampling.rollout import Rollout, roll_out
from rlsys.store.dataset import (
    INFO,
    MASKS,
    Columns,
    PartWriter,
    as_stored,
    packing,
    part_name,
    require_replaceable,
    size_of,
    to_array,
    to_columns,
)
from rlsys.store.folder import Entry, Folder, entry_of
from rlsys.store.info_columns import Layout, layout_of, widest
from rlsys.store.pictures import Shapes

if TYPE_CHECKING:
    from rlsys.language.reward import LanguageReward

#: Repeatable episodes need one widening at most, since they have then all been seen.
MAX_WIDENINGS = 5


def unstable_info() -> RunError:
    return RunError(
        "The environment's info has new entries each time that an episode is played, so the "
        "dataset's columns never settle. Give the entries names that don't depend on random draws."
    )


@dataclass(frozen=True)
class Part:
    """The scenarios of one file, which are a whole number of shards."""

    index: int
    scenarios: Shard

    def __str__(self) -> str:
        return str(self.scenarios)


@dataclass(frozen=True)
class Audit:
    part: Part
    #: How many of its last scenarios to play again, up to a shard.
    scenarios: int

    def __str__(self) -> str:
        return str(self.part)


class ShardCost(NamedTuple):
    """What some shards cost, from which the size of the parts is chosen."""

    seconds: float
    #: Before compression.
    bytes: int
    #: The entries of `info` in them, with their types.
    info_keys: Layout


class Written(NamedTuple):
    #: The manifest's entry for the file, or None if every episode was dropped.
    entry: Entry | None
    counts: dict[str, int]
    #: The layout that takes the part's `info` and the one that was asked for.
    layout: Layout
    cost: ShardCost


class Collector(Evaluator):
    def __init__(
        self,
        evaluation: Evaluation,
        language: "LanguageReward | None",
        folder: Folder,
        claim: str | None,
        identity: str = "",
        discount: float = 1.0,
        shaped: bool = True,
    ) -> None:
        """
        Args:
            claim: A file that the driver wrote, by which this node knows the folder.
            identity: What tells this dataset's parts from any other file.
            shaped: False for a dataset that was begun with flat `obs` and `new_obs` for all.
        """
        if claim and not folder.has(claim):
            raise InputError(f"This node cannot reach {folder}. Mount it on every node.")
        super().__init__([evaluation])
        self._evaluation, self._env, self._controller = (
            evaluation,
            self.envs[0],
            self.controller(PlayRequest()),
        )
        self._language, self._discount = language, discount
        self._folder = folder
        self._identity = identity
        self._shapes = Shapes.of(evaluation.player.spaces(self._env)) if shaped else None
        #: All entries seen so far. Knowing of one beforehand saves playing a part twice.
        self._layout: Layout = {self._env.measure or "is_success": ("bool", None)}
        self._layout["is_success"] = "int64", None

    def sample(self, _: None, shard: Shard) -> ShardCost:
        """Return what a shard would cost, and store nothing."""
        started = perf_counter()
        rollout = self.finite(shard, "the collection", packing(self._shapes))[0]
        columns = self._columns(rollout, layout := self._widened(rollout))
        return ShardCost(perf_counter() - started, sum(map(size_of, columns.values())), layout)

    def write(self, layout: Layout, part: Part) -> Generator[None, None, Written]:
        """Write a part with these columns of `info`, and any more that it turns out to need."""
        self._layout = widest(self._layout, layout)
        for _ in range(MAX_WIDENINGS):
            if written := (yield from self._write(part, None)):
                return written
        raise unstable_info()

    def write_fixed(self, layout: Layout, part: Part) -> Generator[None, None, Written | None]:
        """Write a part with just these columns, for a dataset whose columns cannot widen."""
        return (yield from self._write(part, layout))

    def _write(self, part: Part, fixed: Layout | None) -> Generator[None, None, Written | None]:
        """Return None if the part outgrew the columns that its first episodes needed."""
        counts, name = {"episodes": 0, "steps": 0, "dropped": 0, "cut": 0}, part_name(part.index)
        layout, fits, size, started = fixed, True, 0, perf_counter()
        with closing(PartWriter(self._shapes)) as writer:
            for shard in self._shards(part):
                rollout = self.finite(shard, "the collection", packing(self._shapes))[0]
                counts["episodes"] += len(rollout.scenarios)
                counts["steps"] += len(rollout.rewards)
                counts["dropped"] += self.dropped
                counts["cut"] += rollout.cut
                needed = self._widened(rollout)
                layout = layout or needed
                # Once the layout is outgrown, the rest is played only to see what else it needs.
                fits = needed == layout or bool(fixed)
                if fits and rollout.scenarios:
                    size += writer.add(self._columns(rollout, layout))
                yield
            if not fits:
                return None
            if data := writer.finish(self._identity, name):
                require_replaceable(self._folder, name, self._identity)
                self._folder.write(name, data)
            entry = entry_of(data) if data else None
            cost = ShardCost(perf_counter() - started, size, self._layout)
            return Written(entry, counts, self._layout, cost)

    def _widened(self, rollout: Rollout) -> Layout:
        masks = {} if rollout.action_masks is None else {MASKS: rollout.action_masks}
        found = layout_of(rollout.info | masks)
        if self._env.event_names:  # Then the entry is rlsys's own input to language rewards.
            found.pop("events", None)
        self._layout = widest(self._layout, found)
        return self._layout

    def audit(self, layout: Layout, audit: Audit) -> list[str]:
        """Play a part's last episodes again in a new environment. Name the columns that differ."""
        file = pq.ParquetFile(pa.BufferReader(self._folder.read(part_name(audit.part.index))))
        table = file.read_row_group(file.num_row_groups - 1, use_threads=False)
        indices = to_array(table["scenario"])
        shard = next(s for s in self._shards(audit.part) if indices[-1] < s.first + s.count)
        self.close()
        super().__init__([self._evaluation])
        self._env, self._controller = self.envs[0], self.controller(PlayRequest())

        def rows_from(first: int) -> Columns:
            rest = table.slice(int(np.searchsorted(indices, first)))
            return {name: to_array(rest[name]) for name in rest.column_names}

        def differing(rollout: Rollout, stored: Columns) -> list[str]:
            if len(rollout.rewards) != len(stored["t"]):
                return ["t"]
            wider = widest(layout, layout_of(rollout.info)) if self._shapes else layout
            found = to_columns(rollout, wider, self._shapes)
            if self._env.event_names:
                found.pop(f"{INFO}events", None)
            return [name for name in found if not _same(found[name], stored.get(name))]

        chosen = np.unique(indices[indices >= shard.first])[-audit.scenarios :]
        if not self._env.divisible or self._env.agents > 1:  # Its episodes cannot be played apart.
            whole = self.finite(shard, "the audit", packing(self._shapes))[0]
            return differing(whole, rows_from(shard.first))
        stored, controller = rows_from(chosen[0]), self._controller
        if self._evaluation.player.learned:  # Its arithmetic depends on the batch's size.
            actions = stored["actions"].reshape(-1, *Actions(self._env.action_space).shape)
            controller = Recorded(np.split(actions, np.flatnonzero(stored["t"] == 0)[1:]))
        scenarios = [each for each in self._evaluation.scenarios(shard) if each.index in chosen]
        horizon, pack = self._evaluation.horizon or self._env.horizon, packing(self._shapes)
        few = roll_out(self._env, controller, scenarios, horizon, detail=True, pack=pack)
        found = differing(few, stored)
        if all(name.startswith(INFO) for name in found) or len(chosen) == shard.count:
            return found
        # A batched environment or controller may round otherwise in a smaller batch.
        whole = self.finite(shard, "the audit", packing(self._shapes))[0]
        return differing(whole, rows_from(shard.first))

    def probe(self) -> str:
        return fingerprint(
            probe(self._env, self._controller, self._evaluation.seed, self._evaluation.rollout)
        )

    def _shards(self, part: Part) -> Shards:
        return Shards(part.scenarios, self._evaluation.rollout.shard_size)

    def _columns(self, rollout: Rollout, layout: Layout) -> Columns:
        shaping = np.zeros(len(rollout.rewards))
        if self._language:
            potentials = self._language.potentials(*rollout.language_inputs())
            shaping = (self._discount * potentials[1:] - potentials[:-1])[rollout.mask]
        log_probs = self._controller.log_probability(rollout.decision)
        return to_columns(
            rollout, layout, self._shapes, action_logp=log_probs, language_rewards=shaping
        )


def _same(found: np.ndarray, stored: np.ndarray | None) -> bool:
    found = as_stored(found)
    return stored is not None and np.array_equal(found, stored, equal_nan=found.dtype.kind == "f")

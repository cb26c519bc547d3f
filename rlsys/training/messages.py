"""What the executor and its workers send each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlsys.core.division import share
from rlsys.core.scenarios import Shards
from rlsys.execution.sums import Sums
from rlsys.job.schema import RolloutConfig

#: The `MethodCall.method` that is the sampler's, and not one of the algorithm's.
SEGMENTS = "sampler.segments"


class MethodCall(NamedTuple):
    method: str
    shared: Any
    #: Of the global generators, for an algorithm that draws from them.
    seed: int
    #: Whether it is part of an audit, and so made by a new algorithm.
    fresh: bool = False
    #: How many items the iteration's earlier maps had. One tree adds the statistics of them all.
    earlier: int = 0
    #: From `Guide.starts`.
    starts: Any = None
    #: How many calls have used the learner's state since it was loaded, if this is one of them.
    uses: int | None = None


@dataclass(frozen=True)
class Item:
    position: int
    item: Any
    #: Whether its result is fingerprinted, for an audit to compare with.
    marked: bool

    def __str__(self) -> str:
        return str(self.item)[:100]


@dataclass(frozen=True)
class Items(Sequence[Item]):
    """Each is made where it is handed out, and a slice is as cheap to send as can be."""

    by_position: Any
    positions: range
    marked: int

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> Any:
        chosen, known = self.positions[index], self.by_position
        if isinstance(chosen, int):
            return Item(chosen, known[chosen], chosen == self.marked)
        kept = known if isinstance(known, Shards) else {p: known[p] for p in chosen}
        return Items(kept, chosen, self.marked)


class Note(NamedTuple):
    """What the driver hears of a call, or of several neighbours."""

    own: list[Any]
    statistics: Sums
    empty: bool
    #: The first non-finite quantity.
    fault: str | None
    #: Of the marked call, if it played anything.
    fingerprint: str | None

    def merge(self, other: "Note") -> "Note":
        return Note(
            self.own + other.own,
            self.statistics.merge(other.statistics),
            self.empty and other.empty,
            self.fault or other.fault,
            self.fingerprint or other.fingerprint,
        )


class Slot(NamedTuple):
    """Stands among the learner's arguments for one of the results that it is sent."""

    number: int
    #: Whether they are the parts of one `Batch`.
    sampled: bool
    #: Into how many parts `on.split` has cut that batch.
    parts: int = 0

    def shards(self, rollout: RolloutConfig, rank: int, processes: int) -> range:
        """Return the positions of the shards that hold the lanes of one learner process."""
        own = share(self.parts, rank, processes)
        first, last = (share(rollout.lanes, part, self.parts) for part in (own[0], own[-1]))
        return range(first[0] // rollout.shard_size, last[-1] // rollout.shard_size + 1)

    def shares(self, rollout: RolloutConfig, processes: int) -> list[range] | None:
        if not self.parts:
            return None
        return [self.shards(rollout, rank, processes) for rank in range(processes)]

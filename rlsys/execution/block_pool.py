"""The pool of a large training run, whose driver deals only with blocks of shards."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from math import ceil, inf, log2
from operator import attrgetter
from time import monotonic
from typing import Any

from ray import cloudpickle

from rlsys.core.reduction import combine
from rlsys.execution import placement
from rlsys.execution.block_dispatcher import Block, BlockDispatcher
from rlsys.execution.calls import CallSet, Kind, Reduced
from rlsys.execution.config import PoolConfig, UpTo
from rlsys.execution.host import Packed
from rlsys.execution.piece_count import Costs
from rlsys.execution.pieces import in_pieces
from rlsys.execution.pool import Shares, Work
from rlsys.execution.ray_pool import RayPool, merges, stored
from rlsys.execution.sums import Sums

#: The fewest workers in a full group. Like all such sizes, it is a power of two.
SMALLEST_GROUP = 16
#: Blocks are cut anew only if that saves this share of the time, since it moves sticky work.
_WORTH_MOVING = 0.1
#: How long the first blocks wait for one more worker, so that they are not all cut for the first.
_GATHERING_S = 3.0
#: A shared argument up to this size costs less to send than to fetch from the object store.
_PACKED_BYTES = 2**15

#: The positions that each actor gets, by the numbers of its workers.
Cut = dict[range, range]


def worker_groups(workers: int) -> list[range]:
    """Give each actor about the square root of the workers, to match the driver's load.

    The last group has the workers left over, unless they are few. One group needs no blocks.
    """
    size = max(SMALLEST_GROUP, 2 ** round(log2(workers) / 2))
    firsts = [1, *range(1 + size, workers - SMALLEST_GROUP // 2 + 2, size)]
    return [range(*ends) for ends in pairwise([*firsts, workers + 1])]


def pool_for(config: PoolConfig) -> RayPool:
    """Blocks are for training, on a cluster that has the nodes to spread their actors over."""
    if isinstance(asked := config.workers, UpTo):
        room = placement.workers_that_fit(config)
        config = replace(config, workers=max(asked.least, min(int(asked), room)))
    if not config.learner or len(groups := worker_groups(config.workers)) == 1:
        return RayPool(config)
    if config.on_cluster and placement.workers_that_fit(config) < len(groups[0]):
        return RayPool(config)
    return BlockPool(config, groups)


def cut(count: int, capacities: dict[range, int], before: Cut | None = None) -> Cut:
    """Share out `count` positions in proportion to the ready workers, unless `before` will do."""

    def rounds(spans: Cut) -> float:
        return max(
            (ceil(len(s) / capacities[t]) if t in capacities else inf for t, s in spans.items()),
            default=0,
        )

    total = sum(capacities.values())
    ends = [count * so_far // total for so_far in accumulate(capacities.values(), initial=0)]
    spans = {group: range(a, b) for group, (a, b) in zip(capacities, pairwise(ends), strict=True)}
    spans = {group: span for group, span in spans.items() if span}
    return before if before and rounds(spans) >= (1 - _WORTH_MOVING) * rounds(before) else spans


class BlockPool(RayPool):
    """A call of its handles is a whole block, whose value is a `Sums`. None may write files."""

    _dispatcher: BlockDispatcher

    def __init__(self, config: PoolConfig, groups: list[range]) -> None:
        super().__init__(config, BlockDispatcher(config, groups))
        self._sticky: dict[int, Cut] = {}

    def wait_for_workers(self, count: int) -> None:
        super().wait_for_workers(count)
        ready, since = self.size, monotonic()
        while self.size < self._dispatcher.started and monotonic() - since < _GATHERING_S:
            self._dispatcher.pump()
            if self.size > ready:
                ready, since = self.size, monotonic()

    def cancel(self, handle: CallSet | Reduced) -> None:
        super().cancel(handle)
        self._dispatcher.withdraw()

    def reduce(self, handle: CallSet | Reduced) -> Reduced:
        if isinstance(handle, Reduced):
            return handle
        if handle.work.summed:
            return Reduced(handle, handle)
        each = [range(position, position + 1) for position in range(len(handle.work.items))]
        return Reduced(handle, self._start(merges(handle, each)))

    def notes(self, handle: CallSet | Reduced) -> list[Any]:
        return [note for block in super().notes(handle) for note in block]

    def gather(self, handle: CallSet | Reduced) -> list[Any]:
        if isinstance(handle, Reduced):
            parts = super().gather(handle.top)
            return [combine([*parts, Sums(parts[0].count)]).total]
        if handle.kind is Kind.LEARN:
            return super().gather(handle)
        return [value for block in super().gather(self._listed(handle)) for value in block.leaves()]

    def completed(self, handle: CallSet | Reduced) -> Iterator[tuple[int, Any]]:
        if isinstance(handle, Reduced):
            yield from enumerate(self.gather(handle))
            return
        for _, block in super().completed(self._listed(handle)):
            yield from ((position, value) for (_, position), value in block.nodes.items())

    def stream(self, work: Work) -> Iterator[Any]:
        first = 0
        while items := work.items[first : first + max(1, self.size)]:
            yield from self.map(replace(work, items=items, sticky=False))
            first += len(items)

    def _calls(self, work: Work, pieces: int, costs: Costs) -> CallSet:
        """Pieces are cut into blocks like any items, so that one shard can reach several groups."""
        shared = stored(_packed(work.shared), work.label)
        if pieces == 1:
            return CallSet(self._in_blocks(work, work.sticky), shared, costs=costs)
        played = CallSet(self._in_blocks(in_pieces(work, pieces), work.sticky), shared, costs=costs)
        joins = self._in_blocks(work, False)

        def takes(position: int) -> list[range]:
            span = joins.items[position].positions
            return [self._holding(played, range(span.start * pieces, span.stop * pieces))]

        return CallSet(joins, shared, Kind.JOIN, (played,), takes, costs)

    def _in_blocks(self, work: Work, sticky: bool) -> Work:
        count, before = len(work.items), self._sticky if sticky else {}
        spans = before[count] = cut(count, self._dispatcher.capacities(), before.get(count))
        blocks = [Block(work, span, group) for group, span in spans.items()]
        return Work(work.method, None, blocks, work.label, summed=work.summed)

    def _holding(self, handle: CallSet, positions: range) -> range:
        if not positions:
            return positions
        blocks, start = handle.work.items, attrgetter("positions.start")
        ends = (bisect_right(blocks, end, key=start) for end in (positions[0], positions[-1]))
        return range(next(ends) - 1, next(ends))

    def _learn(self, work: Work, handles: Sequence[Any], shares: Shares) -> Any:
        inputs = [each if isinstance(each, Reduced) else self._listed(each) for each in handles]
        return super()._learn(work, inputs, shares)

    def _listed(self, handle: CallSet) -> CallSet:
        """If only their sum was kept, the values have to be made again."""
        if not handle.work.summed:
            return handle
        return self.submit(replace(handle.work.items[0].work, summed=False))


def _packed(shared: Any) -> Any:
    data = cloudpickle.dumps(shared)
    return Packed(data) if len(data) <= _PACKED_BYTES else shared

"""Data-parallel learning: a batch in fixed parts, which any number of processes may hold."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np

from rlsys.core.data import is_tensor
from rlsys.core.division import share
from rlsys.core.reduction import combine
from rlsys.execution.collective import learner_group
from rlsys.sampling.batch import Batch

T = TypeVar("T")


@dataclass(frozen=True)
class Parts:
    """What `on.split` stands for in a learner process. Every process must make the same calls."""

    #: This process's parts, their numbers, and how many there are in all processes.
    batches: list[Batch]
    numbers: range
    count: int

    def map(self, function: Callable[..., T], *arguments: Sequence[Any]) -> list[T]:
        """Call a function once for each of this process's parts, each on a thread of its own."""
        if len(self.batches) == 1:
            return [function(*(each[0] for each in arguments))]
        first, *others = zip(*arguments, strict=True)
        running = [_threads(len(others)).submit(function, *each) for each in others]
        return [function(*first), *(each.result() for each in running)]

    def gather(self, values: Sequence[T]) -> list[T]:
        """Take a value for each of this process's parts, and return those of all parts."""
        if len(self.batches) == self.count:
            return list(values)
        return [each for own in learner_group().all_gather_objects(list(values)) for each in own]

    def sum(self, vectors: Sequence[Any]) -> Any:
        """Take an array or a tensor for each part here, and sum all parts' by the fixed tree."""
        own, like = len(self.batches), vectors[0]
        if own == self.count:
            return combine(vectors)
        group = learner_group()
        sizes = [len(share(self.count, rank, group.size)) for rank in range(group.size)]
        if set(sizes) == {own} and own.bit_count() == 1:  # Each process holds a whole subtree.
            vectors, sizes = [combine(vectors)], [1] * group.size
        sent = [each.cpu().numpy() if is_tensor(each) else each for each in vectors]
        everyone = group.all_gather(np.stack(sent + sent[:1] * (max(sizes) - len(sent))))
        total = combine([row for rows, n in zip(everyone, sizes, strict=True) for row in rows[:n]])
        return like.new_tensor(total) if is_tensor(like) else total


@cache
def _threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count)

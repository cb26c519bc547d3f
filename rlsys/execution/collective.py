"""How the learner's processes exchange values during a call of `Pool.learn_together`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np


class LearnerGroup:
    """A group of one. In a larger group, every process must make the same calls in one order."""

    rank, size = 0, 1
    #: The exchanges so far, and the bytes that this process has sent to each other one.
    exchanges = sent_bytes = 0

    def all_gather(self, array: np.ndarray) -> list[np.ndarray]:
        """Return each rank's array. All have one shape and dtype, and must not be changed."""
        return [array]

    def all_gather_objects(self, value: Any) -> list[Any]:
        """Return each rank's value, which can be anything that can be pickled."""
        return [value]


_current: ContextVar[LearnerGroup | None] = ContextVar("learner_group", default=None)


def learner_group() -> LearnerGroup:
    """Return the processes that make this call. Outside `learn_together` that is this one alone."""
    return _current.get() or LearnerGroup()


@contextmanager
def within(group: LearnerGroup | None) -> Iterator[None]:
    token = _current.set(group)
    try:
        yield
    finally:
        _current.reset(token)

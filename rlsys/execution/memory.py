"""Telling when a process has run out of memory, and when it is on the way there."""

import ctypes
import errno
import platform
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import psutil

from rlsys.core.errors import RunError

REMEDY = "Use fewer --workers, lower rollout.shard_size, or run where there is more memory."
_STORE_REMEDY = (
    "Ray's object store is full, and so is the disk that it spills to. Free some of that disk, or "
    "make an iteration smaller."
)
# Ray's and torch's errors go by name, so that neither has to be imported.
_REMEDIES = {
    "MemoryError": REMEDY,
    "OutOfMemoryError": REMEDY,
    "ObjectStoreFullError": _STORE_REMEDY,
    "OutOfDiskError": _STORE_REMEDY,
}
# These come with general types: from torch on a CPU, and for an actor that Ray's monitor killed.
_PHRASES = ("DefaultCPUAllocator", "running low on memory")

_RISES, _RISE_BYTES, _GROWTH_BYTES = 4, 16 * 2**20, 256 * 2**20


def shortage(error: BaseException) -> str | None:
    """If the error means that memory ran out, say so with the remedy."""
    error = getattr(error, "cause", None) or error  # Ray wraps what a task raised.
    remedy = next(filter(None, (_REMEDIES.get(kind.__name__) for kind in type(error).mro())), None)
    refused = isinstance(error, OSError) and error.errno == errno.ENOMEM
    if not (remedy or refused or any(phrase in str(error) for phrase in _PHRASES)):
        return None
    detail = str(error).strip().partition("\n")[0].partition(". ")[0][:200].rstrip(".")
    return f"Out of memory ({detail or type(error).__name__}). {remedy or REMEDY}"


@contextmanager
def reporting_shortage(doing: str) -> Iterator[None]:
    try:
        yield
    except RunError:
        raise
    except Exception as error:
        if cause := shortage(error):
            raise RunError(f"{doing} failed:\n{cause}") from None
        raise


def held_bytes(process: psutil.Process) -> int:
    """The memory that is resident now, less the pages of the object store and of libraries."""
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def reuse_freed_memory() -> None:
    """Have glibc keep what one minibatch frees, since the next would have to map it anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, library = -1, -3, ctypes.CDLL(None)
        library.mallopt(trim_threshold, 2**27)
        library.mallopt(mmap_threshold, 2**25)


class Growth:
    """Follows what a process holds between calls, to tell a leak from a big call or a cache."""

    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=3)
        #: The levels that it has climbed through, and not come down from.
        self.levels: list[int] = []
        self._kinds: set[object] = set()
        self._stateful = False

    def record(self, held: int, kind: object = None, stateful: bool = False) -> None:
        """A new `kind` of call may fill a cache. State, like a replay buffer, may grow."""
        self._stateful |= stateful
        if self._stateful or kind not in self._kinds:
            self._kinds.add(kind)
            self._recent.clear()
            self.levels.clear()
        self._recent.append(held)
        if len(self._recent) < 3:
            return
        floor = min(self._recent)
        while self.levels and floor < self.levels[-1] - _RISE_BYTES:
            self.levels.pop()
        if not self.levels or floor > self.levels[-1] + _RISE_BYTES:
            self.levels.append(floor)

    @property
    def is_leak(self) -> bool:
        """Whether it has risen again and again, and doubled even without its largest rise."""
        rises = [after - before for before, after in pairwise(self.levels)]
        return len(rises) >= _RISES and sum(rises) - max(rises) > max(_GROWTH_BYTES, self.levels[0])

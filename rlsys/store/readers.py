"""Reading many files at once, since each request to an object store is mostly waiting."""

from collections.abc import Callable, Mapping
from multiprocessing.pool import ThreadPool
from typing import TypeVar

from rlsys.core.files import MIB
from rlsys.store.folder import Entry

READERS = 16
#: What the readers may hold at one time, unless a single file is larger.
_HELD_BYTES = 512 * MIB

T = TypeVar("T")


def for_each_file(look: Callable[[str], T], files: Mapping[str, Entry]) -> dict[str, T]:
    """Return what `look` makes of each name, in their order."""
    largest = max((entry["bytes"] for entry in files.values()), default=0)
    # An executor would wait for its threads after Ctrl-C, and they may be waiting out an outage.
    with ThreadPool(max(1, min(READERS, len(files), _HELD_BYTES // (largest + 1)))) as readers:
        return dict(zip(files, readers.imap(look, files), strict=True))

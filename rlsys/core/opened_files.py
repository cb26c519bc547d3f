"""Which files Python code opens, in this process and in its children."""

import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_EVENTS = ("open", "os.listdir", "os.scandir")
#: What each open block has noted, by the descriptor of its log.
_logs: dict[int, set[bytes]] = {}


@contextmanager
def opened_files() -> Iterator[set[tuple[Path, bool]]]:
    """Yield a set that, after the block, has each file or listed folder and whether it was written.

    Python's audit events are the source, so a file that a C library opens by itself is not seen.
    """
    _install_hook()
    opened: set[tuple[Path, bool]] = set()
    with tempfile.TemporaryFile() as log:  # Unlike memory, it is shared with a forked child.
        _logs[log.fileno()] = set()
        try:
            yield opened
        finally:
            del _logs[log.fileno()]
        log.seek(0)
        for entry in log.read().split(b"\0")[:-1]:
            opened.add((Path(os.fsdecode(entry[1:])), entry.startswith(b"w")))


def open_logs() -> list[int]:
    """Return the descriptors that a child needs for `write_to_logs`."""
    return list(_logs)


def write_to_logs(logs: list[int]) -> None:
    """Note what this child opens in its parent's logs, as a fork does by itself."""
    for log in logs:
        _install_hook()
        _logs.setdefault(log, set())


@functools.cache  # Python cannot remove a hook.
def _install_hook() -> None:
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if _logs and event in _EVENTS and isinstance(arguments[0], str | bytes | Path):
        writes = event == "open" and arguments[2] & os.O_WRONLY
        with suppress(OSError):
            path = os.fsencode(Path(os.fsdecode(arguments[0])).absolute())
            entry = (b"w" if writes else b"r") + path + b"\0"
            for log, noted in list(_logs.items()):
                if entry not in noted:
                    noted.add(entry)
                    os.write(log, entry)

"""What a run's driver shows between checkpoints: that it is alive, and its newest rows.

A thread stores these every few seconds, so a long iteration holds nothing back. A resume needs
none of them, and so a failure to write them stops nothing.
"""

import fcntl
import hashlib
import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any

import psutil

from rlsys.store.folder import Entry, Folder, StorageError, entry_of
from rlsys.store.history import BOARD, LIVE, file_name, last_iteration, span
from rlsys.store.manifest import DRIVERS, LOCK, DamageError, Manifest, age, parse, tagged
from rlsys.store.tensorboard import event_class, events_after

Row = dict[str, Any]

#: TensorBoard looks for new files every 5 s, so together it is under 10 s behind.
BEAT_S = 4.0
#: A driver on another machine counts as gone once it has been silent for this long.
SILENT_S = 30.0
# No commit has the number 0. To a later driver, the record is a plan that announced its files.
_RECORD = DRIVERS + "/{}-00000000.json"


class Live:
    """Keeps a driver's heartbeat record, and the files of rows that no checkpoint has yet."""

    def __init__(self, folder: Folder, tag: str) -> None:
        self._folder, self._tag = folder, tag
        self._rows: list[tuple[Row, Row]] = []
        #: The files that the record announces, and the data of those that are still to be written.
        self._files: dict[str, Entry] = {}
        self._unwritten: dict[str, bytes] = {}
        #: Files that were given up before they were whole.
        self._torn: set[str] = set()
        self._lock = Lock()

    @contextmanager
    def beating(self, redact: Callable[[str], str]) -> Iterator[None]:
        """Beat during the block. Then remove the record, or leave in it what cut the block off."""
        ended = Event()

        def beat() -> None:
            while not ended.wait(BEAT_S):
                self.beat()

        thread = Thread(target=beat, daemon=True)
        self.beat()
        thread.start()
        try:
            try:
                yield
            finally:
                ended.set()
                thread.join()
        except BaseException as error:
            cause = redact(f"{type(error).__name__}: {error}")
            with suppress(StorageError):
                self._record(*(("failed", cause) if isinstance(error, Exception) else ("stopped",)))
            raise
        with suppress(StorageError):
            self._folder.delete(_RECORD.format(self._tag))

    def add(self, metrics: Row, timing: Row) -> None:
        event_class()  # An import in the thread could meet the same import, or a fork, in this one.
        self._rows.append((metrics, timing))

    def beat(self) -> None:
        with self._lock, suppress(StorageError):
            if rows := self._rows[:]:
                del self._rows[: len(rows)]
                metrics, timings = zip(*rows, strict=True)
                ends = metrics[0]["iteration"], metrics[-1]["iteration"]
                both = json.dumps({"metrics": metrics, "timings": timings}).encode()
                new = events_after((), metrics, self._tag)
                new[file_name(LIVE, *ends, self._tag, 0)] = both
                self._files |= {name: entry_of(data) for name, data in new.items()}
                self._unwritten |= new
            self._record("running")
            for name in list(self._unwritten):
                self._folder.write(name, self._unwritten[name], patient=False)
                del self._unwritten[name]

    def hand_over(self, listed: dict[str, Entry], iteration: int) -> dict[str, Entry]:
        """Leave the rows up to `iteration` to a checkpoint, and return their files.

        The TensorBoard files that continue the `listed` ones are added to those, because a
        TensorBoard that is reading one would not get past its deletion.
        """
        with self._lock:
            self._rows = [row for row in self._rows if row[1]["iteration"] > iteration]
            files = {name: e for name, e in self._files.items() if span(name)[1] <= iteration}
            last = last_iteration(BOARD, listed)
            for name, entry in files.items():
                if self._unwritten.pop(name, None):
                    self._torn.add(name)
                whole = name not in self._torn
                if whole and name.startswith(BOARD) and span(name)[0] == last + 1:
                    listed[name], last = entry, span(name)[1]
            return files

    def forget(self, files: dict[str, Entry]) -> None:
        """Stop announcing files, each of which is now either listed or deleted."""
        with self._lock:
            self._files = {name: e for name, e in self._files.items() if name not in files}

    def _record(self, state: str, error: str | None = None) -> None:
        content = {"state": state, "error": error, "time": time.time()}
        content |= {"machine": _machine(), "pid": os.getpid()}
        record = Manifest("heartbeat", self._files, content)
        self._folder.write(_RECORD.format(self._tag), record.to_bytes(), patient=False)


class Driver:
    """What a reader can tell of the newest driver of a folder."""

    def __init__(self, folder: Folder) -> None:
        self._folder, names = folder, tagged(folder, DRIVERS)
        own = [name for name in names if age(name)[0] == age(names[-1])[0]]
        data = next((folder.read(n) for n in own if n.endswith(_RECORD.partition("{}")[2])), None)
        self._record = (data and parse(data)) or Manifest("heartbeat", {}, {})
        #: Whether it is known to have begun a run, which it may not have stored anything of yet.
        self.trains = bool(self._record.content)
        #: Why it failed, if it did.
        self.error: str | None = self._record.content.get("error")
        self.running = _is_locked(folder) or self._is_beating()

    def rows_after(self, iteration: int) -> tuple[list[Row], list[Row]]:
        """Return the metrics and timings that a running driver has after a stored iteration."""
        metrics: list[Row] = []
        timings: list[Row] = []
        names = sorted(name for name in self._record.files if name.startswith(LIVE))
        with suppress(DamageError):  # The file is not written yet, or a checkpoint has replaced it.
            for name in names if self.running else ():
                first, last = span(name)
                if first <= iteration + 1 <= last:
                    found = json.loads(self._record.read(self._folder, name))
                    metrics += found["metrics"][iteration + 1 - first :]
                    timings += found["timings"][iteration + 1 - first :]
                    iteration = last
        return metrics, timings

    def _is_beating(self) -> bool:
        content = self._record.content
        if content.get("state") != "running" or time.time() - content["time"] > SILENT_S:
            return False
        if content["machine"] != _machine():
            return True
        with suppress(psutil.NoSuchProcess):  # In a local folder, the free lock has said it all.
            process = psutil.Process(content["pid"])
            return not self._folder.path and process.status() != psutil.STATUS_ZOMBIE
        return False


def _is_locked(folder: Folder) -> bool:
    """Try the driver's lock without writing. A driver that is starting waits for such a moment."""
    if folder.path and (folder.path / LOCK).is_file():
        with suppress(OSError), (folder.path / LOCK).open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
    return False


def _machine() -> str:
    """Name the place in which a process id holds. Containers may share a host's name."""
    namespace = Path("/proc/self/ns/pid")
    place = socket.gethostname(), namespace.is_symlink() and str(namespace.readlink())
    return hashlib.sha256(repr(place).encode()).hexdigest()[:16]

"""A plain worker for testing pools. It logs its calls in a folder, where faults are planted too."""

import ctypes
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

from rlsys.core.division import divided
from rlsys.core.errors import RunError
from rlsys.core.progress import report_progress
from rlsys.core.reduction import combine
from rlsys.execution.collective import learner_group
from rlsys.execution.pool import Reply


@dataclass
class Tree:
    """Spells out the order of its merges. A big one is too big to travel inside an answer."""

    shape: str
    ballast: np.ndarray = field(default_factory=lambda: np.zeros(1))

    def merge(self, other):
        return Tree(f"({self.shape} {other.shape})", self.ballast + other.ballast)


def tree_of(count):
    return combine([Tree(str(item)) for item in range(count)]).shape


class Desk:
    def __init__(self, folder):
        self.folder = Path(folder)

    def plant(self, event, fault, times=1):
        for number in range(times):
            (self.folder / f"{event}.{number}.{fault}").touch()

    def clear(self):
        for path in self.folder.iterdir():
            path.unlink()

    def seen(self, kind):
        """Return the (detail, process) of each logged event of a kind."""
        log = self.folder / "log"
        rows = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
        return [(detail, int(pid)) for name, detail, pid in rows if name == kind]

    def played(self):
        return sorted(int(item) for item, _ in self.seen("play"))

    def meet(self, kind, detail="-"):
        with (self.folder / "log").open("a") as log:
            log.write(f"{kind} {detail} {os.getpid()}\n")
        event = kind if detail == "-" else f"{kind}-{detail}"
        if planted := next(self.folder.glob(f"{event}.*"), None):
            if planted.suffix == ".hold":
                while planted.exists():
                    time.sleep(0.01)
                return
            planted.unlink()
            _FAULTS[planted.suffix]()


def _refuse():
    raise RunError("The toy refuses.")


_FAULTS = {
    ".crash": lambda: os._exit(1),
    ".raise": lambda: 1 / 0,
    ".hang": lambda: time.sleep(600),
    ".freeze": lambda: psutil.Process().suspend(),
    ".refuse": _refuse,
    ".starve": lambda: np.empty(2**60, np.uint8),
}


class Toy:
    def __init__(self, folder):
        self._desk = Desk(folder)
        self._buffer = np.zeros(1)
        self._kept = []

    def play(self, size, item):
        self._desk.meet("play", item)
        return Reply(Tree(str(item), np.ones(size or 1)), (item, os.getpid()))

    def rows(self, size, item):
        """Play six rows. Its value spells out the pieces, and its note has their processes."""

        def play(rows):
            self._desk.meet("rows", f"{item}:{rows[0]}")
            return "".join(map(str, rows)), os.getpid(), np.ones(size or 1)

        texts, processes, _ = zip(*divided(6, play, lambda _: 1.0), strict=True)
        return Reply(Tree(f"{item}:{'|'.join(texts)}"), processes)

    def rows_slowly(self, size, item):
        yield from self.slowly(None, 0)
        reply = self.rows(size, item)
        yield
        return reply

    def kept(self, _, item):
        return item["kept"].get().sum()

    def probe(self):
        return "probed"

    def variable(self, name, *_):
        return os.environ.get(name)

    def ragged(self, _, item):
        return [0] * item

    def plain(self, shared, item):
        self._buffer[0] = shared + item
        return self._buffer

    def slowly(self, _, item):
        self._buffer[0] = item
        for _ in range(2):
            time.sleep(0.15)
            yield
        return self._buffer[0]

    def leak(self, size, item):
        self._kept.append(np.ones(size, np.uint8))
        return item

    def merge(self, _, *values):
        self._desk.meet("merge", len(values))
        try:
            return combine(values)
        except ValueError:
            raise RunError("The toy cannot add these.") from None

    def update(self, shared, *inputs):
        self._desk.meet("update")
        shapes = [[t.shape for t in x] if isinstance(x, list) else x.shape for x in inputs]
        return shared, shapes

    def exchange(self, _, *inputs):
        group = learner_group()
        self._desk.meet("exchange", group.rank)
        arrays = group.all_gather(np.full((2, 3), group.rank, np.int16)[:, ::2])
        received = [[t.shape for t in x] if isinstance(x, list) else x.shape for x in inputs]
        return np.stack(arrays), group.all_gather_objects((received, os.getpid()))

    def replay(self, seconds, _):
        for _ in range(round(seconds / 0.05)):
            time.sleep(0.05)
            report_progress()

    def hold_the_gil(self, seconds, _):
        ctypes.PyDLL(None).usleep(round(seconds * 1e6))
        return os.getpid()

    def await_plays(self, count):
        while len(self._desk.seen("play")) < count:
            time.sleep(0.01)
            yield

    def close(self):
        self._desk.meet("close")

"""The actor that answers for a node. It runs none of a job's code, so no slow step delays it."""

from collections.abc import Iterable
from contextlib import suppress

import psutil


class Sentinel:
    def stopped(self, pids: Iterable[int]) -> dict[int, float]:
        """Return the CPU time of each of the processes that is stopped, as by SIGSTOP."""
        found = {}
        for pid in pids:
            with suppress(psutil.Error):
                if (process := psutil.Process(pid)).status() == psutil.STATUS_STOPPED:
                    found[pid] = sum(process.cpu_times()[:2])
        return found

    def relay(self, *_: bytes) -> bytes:
        """Return a value that is too big to travel any other way than through the object stores."""
        return bytes(2**18)

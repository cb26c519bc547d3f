"""Waits for its parent to end, however that happens, and then clears away a private Ray.

Ray's agents otherwise outlive a killed driver by minutes. This runs as a script, with the
instance's folder as its argument and a pipe from the parent as its standard input.
"""

import contextlib
import os
import shutil
import sys

import psutil

#: Every process of an instance has this variable, which holds the instance's own folder.
INSTANCE = "RLSYS_RAY_INSTANCE"


def clear_away(folder: str) -> None:
    for _ in range(3):  # A process may have been starting another as it was killed.
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get(INSTANCE) == folder:
                    process.kill()
                    found.append(process)
        if not found:
            break
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.readline()
    clear_away(sys.argv[1])

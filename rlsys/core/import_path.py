"""Importing this keeps a user's signal.py or random.py from taking the place of Python's own.

The `rlsys` command looks in the current folder last. `python -m rlsys` and Ray's workers would look
there first.
"""

import os
import sys
from itertools import takewhile
from pathlib import Path

_LAST = "RLSYS_CURRENT_FOLDER_LAST"


def for_workers() -> dict[str, str | None]:
    """Return the variables that make a private Ray's workers look where this process does."""
    ahead = takewhile(lambda place: Path(place) != Path(os.__file__).parent, sys.path)
    return {_LAST: None if any(map(_is_current, ahead)) else "1"}


def _is_current(place: str) -> bool:
    return os.path.realpath(place) == str(Path.cwd())


if _LAST in os.environ or (sys.argv[:1] == ["-m"] and "rlsys" in sys.orig_argv):
    sys.path.sort(key=_is_current)

"""One order for sets of strings, which Python otherwise draws anew for each process.

Gymnasium's Text space samples by that order. It is fixed from a process's start or never, so
workers are started with it, and importing this starts the `rlsys` command again with it.
"""

import os
import sys
from pathlib import Path

HASH_SEED = "PYTHONHASHSEED"
FIXED_ORDER = {HASH_SEED: "0"}


def has_fixed_order() -> bool:
    return not sys.flags.hash_randomization


def _is_the_command() -> bool:
    """It is not, under a debugger or a profiler, which a new start would shake off."""
    words = sys.orig_argv[1:]
    return words[:2] == ["-m", "rlsys"] or any(Path(word).name == "rlsys" for word in words[:1])


if _is_the_command() and not FIXED_ORDER.items() <= os.environ.items():
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | FIXED_ORDER)

"""The folder of a run that was given no --out."""

import atexit
from contextlib import suppress
from itertools import count, takewhile
from os.path import lexists
from pathlib import Path

from rlsys.core.errors import InputError


def default_out(name: str, resume: bool) -> Path:
    """Take the first of runs/NAME, runs/NAME-2, ... that is free or, to resume, the last in use."""

    def folder(number: int) -> Path:
        return Path("runs", name if number == 1 else f"{name}-{number}")

    try:
        taken = list(takewhile(lexists, map(folder, count(1))))
        if resume and (used := [path for path in taken if path.is_dir() and any(path.iterdir())]):
            return used[-1]
        _make(Path("runs"))
        # Of processes that make a folder at once, only one succeeds.
        return next(filter(_make, map(folder, count(len(taken) + 1))))
    except OSError as error:
        raise InputError(
            f"Cannot make a folder under {Path('runs').absolute()}: {error.strerror}. Choose a "
            "writable folder with --out."
        ) from None


def _make(path: Path) -> bool:
    try:
        path.mkdir(parents=True)
    except FileExistsError:
        return False
    atexit.register(_remove_if_empty, path.absolute())
    return True


def _remove_if_empty(path: Path) -> None:
    with suppress(OSError):
        path.rmdir()

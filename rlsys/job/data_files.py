"""Hashes of the files that a job names, so that a run is never continued on other data unnoticed.

A job does not say which of its strings are inputs, so the environment is watched while it is
checked. What changes then is an output. Every other file that a string names is an input.
"""

import functools
import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypedDict

from rlsys.core.errors import InputError
from rlsys.core.files import MIB
from rlsys.core.opened_files import opened_files
from rlsys.job.code import REMEDIES, source_hash
from rlsys.job.schema import Job
from rlsys.job.secrets import leaves, masked

logger = logging.getLogger("rlsys")

#: Limits for each named path. A file that exceeds the bytes left is hashed by samples.
MAX_ENTRIES, MAX_BYTES = 2000, 1024 * MIB
_SAMPLES, _SAMPLE_BYTES = 16, 4096
_exists = os.path.exists  # Unlike Path.exists, this takes any text, however long.

#: The named files and folders that this process was seen to read. They are kept, because an
#: environment is checked, and may load its data, only once in a process.
_read: set[Path] = set()

#: Size, time of change and inode, by the path from the named one. A named file is itself ".".
Listing = dict[str, tuple[int, int, int]]


class Hashes(TypedDict):
    """What is stored for one named path."""

    files: dict[str, str]
    #: Whether these are all its files, so that a new one is a change too.
    whole: bool


class DataFiles:
    """Enter it while the jobs' environments are first made and played, and then call `compare`."""

    def __init__(self, *jobs: Job) -> None:
        self._places = {name: places for job in jobs for name, places in _named(job)}
        # No check plays the algorithm, so what it reads cannot be seen.
        self._declared = {name for job in jobs for name in job.runtime.files}
        self._declared |= {str(name) for job in jobs for _, name in leaves(job.algorithm.settings)}
        self._projects = {Path.cwd(), *(job.folder.resolve() for job in jobs)}
        self._accept = all(job.runtime.accept_changed_code for job in jobs)
        self._written: set[Path] = set()

    def __enter__(self) -> Self:
        self._listings = {root: _list(root) for each in self._places.values() for root in each}
        self._stack = ExitStack()
        exist = any(map(_exists, self._listings))
        self._opened = self._stack.enter_context(opened_files()) if exist else set()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        for path, writes in self._opened:
            for real in (_real(path), _real(path.parent) / path.name):  # It may be a link.
                if any(each in self._listings for each in (real, *real.parents)):
                    (self._written if writes else _read).add(real)
        for root in self._listings:
            self._written.update(root / name for name in self._changed_in(root))

    def compare(self, content: dict[str, Any], where: str) -> bool:
        """Refuse other data than a manifest's `content` records, and then record the hashes there.

        Returns:
            Whether the data has changed, and the job accepts that.
        """
        record, changed = content.setdefault("data", {}), []
        for name in self._places:
            root, stored = self._root(name), record.get(name)
            if stored and (edited := self._edited(root, stored)):
                changed += [str(Path(name, each)) for each in edited]
            elif stored or not _exists(root):
                continue
            whole = self._is_input(name, root)
            inputs = self._listings[root] if whole else self._seen_read(root)
            record[name] = Hashes(files=_hashes(root, inputs), whole=whole)
            if whole and (len(entries := list(_walk(root))) == MAX_ENTRIES):
                logger.warning(f"A resume notices changes in {name} only up to {entries[-1]}.")
        if changed and not self._accept:
            more = f" and {len(changed) - 6:,} more" if len(changed) > 6 else ""
            raise InputError(
                f"Cannot resume {where}: the data in {', '.join(changed[:6])}{more} has changed "
                f"since it was stored, so old and new results would be mixed. {REMEDIES}"
            )
        return bool(changed)

    def review(self, content: dict[str, Any]) -> list[str]:
        """Before a manifest is written, take what has changed during the work for an output.

        Returns:
            Why the work is not reproducible: a reason for each changed file that was also read.
        """
        reasons = []
        for name in self._places:
            if not (changed := self._changed_in(root := self._root(name))):
                continue
            stored = content["data"].get(name, Hashes(files={}, whole=False))
            files = {key: value for key, value in stored["files"].items() if root / key in _read}
            if stored["files"].keys() - files.keys():
                logger.warning(
                    f"{name} has changed during the run. It is taken for an output of the "
                    "environment, so a resume will not compare it."
                )
            content["data"][name] = kept = Hashes(files=files, whole=False)
            edited = self._edited(root, kept) if changed & files.keys() else []
            reasons += [f"{Path(name, each)} was changed during the run" for each in edited]
        return reasons

    def _root(self, name: str) -> Path:
        """Of the places that a relative path may mean, prefer one that was read."""
        return max(self._places[name], key=lambda at: (_holds(at, _read), _exists(at)))

    def _is_input(self, name: str, root: Path) -> bool:
        """Say whether all that is at a named path counts, or only what was seen to be read."""
        if _holds(root, self._written) or _holds(root, self._projects) or "*" in name:
            return False
        # A word may be a folder's name by chance.
        return root.is_file() or os.sep in name or name in self._declared or _holds(root, _read)

    def _seen_read(self, root: Path) -> Listing:
        paths = sorted(path for path in _read - self._written if path.is_relative_to(root))
        return _stat(root, (path for path in paths if path.suffix not in (".py", ".pyc")))

    def _edited(self, root: Path, stored: Hashes) -> list[str]:
        old = stored["files"]
        whole = stored["whole"] and not _holds(root, self._written)
        now = _list(root) if whole else _stat(root, (root / name for name in old))
        new = _hashes(root, now)
        differing = sorted(name for name in old | new if old.get(name) != new.get(name))
        return [name for name in differing if root / name not in self._written]

    def _changed_in(self, root: Path) -> set[str]:
        """Return the files that have changed since the last look."""
        old, self._listings[root] = self._listings[root], (new := _list(root))
        return {name for name in old | new if old.get(name) != new.get(name)}


def _named(job: Job) -> Iterator[tuple[str, list[Path]]]:
    """Yield each string that may be a path, with the places that it may mean."""
    for key, name in leaves({**job.env.arguments, "algorithm.": job.algorithm.settings}):
        # A file that holds a secret may be replaced, and a hash would help to guess its content.
        option = {key.removesuffix("_file").removesuffix("_path"): name}
        if isinstance(name, str) and name.strip("/") and masked(option) == option:
            with suppress(ValueError, RuntimeError):  # Not every text can be a path.
                path = Path(name[: name.index("*") + 1]).parent if "*" in name else Path(name)
                yield name, [_real(at / path.expanduser()) for at in (Path.cwd(), job.folder)]
    for name in job.runtime.files:
        yield name, [_real(job.folder / name)]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _holds(root: Path, paths: Iterable[Path]) -> bool:
    return any(path.is_relative_to(root) for path in paths)


def _walk(root: Path) -> Iterator[Path]:
    """Yield what is at a path in a fixed order, but no hidden files and no results of rlsys."""

    def below(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        yield folder
        with suppress(OSError):
            names = sorted(path.name for path in folder.iterdir())
            if (real := _real(folder)) not in above and not (above and "_manifests" in names):
                for name in names:
                    if not name.startswith(".") and name not in ("__pycache__", "_manifests"):
                        yield from below(folder / name, (*above, real))

    return islice(below(root, ()), MAX_ENTRIES)


def _list(root: Path) -> Listing:
    return _stat(root, _walk(root))


def _stat(root: Path, paths: Iterable[Path]) -> Listing:
    found = {}
    for path in islice(paths, MAX_ENTRIES):
        with suppress(OSError):
            if path.is_file():  # Reading a device or a pipe might never end.
                stat = path.stat()
                found[str(path.relative_to(root))] = stat.st_size, stat.st_mtime_ns, stat.st_ino
    return found


def _hashes(root: Path, listing: Listing) -> dict[str, str]:
    found, left = {}, MAX_BYTES
    for name, stat in sorted(listing.items()):
        in_full = stat[0] <= max(left, _SAMPLES * _SAMPLE_BYTES)
        left -= stat[0] * in_full
        with suppress(OSError):  # The environment cannot read it either.
            found[name] = _hash(root / name, stat, (root / name).stat().st_ctime_ns, in_full)
    return found


@functools.lru_cache(maxsize=4 * MAX_ENTRIES)  # Every trial of a sweep asks again.
def _hash(path: Path, stat: tuple[int, ...], changed_ns: int, in_full: bool) -> str:
    if path.suffix == ".py":
        return source_hash(path.read_bytes())
    with path.open("rb") as file:
        if in_full:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
        digest = hashlib.sha256(str(stat[0]).encode())
        for sample in range(_SAMPLES):
            file.seek((stat[0] - _SAMPLE_BYTES) * sample // (_SAMPLES - 1))
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]

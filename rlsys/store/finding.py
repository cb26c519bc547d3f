"""Finding what is stored at any depth below a folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rlsys.store.folder import Folder
from rlsys.store.manifest import DRIVERS, MANIFESTS, STAGES

#: The subfolder in which a sweep or a tuning keeps its trials.
TRIALS = "runs"
_MARKS = {DRIVERS, MANIFESTS}


def stored_below(folder: Folder) -> list[Folder]:
    """Return the folders that a driver has written, in name order. Hidden ones are passed over."""
    if folder.path:
        names = list(_walk(folder.path, "", set()))
    else:
        parents = {tuple(name.split("/")[:-1]) for name in folder.names(recursive=True)}
        found = [parts[:-1] for parts in parents if parts and parts[-1] in _MARKS]
        found = [parts for parts in found if STAGES not in parts]
        names = ["/".join(parts) for parts in found if not any(p.startswith(".") for p in parts)]
    return [folder.below(name) if name else folder for name in sorted(set(names))]


def _walk(root: Path, name: str, seen: set[tuple[int, int]]) -> Iterator[str]:
    """A folder that links lead to again is visited once, by a name without links if it has one."""
    with suppress(OSError):
        if (identity := ((info := (root / name).stat()).st_dev, info.st_ino)) in seen:
            return
        seen.add(identity)
        with os.scandir(root / name) as entries:
            inside = sorted(
                (entry.is_symlink(), entry.name)
                for entry in entries
                if not entry.name.startswith(".") and os.path.isdir(entry)  # noqa: PTH112
            )
        children = [child for _, child in inside]
        if _MARKS & {*children}:
            yield name
            children = [child for child in children if child == TRIALS]
        for child in children:
            yield from _walk(root, f"{name}/{child}".lstrip("/"), seen)

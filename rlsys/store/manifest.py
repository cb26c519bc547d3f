"""Manifests: a file counts only once a manifest lists it with its size and hash."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rlsys import migrations
from rlsys.core.errors import InputError
from rlsys.core.versions import require_version
from rlsys.store.folder import Entry, Folder
from rlsys.store.readers import for_each_file

VERSION = 2
# Readers of Parquet folders pass over names that begin with an underscore.
MANIFESTS, DRIVERS = "_manifests", "_drivers"
#: Where a run keeps the runs that came before its own training.
STAGES = "_stages"
LOCK = f"{DRIVERS}/.lock"
#: A driver's tag: a number that rises with each driver, and four random digits.
TAG = r"([0-9]{6,})[0-9a-f]{4}"
#: How many of a wrong folder's entries a message names.
_LISTED = 5


class DamageError(InputError):
    pass


@dataclass
class Manifest:
    #: Such as "run" or "sweep". A driver's own records are a "claim", "plan" or "heartbeat".
    kind: str
    files: dict[str, Entry]
    content: dict[str, Any]
    #: The format in which it was read. It is always written in the newest.
    version: int = VERSION

    def to_bytes(self) -> bytes:
        body = {"kind": self.kind, "files": self.files, "content": self.content}
        return json.dumps({"version": VERSION, "sha256": _hash(body), **body}, indent=1).encode()

    def read(self, folder: Folder, name: str) -> bytes:
        """Return a listed file, if it is as it was written."""
        data, entry = folder.read(name), self.files[name]
        if data is None:
            fault = "is missing"
        elif len(data) != entry["bytes"]:
            fault = f"has {len(data):,} bytes where {entry['bytes']:,} were written"
        elif hashlib.sha256(data).hexdigest() != entry["sha256"]:
            fault = "was altered"
        else:
            return data
        raise DamageError(f"{name} in {folder} {fault}. Restore it from a copy.")

    def damage(self, folder: Folder) -> dict[str, str]:
        """Say what is wrong with each listed file that isn't whole."""

        def fault(name: str) -> str | None:
            try:
                self.read(folder, name)
            except DamageError as error:
                return str(error)
            return None

        return {name: found for name, found in for_each_file(fault, self.files).items() if found}


def tagged(folder: Folder, under: str) -> list[str]:
    """List the names in a subfolder that a driver could have given, oldest first."""
    pattern = re.compile(rf"{under}/{TAG}(-[0-9]{{8,}}\.json)?")
    return sorted(filter(pattern.fullmatch, folder.names(under)), key=age)


def age(name: str) -> tuple[int, str]:
    """Return the number of the driver that gave a `tagged` name, and the name."""
    return int(name.partition("/")[2].partition("-")[0][:-4]), name


def manifests(folder: Folder, under: str = MANIFESTS) -> Iterator[tuple[str, Manifest | None]]:
    """Yield each manifest's name and content, newest first, with None for a damaged one."""
    for name in reversed(tagged(folder, under)):
        if (data := folder.read(name)) is not None:
            yield name, parse(data)


def latest(folder: Folder, kind: str | None = None) -> Manifest:
    """Return the newest readable manifest, which must be of the given kind, in today's format."""
    manifest = next((manifest for _, manifest in manifests(folder) if manifest), None)
    if manifest is None and tagged(folder, MANIFESTS):
        raise DamageError(f"Every manifest in {folder}/{MANIFESTS} is damaged. Restore one.")
    if manifest is None:
        raise not_stored(folder, kind or "run or dataset")
    if kind and manifest.kind != kind:
        raise InputError(f"{folder} holds a {manifest.kind}, not a {kind}. Name a {kind}'s folder.")
    manifest.content = migrations.manifest_content(manifest.kind, manifest.content)
    return manifest


def not_stored(folder: Folder, wanted: str, remedy: str | None = None) -> InputError:
    """Say what a location is, given that it is not the folder of the `wanted` kind."""
    if not (found := folder.what()):
        return InputError(f"There is no {wanted} at {folder}. {remedy or 'Check the path.'}")
    remedy = remedy or f"Give the folder of a {wanted}, which is the --out that made it."
    names = folder.names() if found == "a folder" else []
    if folder.path:
        # The user may be a level or two off: at a checkpoint's file, or at a folder of runs.
        near = (*(folder.path / name for name in names[:_LISTED]), *folder.path.parents[:2])
        with suppress(OSError):
            if meant := next((path for path in near if (path / MANIFESTS).is_dir()), None):
                remedy += f" Did you mean {meant}?"
    if found != "a folder":
        return InputError(f"{folder} is {found}, not a {wanted}. {remedy}")
    held = ", ".join(names[:_LISTED]) + ", ..." * (len(names) > _LISTED) or "nothing"
    return InputError(f"{folder} is a folder, but no {wanted}: it holds {held}. {remedy}")


def parse(data: bytes) -> Manifest | None:
    """Return None for a damaged manifest."""
    try:
        body = json.loads(data)
        version, recorded = body.pop("version"), body.pop("sha256", None)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    require_version(str(body.get("kind", "folder")), version, VERSION)
    if _hash(body) != recorded or not all(map(_stays_inside, body["files"])):
        return None
    return Manifest(**body, version=version)


def _stays_inside(name: str) -> bool:
    return "\0" not in name and not {"", ".", ".."} & set(name.split("/"))


def _hash(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()

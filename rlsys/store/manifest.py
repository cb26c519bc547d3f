"""Manifests: a file counts only once a manifest lists it with its size and hash."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rlsys.core.errors import InputError
from rlsys.store.folder import Folder
from rlsys.store.versions import require_version

VERSION = 1
# Readers of Parquet folders pass over names that begin with an underscore.
MANIFESTS = "_manifests"


class DamageError(InputError):
    pass


@dataclass
class Manifest:
    #: "run" or "dataset".
    kind: str
    files: dict[str, dict[str, Any]]
    content: dict[str, Any]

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
        found = {}
        for name in self.files:
            try:
                self.read(folder, name)
            except DamageError as error:
                found[name] = str(error)
        return found


def manifests(folder: Folder) -> Iterator[tuple[str, Manifest | None]]:
    """Yield each manifest's name and content, newest first, with None for a damaged one."""
    for name in reversed(folder.names(MANIFESTS)):
        if name.endswith(".json") and (data := folder.read(name)) is not None:
            yield name, _parse(data)


def latest(folder: Folder, kind: str | None = None) -> Manifest:
    """Return the newest readable manifest, which must be of the given kind."""
    manifest = next((manifest for _, manifest in manifests(folder) if manifest), None)
    if manifest is None and folder.names(MANIFESTS):
        raise DamageError(f"Every manifest in {folder}/{MANIFESTS} is damaged. Restore one.")
    if manifest is None:
        raise InputError(f"There is no {kind or 'run or dataset'} at {folder}. Check the path.")
    if kind and manifest.kind != kind:
        raise InputError(f"{folder} holds a {manifest.kind}, not a {kind}. Name a {kind}'s folder.")
    return manifest


def _parse(data: bytes) -> Manifest | None:
    try:
        body = json.loads(data)
        version, recorded = body.pop("version"), body.pop("sha256", None)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    require_version(str(body.get("kind", "folder")), version, VERSION)
    return Manifest(**body) if _hash(body) == recorded else None


def _hash(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()

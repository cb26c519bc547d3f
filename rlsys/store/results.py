"""The stored results of sweeps, benchmarks, comparisons and the like, which reports render."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlsys import migrations
from rlsys.core.errors import InputError
from rlsys.core.versions import require_version
from rlsys.store.folder import Folder, StorageError, is_uri

VERSION = 1
RESULT = "result.json"
KINDS: tuple[str, ...] = ("sweep", "bench", "scaling", "chaos", "race", "diagnosis", "comparison")
KINDS += ("statistics", "tuning", "ratings")


def stamped(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
    return {"kind": kind, "version": VERSION, **content}


def require_free(folder: Folder, name: str = RESULT) -> None:
    """Refuse, before the work, a folder whose result would be overwritten or can't be written."""
    if folder.path and (found := folder.what()) not in (None, "a folder"):
        raise InputError(f"{folder} is {found}, and a result needs a folder. Choose another --out.")
    try:
        if folder.has(name):
            raise InputError(f"{folder} already holds a result ({name}). Choose another --out.")
    except StorageError as error:
        raise InputError(str(error)) from None
    folder.require_writable()


def result_to_bytes(result: Mapping[str, Any]) -> bytes:
    return json.dumps(result, indent=1).encode()


def write_result(folder: Folder, result: Mapping[str, Any]) -> None:
    folder.create(RESULT, result_to_bytes(result))


def read_result(location: str | Path) -> dict[str, Any] | None:
    """Read a result from its file or its folder. Return None if there is none, as for a run."""
    path, mark, query = (
        str(location).partition("?") if is_uri(str(location)) else (str(location), "", "")
    )
    parent, slash, name = path.rpartition("/")
    if name.endswith(".json"):
        data = Folder(f"{parent}{slash}{mark}{query}" or ".").read(name)
    else:
        data = Folder(location).read(RESULT)
    if data is None:
        return None
    try:
        result = json.loads(data)
        if result["kind"] not in KINDS:
            raise KeyError
        result = migrations.result(result)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(
            f"{location} is not a result of rlsys. Give what sweep, tune, stats, bench, compare or "
            "diagnose wrote to --out, or printed with --json."
        ) from None
    require_version(result["kind"], result.get("version"), VERSION)
    return result

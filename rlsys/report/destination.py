"""Where a report, a replay or a model is written. Only an earlier one is ever replaced."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path

from rlsys.core.errors import InputError, RunError
from rlsys.core.files import write_atomically
from rlsys.store.folder import is_uri, without_secrets

#: Each format has a place near its end for this, by which rlsys knows its own files.
MARK = b"made by rlsys"
# An editor drops the mark of a PNG or a movie. Any other file may keep it, and so also ends in its
# hash: as a comment, or as one more entry of metadata.
_SEALS = {".html": b"\n<!-- %s -->\n", ".onnx": b"rJ\n\x06sha256\x12@%s"}
_SEALS |= {".svg": b"<!-- " + MARK + b" %s -->\n", ".pdf": b"%% " + MARK + b" %s\n"}
_ENDINGS = {
    ".html": b"</html>\n<!-- %s -->",
    ".onnx": b"%s",
    ".png": b"tEXtComment\0%s",
    ".gif": b"%s\0;",
    ".mp4": b"free%s",
}
_AFTER_PNG_MARK, _TAIL = 16, 150


def check_destination(out: str | Path, suffixes: Collection[str]) -> Path:
    """Return the path of `--out`, having checked that a file can and may be written there."""
    path = Path(os.path.expanduser(out))  # noqa: PTH111 (Path's own fails on an unknown user)
    if is_uri(str(out)) or path.suffix.lower() not in suffixes:
        raise InputError(
            f"--out cannot be {without_secrets(str(out))}. Give the path of a local file that "
            f"ends in {' or '.join(suffixes)}."
        )
    try:
        _require_replaceable(path)
        folder = next(parent for parent in path.absolute().parents if parent.exists())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(
            f"Cannot write {path}: {folder} is not a writable folder. Choose another --out."
        )
    return path


def save(path: Path, data: bytes) -> None:
    try:
        _require_replaceable(path)
        write_atomically(path, data + _seal(path, data))
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror}. Free some space, or choose another --out."
        ) from None


def _require_replaceable(path: Path) -> None:
    if path.is_symlink() or (path.exists() and not (path.is_file() and _is_ours(path))):
        raise InputError(
            f"{path} exists and rlsys did not make it, or it has been edited, so it is not "
            "replaced. Remove it, or choose another --out."
        )


def _seal(path: Path, data: bytes) -> bytes:
    form = _SEALS.get(path.suffix.lower())
    return form % hashlib.sha256(data).hexdigest().encode() if form else b""


def _is_ours(path: Path) -> bool:
    suffix, sealed = path.suffix.lower(), len(_seal(path, b""))
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL))
        tail = file.read()
    if suffix not in _ENDINGS or (sealed and MARK in tail[:-sealed]):
        return tail.endswith(_seal(path, path.read_bytes()[:-sealed]))
    tail = tail[:-_AFTER_PNG_MARK] if suffix == ".png" else tail
    return tail.endswith(_ENDINGS[suffix] % MARK)

"""Local files: reading the text that users hand us, and writing without leaving half a file."""

import hashlib
import io
import os
import shutil
import uuid
from pathlib import Path
from typing import IO

import charset_normalizer
import platformdirs

from rlsys.core.errors import InputError

MIB = 2**20


def read_text(path: str | Path, what: str, limit: int) -> str:
    """Read a user's text file of at most `limit` bytes. Lines come back ending in "\\n".

    Args:
        what: The kind of file, for messages, such as "job file".
    """
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        if (found := what_is(path)) not in (None, "a file"):
            raise InputError(f"{path} is {found}. Give the {what} itself.") from None
        raise InputError(
            f"Cannot read the {what} {path}: {error.strerror}. Check the path."
        ) from None
    if len(data) > limit:
        raise InputError(
            f"The {what} {path} is over the limit of {limit / MIB:g} MiB. "
            "Check that it is the right file, or make it smaller."
        )
    if (text := decoded(data)) is None:
        raise InputError(f"The {what} {path} is not plain text. Save it as UTF-8 text.")
    return text


def decoded(data: bytes) -> str | None:
    """Return the text that a file holds, with lines that end in "\\n", or None if it holds none."""
    try:  # The detector takes some valid UTF-8, such as a minus sign among digits, for cp1252.
        text = data.decode()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        kinds = ["utf_16", "cp1252"]
        found = charset_normalizer.from_bytes(data, cp_isolation=kinds, threshold=1.0).best()
        if found is None or "\0" in (text := str(found)):
            return None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def what_is(path: str | Path) -> str | None:
    """Say what a path names, for a message that it is the wrong thing. None if it names nothing."""
    path = os.path.expanduser(path)  # noqa: PTH111
    if not os.path.lexists(path):
        return None
    if not Path(path).exists():
        return f"a link to {Path(path).readlink()}, which is gone"
    return "a folder" if Path(path).is_dir() else "a file"


def write_atomically(path: Path, data: bytes | IO[bytes]) -> None:
    """Write `data` so that a reader, or a crash, sees all of it or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(temporary_name())
    try:
        with temporary.open("wb") as file:
            shutil.copyfileobj(io.BytesIO(data) if isinstance(data, bytes) else data, file)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def temporary_name(nonce: str | None = None) -> str:
    """Return a name that ends in a hash of its start, which no file of a user's does by chance."""
    nonce = uuid.uuid4().hex if nonce is None else nonce
    return f".{nonce}-{hashlib.sha256(os.fsencode(f'rlsys {nonce}')).hexdigest()[:16]}.tmp"


def is_temporary(name: str) -> bool:
    return name == temporary_name(name[1:33])


def cache_folder(kind: str) -> Path:
    """Return the user's cache folder for one kind of thing. Name its entries by their content."""
    return platformdirs.user_cache_path("rlsys") / kind

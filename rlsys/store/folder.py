"""A folder on a local disk or an object store."""

import contextlib
import errno
import hashlib
import io
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from rlsys.core.errors import InputError, RunError
from rlsys.core.files import write_atomically

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

_WRITE_ATTEMPTS = 3


class StorageError(RunError):
    pass


def is_uri(location: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]+://", location) is not None


def without_secrets(location: str) -> str:
    return re.sub(r"(://)[^/@]*:[^@]*@", r"\1", location)


def below(location: str, name: str) -> str:
    """Join a name to a path, or to a URI in front of its query."""
    path, mark, query = location.partition("?") if is_uri(location) else (location, "", "")
    return f"{path.rstrip('/')}/{name}{mark}{query}"


class Folder:
    """Names are relative, with forward slashes. A write is seen whole or is not in a manifest."""

    def __init__(self, location: str | Path) -> None:
        from pyarrow import ArrowException, fs

        location = str(location)
        self.name = without_secrets(location)
        self._fs: FileSystem
        if is_uri(location):
            try:
                self._fs, self._root = fs.FileSystem.from_uri(location)
            except (ArrowException, OSError) as error:
                raise InputError(
                    f"Cannot open {self.name}: {without_secrets(str(error))}. Give a path, or a "
                    "URI such as s3://bucket/folder."
                ) from None
        else:
            self._fs, self._root = fs.LocalFileSystem(), str(Path(location).expanduser().absolute())
        self._root = self._root.rstrip("/") or "/"
        self.path = Path(self._root) if isinstance(self._fs, fs.LocalFileSystem) else None
        #: How another process finds this folder.
        self.location = str(self.path or location)

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Folder, (self.location,)

    def names(self, under: str = "", *, recursive: bool = False) -> list[str]:
        """List a subfolder's entries, or all the files below it."""
        from pyarrow.fs import FileSelector

        root = self._root
        if self.path and not (self.path / under).is_dir():
            return []
        with self._explained("list", under):
            found = self._fs.get_file_info(FileSelector(f"{root}/{under}", True, recursive))
        return sorted(i.path[len(root) + 1 :] for i in found if i.is_file or not recursive)

    def has(self, name: str) -> bool:
        return self.read(name) is not None

    def read(self, name: str) -> bytes | None:
        """Return a file's bytes, or None if it isn't there."""
        with (
            self._explained("read", name),
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            self._fs.open_input_stream(f"{self._root}/{name}", compression=None) as file,
        ):
            return file.read()
        return None

    def write(self, name: str, data: bytes | IO[bytes]) -> dict[str, Any]:
        """Store bytes or a whole open file, and return what a manifest says of it."""
        source: Any = io.BytesIO(data) if isinstance(data, bytes) else data
        source.seek(0)
        digest = hashlib.file_digest(source, "sha256").hexdigest()
        entry = {"bytes": source.seek(0, io.SEEK_END), "sha256": digest}
        source.seek(0)
        with self._explained("write", name):
            if self.path:
                write_atomically(self.path / name, source)
            else:
                self._upload(f"{self._root}/{name}", source)
        return entry

    def require_writable(self) -> None:
        try:
            self.write(".writable", b"")
            self.delete(".writable")
        except StorageError as error:
            raise InputError(str(error)) from None

    def delete(self, name: str) -> None:
        with self._explained("delete", name), contextlib.suppress(FileNotFoundError):
            self._fs.delete_file(f"{self._root}/{name}")

    def _upload(self, path: str, source: IO[bytes]) -> None:
        for attempt in range(1, _WRITE_ATTEMPTS + 1):
            try:
                with self._fs.open_output_stream(path, compression=None) as file:
                    source.seek(0)
                    shutil.copyfileobj(source, file)
                return
            except OSError:
                # A stream that fails may still have made its object, which readers would trip on.
                with contextlib.suppress(OSError):
                    self._fs.delete_file(path)
                if attempt == _WRITE_ATTEMPTS:
                    raise
                time.sleep(0.5 * attempt)

    @contextlib.contextmanager
    def _explained(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                remedy = "The disk is full or the file too large: free some space"
            elif self.path:
                remedy = "Check the path and its permissions"
            else:
                remedy = "Check the address, the bucket and the credentials"
            cause = without_secrets(error.strerror or str(error)).rstrip(".")
            raise StorageError(
                f"Cannot {verb} {name or 'the folder'} in {self}: {cause}. {remedy}, then try "
                "again. What was stored is intact."
            ) from None

"""A folder on a local disk or an object store."""

import contextlib
import errno
import hashlib
import io
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from rlsys.core.errors import InputError, RunError
from rlsys.core.files import MIB, temporary_name, what_is, write_atomically
from rlsys.store.outage import has_answered, outlast

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

#: A larger file is recognised by its name and size, so that no checkpoint is read to be pruned.
_HASHED_BYTES = 4 * MIB

#: What a manifest says of a file: its `bytes` and its `sha256`.
Entry = dict[str, Any]
T = TypeVar("T")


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


def entry_of(data: bytes | IO[bytes]) -> Entry:
    if isinstance(data, bytes):
        return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    data.seek(0)
    digest = hashlib.file_digest(data, "sha256").hexdigest()  # type: ignore[call-overload]
    return {"bytes": data.seek(0, io.SEEK_END), "sha256": digest}


class Folder:
    """Names are relative, with forward slashes. A write is seen whole or is not in a manifest."""

    def __init__(self, location: str | Path) -> None:
        from pyarrow import ArrowException, fs

        location = str(location)
        self.name = without_secrets(location)
        self.path: Path | None = None
        # The URI without its path, which folders of one bucket share.
        self._store = re.sub(r"(://[^/?]*)[^?]*", r"\1", location, count=1)
        self._fs: FileSystem
        if is_uri(location):
            opening = partial(fs.FileSystem.from_uri, location)
            try:
                # This may ask the store for its region.
                known = has_answered(self._store)
                self._fs, self._root = self._call("open", "", opening) if known else opening()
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

    def below(self, name: str) -> "Folder":
        """Return a subfolder that shares this one's connection."""
        inner = object.__new__(Folder)
        inner._fs, inner._store, inner._root = self._fs, self._store, below(self._root, name)
        inner.name, inner.location = below(self.name, name), below(self.location, name)
        inner.path = self.path and self.path / name
        return inner

    def names(self, under: str = "", *, recursive: bool = False, follow: bool = False) -> list[str]:
        """List a subfolder's entries, or all the files below it.

        Args:
            follow: Whether to look inside linked folders, which otherwise count as files.
        """
        from pyarrow.fs import FileSelector

        if path := self.path:
            found = self._call("list", under, lambda: list(_walk(path / under, recursive, follow)))
            return sorted(str(each)[len(self._root) :].lstrip("/") for each in found)
        # Any other listing of Google Cloud Storage leaves out subfolders that have no marker.
        root = f"{self._root}/{under}".rstrip("/")
        selector = FileSelector(root, allow_not_found=True, recursive=True)
        infos = self._call("list", under, lambda: self._fs.get_file_info(selector))
        inside = {i.path[len(root) + 1 :] for i in infos if i.is_file or not recursive}
        names = inside if recursive else {name.partition("/")[0] for name in inside}
        return sorted(f"{under}/{name}" if under else name for name in names if name)

    def has(self, name: str) -> bool:
        """Say whether the name is taken, be it by a folder or by a link to nothing."""
        from pyarrow.fs import FileType

        if self.path:
            return os.path.lexists(self.path / name)
        return self._info(name).type != FileType.NotFound

    def what(self) -> str | None:
        """Say what lies at this location, such as "a file". None if nothing does."""
        if self.path:
            return what_is(self.path)
        if self.names():
            return "a folder"
        found = self._call("find", "", lambda: self._fs.get_file_info(self._root))
        return "a file" if found.is_file else None

    def is_linked(self, name: str, *, by_folder: bool = False) -> bool:
        """Say whether the name is a symbolic link or, if asked, lies in a linked subfolder."""
        steps = [Path(name), *(Path(name).parents[:-1] if by_folder else ())]
        return self.path is not None and any((self.path / step).is_symlink() for step in steps)

    def size(self, name: str) -> int | None:
        return self._info(name).size

    def holds(self, name: str, entry: Entry) -> bool:
        """Say whether a file is the one that `entry` describes, at a bounded cost."""
        if entry["bytes"] > _HASHED_BYTES:
            return self.size(name) == entry["bytes"]
        data = self.read(name, entry["bytes"] + 1)
        return data is not None and entry_of(data) == entry

    def read(self, name: str, limit: int | None = None) -> bytes | None:
        """Return a file's bytes, or None if it isn't there."""

        def reading() -> bytes | None:
            if self.path and not (self.path / name).is_file():
                return None
            with (
                contextlib.suppress(FileNotFoundError),
                self._fs.open_input_stream(f"{self._root}/{name}", compression=None) as file,
            ):
                return file.read(limit)
            return None

        return self._call("read", name, reading)

    def write(self, name: str, data: bytes | IO[bytes], *, patient: bool = True) -> None:
        """Store bytes or a whole open file. The caller has made sure that it may.

        Args:
            patient: Whether to wait out an outage. A first write, which tests the way, doesn't.
        """
        source = io.BytesIO(data) if isinstance(data, bytes) else data

        def writing() -> None:
            source.seek(0)
            if self.path:
                write_atomically(self.path / name, source)
            else:
                self._upload(f"{self._root}/{name}", source)

        self._call("write", name, writing, patient=patient)

    def create(self, name: str, data: bytes) -> None:
        """Write a file whose name must be free."""
        if self.has(name):
            raise StorageError(self.in_the_way(name))
        self.write(name, data)

    def in_the_way(self, name: str) -> str:
        return (
            f"{name} in {self} is not a file as rlsys wrote it there, so it is not replaced. Move "
            "it, or choose another --out."
        )

    def require_writable(self) -> None:
        name = temporary_name()
        try:
            self.write(name, b"", patient=False)
            self.delete(name)
        except StorageError as error:
            raise InputError(str(error).replace(name, "a file")) from None

    def move(self, name: str, to: str) -> None:
        paths = f"{self._root}/{name}", f"{self._root}/{to}"
        self._call("move", name, lambda: self._fs.move(*paths))

    def delete(self, name: str) -> None:
        """Remove a file. The caller has proved that rlsys wrote it."""

        def deleting() -> None:
            with contextlib.suppress(FileNotFoundError):
                self._fs.delete_file(f"{self._root}/{name}")

        self._call("delete", name, deleting)

    def _info(self, name: str) -> Any:
        return self._call("find", name, lambda: self._fs.get_file_info(f"{self._root}/{name}"))

    def _upload(self, path: str, source: IO[bytes]) -> None:
        from pyarrow import ArrowException

        file = self._fs.open_output_stream(path, compression=None)
        try:
            with file:
                shutil.copyfileobj(source, file, 8 * MIB)
        except BaseException:
            # A stream that fails may still have made its object, which readers would trip on.
            with contextlib.suppress(OSError, ArrowException):
                self._fs.delete_file(path)
            raise

    def _call(self, verb: str, name: str, action: Callable[[], T], *, patient: bool = True) -> T:
        from pyarrow import ArrowException

        what = f"{verb} {name or 'the folder'} in {self}"
        # What is tried on the way out, after Ctrl-C or a wait in vain, doesn't wait again.
        patient = patient and not isinstance(sys.exception(), KeyboardInterrupt | StorageError)
        try:
            return action() if self.path else outlast(action, self._store, what, patient=patient)
        except (OSError, ArrowException) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                remedy = "The disk is full or the file too large: free some space"
            elif self.path:
                remedy = "Check the path and its permissions"
            else:
                remedy = "Check the address, the bucket and the credentials"
                if "endpoint_override" in self.name and "scheme=" not in self.name:
                    remedy += ", and add &scheme=http if the server doesn't speak HTTPS"
            cause = without_secrets(getattr(error, "strerror", None) or str(error)).rstrip(".")
            raise StorageError(
                f"Cannot {what}: {cause}. {remedy}, then try again. What was stored is intact."
            ) from None


def _walk(
    folder: Path, recursive: bool, follow: bool, above: tuple[Path, ...] = ()
) -> Iterator[Path]:
    if not folder.is_dir() or (above and folder.resolve() in above):
        return
    for path in folder.iterdir():
        if recursive and (follow or not path.is_symlink()) and path.is_dir():
            yield from _walk(path, recursive, follow, (*above, folder.resolve()))
        else:
            yield path

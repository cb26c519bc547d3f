"""One driver's right to write a folder, and the commits that it makes there."""

import contextlib
import secrets
from collections.abc import Iterable

from filelock import FileLock, Timeout

from rlsys.core.errors import InputError, RunError
from rlsys.store.folder import Folder, StorageError
from rlsys.store.manifest import MANIFESTS, Manifest

_DRIVERS = "_drivers"


def holds_results(folder: Folder, kind: str, resume: bool) -> bool:
    """Say whether there is something to continue, and refuse a folder that must not be written."""
    try:
        entries = folder.names()
        found = any(name.endswith(".json") for name in folder.names(MANIFESTS))
    except StorageError as error:
        raise InputError(str(error)) from None
    if found and not resume:
        raise InputError(
            f"{folder} already holds results, which are never overwritten. Add --resume to "
            f"continue the {kind}, or choose another --out."
        )
    if not found and _DRIVERS not in entries and any(not name.startswith(".") for name in entries):
        raise InputError(f"{folder} holds other files. Choose a new or empty folder for --out.")
    return found


class Ledger:
    """A local folder is locked. Elsewhere the newest claim wins, and the others stop when they
    see it. Each driver writes under names of its own, so an old one never spoils a new one's files.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._lock = None
        self._commits = 0
        try:
            if folder.path:
                (folder.path / _DRIVERS).mkdir(parents=True, exist_ok=True)
                self._lock = FileLock(folder.path / _DRIVERS / ".lock", thread_local=False)
                # A driver that was just killed takes a moment to let go.
                self._lock.acquire(timeout=2)
            # Manifests count too, since a copy of a folder may have lost the empty claims.
            taken = [*self._claims(), *folder.names(MANIFESTS)]
            epochs = [name.partition("/")[2][:6] for name in taken]
            epoch = 1 + max((int(number) for number in epochs if number.isdigit()), default=0)
            #: Part of the name of every file that this driver writes.
            self.tag = f"{epoch:06d}{secrets.token_hex(2)}"
            self.claim = f"{_DRIVERS}/{self.tag}"
            folder.write(self.claim, b"")
        except Timeout:
            raise InputError(
                f"Another driver is writing {folder}. Wait for it or stop it, or choose "
                "another --out."
            ) from None
        except StorageError as error:
            self.release()
            raise InputError(str(error)) from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {folder}: {error.strerror}. Choose a writable folder for --out, "
                "on a disk with free space."
            ) from None

    def commit(self, manifest: Manifest, keep: int) -> None:
        """Make the manifest's files count, and keep it with the `keep` − 1 before it."""
        self.require_newest()
        self._commits += 1
        self.folder.write(f"{MANIFESTS}/{self.tag}-{self._commits:08d}.json", manifest.to_bytes())
        # A newer driver that claims after this check reads the manifest just written, so it
        # needs none of the files that are deleted next.
        self.require_newest()
        own = f"{MANIFESTS}/{self.tag}."
        self.discard([name for name in self.folder.names(MANIFESTS) if name < own][:-keep])

    def discard(self, names: Iterable[str]) -> None:
        for name in names:
            self.folder.delete(name)

    def require_newest(self) -> None:
        if max(self._claims(), default="") > self.claim:
            raise RunError(
                f"A newer driver has taken over {self.folder}, so this one stops. Nothing is lost."
            )

    def release(self) -> None:
        if self._lock:
            with contextlib.suppress(OSError):
                self._lock.release()

    def _claims(self) -> list[str]:
        return [name for name in self.folder.names(_DRIVERS) if "/." not in name]

"""One driver's right to write a folder, and the commits that it makes there.

A driver deletes or replaces only what it can prove rlsys wrote: a file that a manifest lists, or
that a driver announced in a plan before writing it, and that still is as it was described.
"""

import contextlib
import secrets
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import PurePosixPath

from filelock import FileLock, Timeout

from rlsys.core.errors import InputError, RunError
from rlsys.core.files import is_temporary
from rlsys.core.signals import interruptible
from rlsys.job.data_files import DataFiles
from rlsys.repro.promise import break_promise
from rlsys.store.folder import Entry, Folder, StorageError, entry_of
from rlsys.store.live import Live
from rlsys.store.manifest import DRIVERS, LOCK, MANIFESTS, STAGES, Manifest, age, manifests, tagged


def holds_results(folder: Folder, kind: str, resume: bool) -> bool:
    """Say whether there is something to continue, and refuse a folder that must not be written."""
    try:
        found = bool(tagged(folder, MANIFESTS))
        if not found:
            _require_unused(folder, kind)
    except StorageError as error:
        raise InputError(str(error)) from None
    if found and not resume:
        raise InputError(
            f"{folder} already holds results, which are never overwritten. Add --resume to "
            f"continue the {kind}, or choose another --out."
        )
    return found


def _require_unused(folder: Folder, kind: str) -> None:
    """Allow hidden files, and what a driver wrote that was killed before its first manifest."""
    if folder.path and (found := folder.what()) not in (None, "a folder"):
        raise InputError(f"{folder} is {found}, and a {kind} needs a folder. Choose another --out.")
    if not (entries := [name for name in folder.names() if not name.startswith(".")]):
        return
    if DRIVERS not in entries:
        raise InputError(f"{folder} holds other files. Choose a new or empty folder for --out.")
    names = [name for name in folder.names(recursive=True) if not name.startswith(f"{STAGES}/")]
    expected = set(tagged(folder, DRIVERS))
    for _, plan in manifests(folder, DRIVERS):
        if plan and plan.content.get("first"):
            expected |= plan.files.keys()
    if others := [name for name in names if name not in expected and "/." not in f"/{name}"]:
        raise InputError(
            f"{folder} holds other files, such as {others[0]}, and no manifest. If it is a {kind} "
            f"that has lost its {MANIFESTS} folder, restore that from a copy. Otherwise choose a "
            "new or empty folder for --out."
        )


class Ledger:
    """A local folder is locked. Elsewhere the newest claim wins, and the others stop when they
    see it. Each driver writes under names of its own, so an old one never spoils a new one's files.
    """

    def __init__(self, folder: Folder, data: DataFiles | None = None) -> None:
        """Args: `data` has the job's files, which are looked at again before each commit."""
        self.folder, self._data = folder, data
        self._lock: FileLock | None = None
        self._commits = 0
        #: What rlsys has put under each name, and the names that this driver wrote itself.
        self._known: dict[str, list[Entry]] = defaultdict(list)
        self._own: set[str] = set()
        self._manifests: list[str] = []
        self._plans: list[str] = []
        self._tidied = False
        try:
            self._take_lock()
            # Manifests count too, since a copy of a folder may have lost the claims.
            taken = [*tagged(folder, DRIVERS), *tagged(folder, MANIFESTS)]
            epoch = 1 + max((age(name)[0] for name in taken), default=0)
            #: Part of the name of every file that this driver writes.
            self.tag = f"{epoch:06d}{secrets.token_hex(2)}"
            self.claim = f"{DRIVERS}/{self.tag}"
            folder.write(self.claim, Manifest("claim", {}, {}).to_bytes(), patient=False)
            self._inherit()
            self.live = Live(folder, self.tag)
        except Timeout:
            raise InputError(
                f"Another driver is writing {folder}. Wait for it or stop it, or choose "
                "another --out."
            ) from None
        except (StorageError, InputError) as error:
            self.release()
            raise InputError(str(error)) from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {folder}: {error.strerror}. Choose a writable folder for --out, "
                "on a disk with free space."
            ) from None

    def commit(
        self, manifest: Manifest, new: Mapping[str, bytes] | None = None, *, keep: int = 3
    ) -> None:
        """Do `store`, and then `tidy`."""
        self.store(manifest, new or {})
        self.tidy(manifest, keep=keep)

    def store(self, manifest: Manifest, new: Mapping[str, bytes]) -> None:
        """Write the new files, add them to the manifest, and write that, which makes them count."""
        content = manifest.content
        reasons = self._data.review(content) if self._data and "data" in content else []
        if reasons and "promise" in content:  # A sweep has none, but each of its trials has.
            break_promise(content["promise"], *reasons)
        with self._stoppable():
            self.require_newest()
            self._commits += 1
            record = f"{self.tag}-{self._commits:08d}.json"
            # A name of its own is that of a commit that failed, and may hold half a file.
            if blocked := [name for name in new.keys() - self._own if not self.may_write(name)]:
                raise StorageError(self.folder.in_the_way(blocked[0]))
            if entries := {name: entry_of(data) for name, data in new.items()}:
                plan = Manifest("plan", entries, {"first": not self._manifests})
                self._add_record(self._plans, f"{DRIVERS}/{record}", plan)
                self._own |= entries.keys()
                for name, data in new.items():
                    self.folder.write(name, data)
                self.require_newest()
            manifest.files.update(entries)
            self._add_record(self._manifests, f"{MANIFESTS}/{record}", manifest)

    def tidy(self, manifest: Manifest, *, keep: int = 3) -> None:
        """Delete what the stored manifest no longer lists, and all but `keep` manifests."""
        with self._stoppable():
            # A newer driver that claims after this check reads the manifest just written, so it
            # needs none of the files that are deleted next.
            self.require_newest()
            if not self._tidied:
                self.clear_temporaries()
                self._tidied = True
            for name in sorted(self._known.keys() - manifest.files.keys()):
                if self._is_ours(name):
                    self._delete(name)
                self.disown(name)
            # These go last, for they are the proof. The last plan outlives a damaged manifest.
            for records, kept in ((self._manifests, keep), (self._plans, 1)):
                while len(records) > kept:
                    self._delete(records.pop(0))

    def may_write(self, name: str) -> bool:
        return not self.folder.has(name) or self._is_ours(name)

    def disown(self, name: str) -> None:
        """Leave a file alone from now on."""
        self._known.pop(name, None)
        self._own.discard(name)

    def clear_temporaries(self) -> None:
        """Delete what processes left on a local disk that were killed in the middle of a write."""
        folders = {"", MANIFESTS, DRIVERS, *(name.rpartition("/")[0] for name in self._known)}
        for under in folders if self.folder.path else ():
            for name in self.folder.names(under):
                if is_temporary(PurePosixPath(name).name):
                    self._delete(name)

    def require_newest(self) -> None:
        with self._stoppable():
            newest = tagged(self.folder, DRIVERS)[-1:]
        if newest and age(newest[0].partition("-")[0]) > age(self.claim):
            raise RunError(
                f"A newer driver has taken over {self.folder}, so this one stops. Nothing is lost."
            )

    def release(self) -> None:
        if self._lock:
            with contextlib.suppress(OSError):
                self._lock.release()

    def _take_lock(self) -> None:
        if not self.folder.path:
            return
        # Taking the lock empties its file.
        if self.folder.is_linked(LOCK) or self.folder.read(LOCK, 1):
            raise InputError(self.folder.in_the_way(LOCK))
        (self.folder.path / DRIVERS).mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.folder.path / LOCK, thread_local=False)
        # A driver that was just killed takes a moment to let go.
        self._lock.acquire(timeout=2)

    def _inherit(self) -> None:
        """Learn what earlier drivers wrote. Their claims can go: they look only for newer ones."""
        for under, records in ((MANIFESTS, self._manifests), (DRIVERS, self._plans)):
            for name, record in manifests(self.folder, under):
                if record is None or age(name)[0] >= age(self.claim)[0]:
                    continue
                if record.kind == "claim":
                    self._delete(name)
                else:
                    records.insert(0, name)
                    self.adopt(record.files)

    def adopt(self, files: Mapping[str, Entry]) -> None:
        """Take note of files that rlsys wrote."""
        for name, entry in files.items():
            if entry not in self._known[name]:
                self._known[name].append(entry)

    def _add_record(self, records: list[str], name: str, record: Manifest) -> None:
        self.folder.write(name, record.to_bytes())
        records.append(name)
        self._own.add(name)
        self.adopt(record.files)

    def _is_ours(self, name: str) -> bool:
        entries = reversed(self._known.get(name, []))
        return not self.folder.is_linked(name) and any(self.folder.holds(name, e) for e in entries)

    def _delete(self, name: str) -> None:
        # Beyond a link, an earlier driver's files may belong to another copy of the folder.
        if not self.folder.is_linked(name, by_folder=name not in self._own):
            self.folder.delete(name)
        self._own.discard(name)

    def _stoppable(self) -> AbstractContextManager[None]:
        """Callers hold signals back while they store, which must not last through an outage."""
        return contextlib.nullcontext() if self.folder.path else interruptible()

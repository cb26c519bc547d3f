"""What is uploaded to a cluster: rlsys itself, the user's modules, and the files a job names."""

import filecmp
import logging
import os
import sys
import tempfile
import tomllib
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import gymnasium

from rlsys.core.errors import InputError
from rlsys.core.files import MIB
from rlsys.core.hash_seed import FIXED_ORDER
from rlsys.job import secrets
from rlsys.job.code import code_hashes
from rlsys.job.modules import PACKAGE, SHIPPED, is_taken, locate, own_places
from rlsys.job.schema import Job

#: Ray's Jobs API takes no larger a working folder.
MAX_BUNDLE_BYTES = 100 * MIB
_MOST_NAMES_SHOWN = 30

logger = logging.getLogger("rlsys")


class Bundle:
    """Files by the names that they will have in the job's working folder."""

    def __init__(self) -> None:
        self.pip: set[str] = set()
        self._files: dict[Path, Path] = {}
        self._bytes = 0
        #: What the job may not need, such as a package's data, goes last and only if it fits.
        self._optional: list[tuple[Path, Path]] = []
        self._left_out: dict[Path, str] = {}
        self._variables: set[str] = set()
        self.add(PACKAGE, Path("rlsys"))
        for path in (*SHIPPED.glob("*.toml"), *SHIPPED.glob("*.py")):
            self.add(path, Path("rlsys", "jobs", path.name))

    def add(self, source: Path, name: Path) -> None:
        """Add a file, or a folder with what is in it."""
        if not self._add_if_it_fits(source, name):
            raise InputError(
                f"With {source}, the upload is over the limit of {MAX_BUNDLE_BYTES // MIB} "
                "MiB. Put large files on storage that the cluster can read."
            )

    def add_job(self, job: Job, references: Iterable[str] = ()) -> None:
        """Add what a job needs, and the modules of other `module:name` references."""
        named = [*job.references, *references]
        spec = gymnasium.registry.get(job.env.id)
        self.add_modules(
            [*named, spec and (spec.entry_point or spec.vector_entry_point)], job.folder
        )
        self.pip.update(job.runtime.pip)
        self._variables.update(secrets.variables(job.env.arguments))
        for name in job.runtime.files:
            if not _inside(name) or not (job.folder / name).exists():
                raise InputError(
                    f"runtime.files names {name!r}, which is not inside {job.folder}. Give a "
                    "path relative to the job file, without '..'."
                )
            self.add(job.folder / name, Path(name))
        for _, name in secrets.leaves(job.env.arguments):
            if isinstance(name, str) and name.strip("./"):
                self._add_option(name, job.folder)

    def add_modules(self, entries: Iterable[object], folder: Path) -> None:
        """Add the modules that references or entry points reach, their neighbours, and imports."""
        reached = {name.partition(".")[0] for name in code_hashes([], folder, entries)}
        named = [path for name in sorted(reached) for path in own_places(locate(name))]
        imported = [
            path
            for name, module in list(sys.modules.items())
            if "." not in name
            for path in own_places(getattr(module, "__spec__", None))
        ]
        for module in (*named, *imported):
            for path in self._walk(module):
                target = path.relative_to(module.parent)
                # Where a package lies in several folders, the first wins, as in an import.
                if path.suffix == ".py" and (path == module or target not in self._files):
                    self.add(path, target)
                else:
                    self._optional.append((path, target))
        # An environment may import these by a name that it works out, or open them.
        for path in sorted({path for module in named for path in module.parent.iterdir()}):
            if path.suffix != ".py" or not path.stem.isidentifier() or not path.is_file():
                if not _is_job_file(path):  # Workers are sent the job itself.
                    self._left_out.setdefault(path, "the job does not name them")
            elif is_taken(path.stem):
                self._left_out[path] = "Python or a library has a module of the same name"
            else:
                self._optional.append((path, Path(path.name)))

    @contextmanager
    def runtime_env(self, extras: Mapping[str, bytes] | None = None) -> Iterator[dict[str, Any]]:
        """Say what is left out, and yield Ray's runtime environment, with `extras` as files."""
        for source, name in self._optional:
            if not _same(self._files.get(name, source), source):
                self._left_out[source] = "another file has the same name"
            elif not self._add_if_it_fits(source, name):
                self._left_out[source] = f"the upload would be over {MAX_BUNDLE_BYTES // MIB} MiB"
        self._report()
        sealed, variables = secrets.seal(self._variables)
        with tempfile.TemporaryDirectory(prefix="rlsys-upload-") as folder:
            # Ray takes an archive as it is. From a folder it drops what ignore files list.
            path = Path(folder, "upload.zip")
            with zipfile.ZipFile(path, "w") as archive:
                contents = {str(name): _read(source) for name, source in self._files.items()}
                for entry, data in sorted({**contents, **sealed, **(extras or {})}.items()):
                    archive.writestr(zipfile.ZipInfo(entry), data, zipfile.ZIP_DEFLATED, 1)
            pip = {"pip": sorted(self.pip)} if self.pip else {}
            yield {"working_dir": str(path), "env_vars": variables | FIXED_ORDER, **pip}

    def _add_option(self, name: str, folder: Path) -> None:
        # Unlike Path.exists, this takes any text, however long.
        found = next(filter(os.path.exists, (Path(name), folder / name)), None)
        if found and not _inside(name):
            self._left_out[found] = "env.options names them outside the job's folder"
        elif found and found.is_dir():  # A word may be a folder's name by chance.
            self._optional.append((found, Path(name)))
        elif found:
            self.add(found, Path(name))

    def _add_if_it_fits(self, source: Path, name: Path) -> bool:
        added, size = {}, self._bytes
        for path in self._walk(source):
            target = name / path.relative_to(source)
            if not _same(self._files.get(target, path), path):
                raise InputError(
                    f"{path} and {self._files[target]} would both be uploaded as {target}. "
                    "Rename one."
                )
            top = target.parts[0].removesuffix(".py")
            # The working folder comes first on the import path of Ray's own processes too.
            if target in (Path(f"{top}.py"), Path(top, "__init__.py")) and is_taken(top):
                raise InputError(
                    f"On the cluster, {path} would hide the module {top!r} of Python or a "
                    "library. Rename yours."
                )
            if target not in self._files:
                added[target] = path
                if (size := size + path.stat().st_size) > MAX_BUNDLE_BYTES:
                    return False
        self._files |= added
        self._bytes = size
        return True

    def _walk(self, path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
        if path.is_file():
            yield path
        elif not path.is_dir() or path.resolve() in above:
            self._left_out[path] = "they are broken or circular links, or no ordinary files"
        else:
            for child in sorted(path.iterdir()):
                if child.name.startswith("."):  # Such as .git, or credentials in .env.
                    self._left_out[child] = "they are hidden"
                elif child.name != "__pycache__":
                    yield from self._walk(child, (*above, path.resolve()))

    def _report(self) -> None:
        sources = {path.absolute() for path in self._files.values()}
        sources |= {folder for path in sources for folder in path.parents}
        by_reason = defaultdict(list)
        for path, reason in self._left_out.items():
            if path.absolute() not in sources and path.name != "__pycache__":
                by_reason[reason].append(str(path).removeprefix(f"{Path.cwd()}{os.sep}"))
        for reason, names in by_reason.items():
            names.sort(key=lambda name: name.startswith("."))
            more = len(names) - _MOST_NAMES_SHOWN
            shown = ", ".join(names[:_MOST_NAMES_SHOWN]) + (f" and {more:,} more" * (more > 0))
            logger.warning(f"Not uploaded, since {reason}: {shown}.")
        if by_reason:
            logger.warning("If the job needs one, name it in runtime.files, or use shared storage.")


def _inside(name: str) -> bool:
    path = Path(name)
    plain = 0 < len(name) < 256 and name.isprintable()
    return plain and not path.is_absolute() and ".." not in path.parts


def _is_job_file(path: Path) -> bool:
    """Say whether a file has only a job's keys. It may leave the rest to `--set`."""
    with suppress(OSError, ValueError, RecursionError):
        if path.suffix == ".toml" and path.is_file() and path.stat().st_size < MIB:
            return tomllib.loads(path.read_text("utf-8-sig")).keys() <= Job.model_fields.keys()
    return False


def _same(first: Path, second: Path) -> bool:
    return first == second or filecmp.cmp(first, second, shallow=False)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot upload {path}: {error.strerror}. Make it readable.") from None

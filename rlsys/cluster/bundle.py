"""What is uploaded to a cluster: rlsys itself, the user's modules, and the files a job names."""

import importlib.util
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError
from rlsys.core.files import MIB
from rlsys.job.load import dotted, shipped_jobs
from rlsys.job.modules import search_beside
from rlsys.job.schema import Job

#: Ray's Jobs API takes no larger a working folder.
MAX_BUNDLE_BYTES = 100 * MIB
# A package's small files, such as a simulator's XML, are taken to be part of its code.
_PACKAGE_DATA_BYTES = MIB
_PACKAGE = Path(__file__).parents[1]


class Bundle:
    """Files by the names that they will have in the job's working folder."""

    def __init__(self) -> None:
        self.files: dict[Path, Path] = {}
        self._bytes = 0
        for path in _files_in(_PACKAGE):
            self.add(path, path.relative_to(_PACKAGE.parent))
        for path in shipped_jobs().values():
            self.add(path, Path("rlsys", "jobs", path.name))

    def add(self, source: Path, name: Path) -> None:
        """Add a file, or a folder with all that is in it."""
        for path in _files_in(source):
            target = name / path.relative_to(source)
            if target not in self.files:
                self._bytes += path.stat().st_size
                self.files[target] = path
            if self._bytes > MAX_BUNDLE_BYTES:
                raise InputError(
                    f"With {source}, the upload is over the limit of {MAX_BUNDLE_BYTES // MIB} "
                    "MiB. Put large files on storage that the cluster can read."
                )

    def add_job(self, job: Job, references: Iterable[str] = ()) -> None:
        """Add what a job needs, and the modules of other `module:name` references."""
        self.add_modules([job.env.id, job.policy.body, *references], job.folder)
        for name in job.runtime.files:
            if not _inside(name) or not (job.folder / name).exists():
                raise InputError(
                    f"runtime.files names {name!r}, which is not inside {job.folder}. Give a "
                    "path relative to the job file, without '..'."
                )
            self.add(job.folder / name, Path(name))
        for _, value in dotted(job.env.options):
            for name in value if isinstance(value, list) else [value]:
                if isinstance(name, str) and _inside(name):
                    places = (Path(name), job.folder / name)
                    if found := next((path for path in places if path.is_file()), None):
                        self.add(found, Path(name))

    def add_modules(self, references: Iterable[str], folder: Path) -> None:
        search_beside(folder)
        for module in _own_modules([name.partition(":")[0] for name in references if ":" in name]):
            for path in _files_in(module):
                if path.suffix == ".py" or path.stat().st_size <= _PACKAGE_DATA_BYTES:
                    self.add(path, path.relative_to(module.parent))

    def write(self, folder: Path) -> None:
        for name, source in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name)


def _inside(name: str) -> bool:
    path = Path(name)
    plain = 0 < len(name) < 256 and name.isprintable()
    return plain and not path.is_absolute() and ".." not in path.parts


def _files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith((".", "__pycache__")) and child.exists():
            yield from _files_in(child)


def _own_modules(named: Sequence[str]) -> set[Path]:
    """Find the named modules, their neighbours, and all imported ones that are not installed."""
    installed = [
        *site.getsitepackages(),
        site.getusersitepackages(),
        sysconfig.get_path("stdlib"),
        str(_PACKAGE),
    ]
    tops = {name.partition(".")[0] for name in named}
    specs = [importlib.util.find_spec(name) for name in tops if name and name != "__main__"]
    specs += [
        getattr(module, "__spec__", None)
        for name, module in list(sys.modules.items())
        if "." not in name and name not in ("rlsys", "__main__")
    ]
    found = set()
    for spec in filter(None, specs):
        places: Any = spec.submodule_search_locations or (
            [str(spec.origin)] if spec.has_location else []
        )
        for path in (Path(str(place)).absolute() for place in places):
            if path.exists() and not any(map(path.is_relative_to, installed)):
                found.add(path)
                if spec.name in tops:  # It may import these only once it is stepped.
                    found.update(path.parent.glob("*.py"))
    return found

"""The user's own modules: importing them, and telling them from Python's, ours and libraries'."""

import filecmp
import importlib
import importlib.metadata
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from rlsys.core.errors import InputError, suggest
from rlsys.job.definitions import PREFIX, definition

PACKAGE = Path(__file__).resolve().parents[1]
#: A wheel holds the shipped jobs inside the package, and a checkout beside it.
SHIPPED = PACKAGE / "jobs" if (PACKAGE / "jobs").is_dir() else PACKAGE.parent / "jobs"
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


def search_beside(folder: Path, for_new_module: bool = True) -> None:
    # Appended, so that a stray file of the user's never hides an installed library.
    for place in (folder, Path.cwd()):
        if str(place) not in sys.path:
            sys.path.append(str(place))
    if for_new_module:  # The next import then lists every folder of the path again.
        importlib.invalidate_caches()


def import_module(name: str, folder: Path) -> ModuleType:
    search_beside(folder, name not in sys.modules)
    for path in _lying_beside(folder, name.partition(".")[0]):
        if reason := clash(path):
            raise InputError(f"Cannot import {name!r}: {reason}. Rename yours.")
    try:
        return importlib.import_module(name)
    except Exception as error:
        clashes = [clash(path) for path in _lying_beside(folder, "*") if path.stem in str(error)]
        raise InputError(
            f"Cannot import the module {name!r}: {type(error).__name__}: {error}. "
            + next(
                (f"{reason}. Rename yours." for reason in clashes if reason),
                f"It must be installed or lie in {folder} or the current folder, and import "
                "without errors.",
            )
        ) from error


def import_callable(reference: str, folder: Path) -> Any:
    """Return what `module:name` names."""
    module_name, _, name = reference.partition(":")
    if reference.startswith(PREFIX):
        if not callable(defined := definition(reference)):
            raise InputError(
                f"{name} is a class or function of a script or a notebook, and this program has "
                "not defined it. Define it here as it was there, or train with it in a module."
            )
        return defined
    module = import_module(module_name, folder)
    if not callable(getattr(module, name, None)):
        known = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(
            f"The module {module_name} has no function {name!r}. {suggest(name, known)}"
        )
    return getattr(module, name)


def locate(name: str) -> ModuleSpec | None:
    """Find a module as `import` would, without running anything or asking what is imported."""
    parent, _, last = name.rpartition(".")
    if not last or not last.isprintable():
        return None
    if not parent:
        return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)
    package = locate(parent)
    if not package or not package.submodule_search_locations:
        return None
    return PathFinder.find_spec(last, list(package.submodule_search_locations))


def own_places(spec: ModuleSpec | None) -> list[Path]:
    """Return the file or folders of a top-level module, if it is the user's own."""
    if spec is None or spec.name in ("rlsys", "__main__") or "." in spec.name:
        return []
    return [path for path in _places(spec) if path.exists() and not _is_installed(path)]


def is_own(name: str) -> bool:
    return bool(own_places(locate(name.partition(".")[0])))


def is_taken(name: str) -> bool:
    """Say whether Python or an installed library has a top-level module of this name."""
    spec = None if name == "rlsys" else locate(name)
    return name in sys.stdlib_module_names or bool(spec and not own_places(spec))


def clash(path: Path) -> str | None:
    """Say why importing this file or package by its name would give something else, if so."""
    name = path.name.removesuffix(".py")
    if name in sys.stdlib_module_names:
        return f"{path} has the name of Python's own module {name!r}"
    if path.is_file() and is_taken(name):
        for found in _places(locate(name)):
            if not filecmp.cmp(found, path, shallow=False):  # It may be the user's, installed.
                return f"{path} has the name of the installed module {name!r}, in {found}"
    return None


def _lying_beside(folder: Path, pattern: str) -> Iterator[Path]:
    if pattern.isidentifier() or pattern == "*":
        for place in (folder, Path.cwd()):
            yield from place.glob(f"{pattern}.py")
            yield from (path.parent for path in place.glob(f"{pattern}/__init__.py"))


def _places(spec: ModuleSpec | None) -> list[Path]:
    if spec is None:
        return []
    places = spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])
    return [Path(place).absolute() for place in places]


def _is_installed(path: Path) -> bool:
    path = path.resolve()
    if path.is_relative_to(SHIPPED):  # Examples of a user's code, which a checkout may add to.
        return False
    if any(map(path.is_relative_to, (_STANDARD_LIBRARY, PACKAGE))):
        return True
    if any(p in ("site-packages", "dist-packages") or p.endswith(".egg") for p in path.parts):
        return True
    # An installer lists the files that it put in any folder. An editable package's aren't listed.
    return any(
        line.startswith((f"{path.name}/", f"{path.name},"))
        for library in importlib.metadata.distributions(path=[str(path.parent)])
        for line in (library.read_text("RECORD") or "").splitlines()
    )

"""The user's own modules, which lie beside the job file or in the current folder."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from rlsys.core.errors import InputError, suggest


def search_beside(folder: Path) -> None:
    # Appended, so that a stray file of the user's never hides an installed library.
    for place in (folder, Path.cwd()):
        if str(place) not in sys.path:
            sys.path.append(str(place))
    importlib.invalidate_caches()


def import_module(name: str, folder: Path) -> ModuleType:
    search_beside(folder)
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise InputError(
            f"Cannot import the module {name!r}: {type(error).__name__}: {error}. It must be "
            f"installed or lie in {folder} or the current folder, and import without errors."
        ) from error


def import_callable(reference: str, folder: Path) -> Any:
    """Return what `module:name` names."""
    module_name, _, name = reference.partition(":")
    module = import_module(module_name, folder)
    if not callable(getattr(module, name, None)):
        known = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(
            f"The module {module_name} has no function {name!r}. {suggest(name, known)}"
        )
    return getattr(module, name)

"""Names for the classes and functions of a script or a notebook, which no worker can import.

A job holds such an object as `__main__:name`, and workers are sent the object itself.
"""

import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

import cloudpickle

from rlsys.core.errors import InputError

T = TypeVar("T")

PREFIX = "__main__:"
#: Those that have no name at the top of this process's main module.
_held: dict[str, Any] = {}


def reference_to(defined: Any) -> str:
    """Return `module:name` for a class, a function or any other callable."""
    module, name = getattr(defined, "__module__", ""), getattr(defined, "__name__", "")
    if getattr(sys.modules.get(module), name, None) is defined:
        return f"{module}:{name}"
    # What a function holds may have changed since it was named.
    known = (reference for reference, held in _held.items() if held is defined)
    reference = next(known, PREFIX + distinct_name(defined))
    _held[reference] = defined
    return reference


def definition(reference: str) -> Any:
    """Return what a reference with the `PREFIX` names, or None."""
    return _held.get(reference, getattr(sys.modules["__main__"], reference[len(PREFIX) :], None))


def carrying(function: Callable[..., T], references: Iterable[str]) -> Callable[..., T]:
    """Return a function for another process, which first defines there what the references name."""
    named = {each: definition(each) for each in references if each.startswith(PREFIX)}
    sent = {reference: _pickled(reference, each) for reference, each in named.items() if each}
    return functools.partial(_with_definitions, sent, function) if sent else function


def distinct_name(defined: Any) -> str:
    """Tell two functions of one name apart, in the same way whenever the program runs."""
    name = re.sub("[^A-Za-z0-9_]", "", getattr(defined, "__name__", "partial"))
    traits = re.sub(r" at 0x\w+", "", repr(_traits(defined)))
    return f"{name}_{hashlib.sha256(traits.encode()).hexdigest()[:8]}"


def _pickled(reference: str, defined: Any) -> bytes:
    try:
        return cloudpickle.dumps(defined)
    except Exception as error:  # The other process may never need it, as no worker a curriculum.
        return cloudpickle.dumps(functools.partial(_refuse, reference, str(error)))


def _refuse(reference: str, cause: str, *_: object, **__: object) -> NoReturn:
    raise InputError(
        f"Cannot send {reference} to workers: {cause}. Have it use no open file or lock of the "
        "program's, or move it to a module, or give workers=0."
    )


def _with_definitions(sent: dict[str, bytes], function: Callable[..., T], *arguments: Any) -> T:
    _held.update({reference: cloudpickle.loads(data) for reference, data in sent.items()})
    return function(*arguments)


def _traits(value: Any, depth: int = 0) -> Any:
    parts: list[Any]
    if isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords, *value.keywords.values()]
    elif inspect.isfunction(value):
        held = (cell.cell_contents for cell in value.__closure__ or ())
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, *held]
    elif inspect.iscode(value):
        parts = [value.co_code, value.co_names, *value.co_consts]
    else:
        return sorted(map(repr, value)) if isinstance(value, set | frozenset) else value
    return [_traits(part, depth + 1) for part in parts] if depth < 8 else None

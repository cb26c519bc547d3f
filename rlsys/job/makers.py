"""An id for a Python function that makes an environment."""

import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

#: Of the specs whose entry points are simply called.
NAMESPACE = "function"


def with_ids(key: str, value: Any) -> Any:
    """Return the value for a job's key, with ids for the functions and classes in place of ids."""
    if key in ("env.id", "env.wrappers", "env.wrappers.id") and callable(value):
        return _id_of(value)
    if key == "env.wrappers" and isinstance(value, list | tuple):
        return [with_ids(key, each) for each in value]
    if key in ("env", "env.wrappers") and isinstance(value, dict):
        return {name: with_ids(f"{key}.{name}", each) for name, each in value.items()}
    return value


def _id_of(make: Callable[..., Any]) -> str:
    """Return `module:name` if that can be imported. Otherwise register it in this process."""
    module, name = getattr(make, "__module__", ""), getattr(make, "__name__", "partial")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is make:
        return f"{module}:{name}"
    mark = hashlib.sha256(re.sub(r" at 0x\w+", "", repr(_traits(make))).encode()).hexdigest()
    spec = EnvSpec(f"{NAMESPACE}/{re.sub('[^A-Za-z0-9_]', '', name)}_{mark[:8]}", make)
    gymnasium.registry[spec.id] = spec
    return spec.id


def _traits(value: Any, depth: int = 0) -> Any:
    """What tells two functions of one name apart, and is the same when the program runs again."""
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

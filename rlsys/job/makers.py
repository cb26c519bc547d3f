"""Text for the Python classes and functions that a caller gives as the values of a job's keys."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rlsys.job.definitions import distinct_name, reference_to

#: Of the specs whose entry points are simply called.
NAMESPACE = "function"
#: The keys, beside `env.id`, that name code as `module:name`, and the tables that hold them.
_CODE = "env.wrappers env.wrappers.id env.curriculum policy.body policy.distribution algorithm.name"
_TABLES = "env", "env.wrappers", "policy", "algorithm"


def with_ids(key: str, value: Any) -> Any:
    """Return the value for a job's key, with text for the functions and classes in it."""
    if callable(value) and key == "env.id":
        return _id_of(value)
    if callable(value) and key in _CODE.split():
        return reference_to(value)
    if key == "env.wrappers" and isinstance(value, list | tuple):
        return [with_ids(key, each) for each in value]
    if key in _TABLES and isinstance(value, Mapping):
        return {name: with_ids(f"{key}.{name}", each) for name, each in value.items()}
    return value


def _id_of(make: Callable[..., Any]) -> str:
    """Return `module:name` if that can be imported. Otherwise register it in this process."""
    module, name = getattr(make, "__module__", ""), getattr(make, "__name__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is make:
        return f"{module}:{name}"
    spec = EnvSpec(f"{NAMESPACE}/{distinct_name(make)}", make)
    gymnasium.registry[spec.id] = spec
    return spec.id

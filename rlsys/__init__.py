"""Distributed rollouts on Ray with the same bits on any number of workers.

Importing this package registers its Gymnasium environments.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlsys.envs.registry import register_environments
from rlsys.errors import InputError, RunError

if TYPE_CHECKING:
    from rlsys.api import evaluate, load_policy
    from rlsys.policies.policy import Policy
    from rlsys.runtime.collecting import collect
    from rlsys.runtime.training import TrainResult, train

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Policy",
    "RunError",
    "TrainResult",
    "collect",
    "evaluate",
    "load_policy",
    "train",
]

# Imported on first use, so that `rlsys --help` stays quick.
_HOMES = {
    "collect": "rlsys.runtime.collecting",
    "evaluate": "rlsys.api",
    "load_policy": "rlsys.api",
    "Policy": "rlsys.policies.policy",
    "train": "rlsys.runtime.training",
    "TrainResult": "rlsys.runtime.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlsys' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


register_environments()

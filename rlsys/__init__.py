"""Distributed rollouts on Ray with the same bits on any number of workers.

Importing this package registers its Gymnasium environments.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlsys.core.errors import InputError, RunError
from rlsys.envs.registry import register_environments

if TYPE_CHECKING:
    from rlsys.commands.collect import collect
    from rlsys.commands.evaluate import evaluate, load_policy
    from rlsys.commands.train import TrainResult, train
    from rlsys.policies.policy import Policy

__version__ = "0.2.0"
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
    "collect": "rlsys.commands.collect",
    "evaluate": "rlsys.commands.evaluate",
    "load_policy": "rlsys.commands.evaluate",
    "Policy": "rlsys.policies.policy",
    "train": "rlsys.commands.train",
    "TrainResult": "rlsys.commands.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlsys' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


register_environments()

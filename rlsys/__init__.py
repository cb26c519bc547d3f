"""Distributed rollouts on Ray with the same bits on any number of workers.

Importing this package registers its Gymnasium environments.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlsys.core import import_path  # noqa: F401 (first, to keep stray files from hiding modules)
from rlsys.core.errors import InputError, RunError
from rlsys.envs.registry import register_environments

if TYPE_CHECKING:
    from rlsys.algorithms.autograd import TorchPolicy
    from rlsys.algorithms.interface import Algorithm, AlgorithmConfig, Executor
    from rlsys.commands.collect import collect
    from rlsys.commands.evaluate import evaluate
    from rlsys.commands.load import load_policy
    from rlsys.commands.rollouts import rollouts
    from rlsys.commands.train import TrainResult, train
    from rlsys.core.data import Parameters
    from rlsys.envs.batch import Restorable
    from rlsys.policies.policy import Policy
    from rlsys.rollout.matches import Episode
    from rlsys.rollout.play import Rollout
    from rlsys.rollout.shaper import Shaper

__version__ = "0.2.0"
__all__ = [
    "Algorithm",
    "AlgorithmConfig",
    "Episode",
    "Executor",
    "InputError",
    "Parameters",
    "Policy",
    "Restorable",
    "Rollout",
    "RunError",
    "Shaper",
    "TorchPolicy",
    "TrainResult",
    "collect",
    "evaluate",
    "load_policy",
    "rollouts",
    "train",
]

# Imported on first use, so that `rlsys --help` stays quick.
_HOMES = {
    "collect": "rlsys.commands.collect",
    "evaluate": "rlsys.commands.evaluate",
    "load_policy": "rlsys.commands.load",
    "rollouts": "rlsys.commands.rollouts",
    "Algorithm": "rlsys.algorithms.interface",
    "AlgorithmConfig": "rlsys.algorithms.interface",
    "Executor": "rlsys.algorithms.interface",
    "Episode": "rlsys.rollout.matches",
    "Parameters": "rlsys.core.data",
    "Restorable": "rlsys.envs.batch",
    "Rollout": "rlsys.rollout.play",
    "Shaper": "rlsys.rollout.shaper",
    "TorchPolicy": "rlsys.algorithms.autograd",
    "Policy": "rlsys.policies.policy",
    "train": "rlsys.commands.train",
    "TrainResult": "rlsys.commands.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlsys' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


register_environments()

"""Distributed rollouts on Ray with the same bits on any number of workers.

Importing this package registers its Gymnasium environments.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# First, to keep stray files from hiding modules, and to see whether NumPy is loaded yet.
from rlsys.core import import_path, portable  # noqa: F401
from rlsys.core.errors import InputError as InputError
from rlsys.core.errors import RunError as RunError
from rlsys.envs.registry import register_environments

__version__ = "0.4.0"

# Imported on first use, so that `rlsys --help` stays quick. No name may be a subpackage's, since
# importing that would replace it.
_HOMES = {
    "TorchPolicy": "algorithms.autograd",
    "OffPolicy": "algorithms.off_policy",
    "OffPolicyConfig": "algorithms.off_policy",
    "Critics": "algorithms.modules",
    "Optimizer": "algorithms.modules",
    "PolicyModule": "algorithms.modules",
    "ReplayBuffer": "algorithms.replay.buffer",
    "Algorithm": "algorithms.interface",
    "AlgorithmConfig": "algorithms.interface",
    "Executor": "algorithms.interface",
    "benchmark": "bench.command",
    "benchmark_reward": "bench.language",
    "submit": "cli.submit",
    "check": "commands.check",
    "start_cluster": "commands.cluster",
    "collect": "commands.collect",
    "compare": "commands.compare",
    "demo": "commands.demo",
    "diagnose": "commands.diagnose",
    "evaluate": "commands.evaluate",
    "explore": "commands.explore",
    "export": "commands.export",
    "read_metrics": "commands.metrics",
    "rate": "commands.rate",
    "stats": "commands.stats",
    "status": "commands.status",
    "sweep": "commands.sweep",
    "jobs": "commands.jobs",
    "load_policy": "commands.load",
    "list_planners": "commands.plan",
    "plan": "commands.plan",
    "start_planner": "commands.plan",
    "stop_planner": "commands.plan",
    "make_report": "commands.report",
    "fit_reward": "commands.reward",
    "score_reward": "commands.reward",
    "rollouts": "commands.rollouts",
    "TrainResult": "commands.training_run",
    "train": "commands.train",
    "verify": "commands.verify",
    "Parameters": "core.data",
    "StopTraining": "core.errors",
    "Restorable": "envs.batch",
    "Cell": "envs.cells",
    "Policy": "policies.policy",
    "Distribution": "policies.torch_distributions",
    "Episode": "sampling.evaluator",
    "Rollout": "sampling.rollout",
    "Reply": "execution.pool",
    "Shaper": "sampling.guide",
    "Guide": "sampling.guide",
    "Batch": "sampling.batch",
    "Sampler": "sampling.sampler",
    "Chunk": "core.chunk",
    "replay": "runtime.replaying",
    "tune": "tuning.command",
    "read_episodes": "store.reading",
    "unpack": "store.reading",
}

if TYPE_CHECKING:
    from rlsys.algorithms.autograd import TorchPolicy as TorchPolicy
    from rlsys.algorithms.interface import Algorithm as Algorithm
    from rlsys.algorithms.interface import AlgorithmConfig as AlgorithmConfig
    from rlsys.algorithms.interface import Executor as Executor
    from rlsys.algorithms.modules import Critics as Critics
    from rlsys.algorithms.modules import Optimizer as Optimizer
    from rlsys.algorithms.modules import PolicyModule as PolicyModule
    from rlsys.algorithms.off_policy import OffPolicy as OffPolicy
    from rlsys.algorithms.off_policy import OffPolicyConfig as OffPolicyConfig
    from rlsys.algorithms.replay.buffer import ReplayBuffer as ReplayBuffer
    from rlsys.bench.command import benchmark as benchmark
    from rlsys.bench.language import benchmark_reward as benchmark_reward
    from rlsys.cli.submit import submit as submit
    from rlsys.commands.check import check as check
    from rlsys.commands.cluster import start_cluster as start_cluster
    from rlsys.commands.collect import collect as collect
    from rlsys.commands.compare import compare as compare
    from rlsys.commands.demo import demo as demo
    from rlsys.commands.diagnose import diagnose as diagnose
    from rlsys.commands.evaluate import evaluate as evaluate
    from rlsys.commands.explore import explore as explore
    from rlsys.commands.export import export as export
    from rlsys.commands.jobs import jobs as jobs
    from rlsys.commands.load import load_policy as load_policy
    from rlsys.commands.metrics import read_metrics as read_metrics
    from rlsys.commands.plan import list_planners as list_planners
    from rlsys.commands.plan import plan as plan
    from rlsys.commands.plan import start_planner as start_planner
    from rlsys.commands.plan import stop_planner as stop_planner
    from rlsys.commands.rate import rate as rate
    from rlsys.commands.report import make_report as make_report
    from rlsys.commands.reward import fit_reward as fit_reward
    from rlsys.commands.reward import score_reward as score_reward
    from rlsys.commands.rollouts import rollouts as rollouts
    from rlsys.commands.stats import stats as stats
    from rlsys.commands.status import status as status
    from rlsys.commands.sweep import sweep as sweep
    from rlsys.commands.train import train as train
    from rlsys.commands.training_run import TrainResult as TrainResult
    from rlsys.commands.verify import verify as verify
    from rlsys.core.chunk import Chunk as Chunk
    from rlsys.core.data import Parameters as Parameters
    from rlsys.core.errors import StopTraining as StopTraining
    from rlsys.envs.batch import Restorable as Restorable
    from rlsys.envs.cells import Cell as Cell
    from rlsys.execution.pool import Reply as Reply
    from rlsys.policies.policy import Policy as Policy
    from rlsys.policies.torch_distributions import Distribution as Distribution
    from rlsys.runtime.replaying import replay as replay
    from rlsys.sampling.batch import Batch as Batch
    from rlsys.sampling.evaluator import Episode as Episode
    from rlsys.sampling.guide import Guide as Guide
    from rlsys.sampling.guide import Shaper as Shaper
    from rlsys.sampling.rollout import Rollout as Rollout
    from rlsys.sampling.sampler import Sampler as Sampler
    from rlsys.store.reading import read_episodes as read_episodes
    from rlsys.store.reading import unpack as unpack
    from rlsys.tuning.command import tune as tune
else:
    __all__ = ["InputError", "RunError", *_HOMES]

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'rlsys' has no attribute {name!r}")
        found = getattr(import_module(f"rlsys.{_HOMES[name]}"), name)
        if not isinstance(found, type):
            found = import_module("rlsys.repro.portably").portably(found)
        globals()[name] = found
        return found

    def __dir__() -> list[str]:
        return [*{*globals(), *_HOMES}]


register_environments()

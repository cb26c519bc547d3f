"""The settings of a pool of workers, and the checks of what a user asks for."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlsys.core.errors import InputError, require_within
from rlsys.core.files import MIB
from rlsys.job.schema import RuntimeConfig

MAX_WORKERS = 10_000
MAX_LOCAL_WORKERS = 512
LEAST_AMOUNT = 0.0001
#: By default a worker gets rows that take this long to step, which is several calls of a policy.
_WORTH_A_WORKER_S = 0.001


class UpTo(int):
    """A count of workers, of which those beyond `least` start only if the cluster has room."""

    least: int


@dataclass(frozen=True)
class PoolConfig:
    #: Builds one worker, wherever it is called.
    factory: Callable[[], Any]
    #: 0 means one worker in this process.
    workers: int
    runtime: RuntimeConfig
    on_cluster: bool = False
    #: The command that repeats a failure with `--workers 0`.
    reproduce: str | None = None
    #: Told each new worker's name, platform and probe result. Without it, none is probed.
    on_worker: Callable[[str, dict[str, str], str | None], None] | None = None
    #: Whether the learner starts beside the workers, and not only when it is first called.
    learner: bool = False
    learner_gpus: float = 0

    def failure(self, what: str, cause: str) -> str:
        advice = f"\nTo reproduce it in one process: {self.reproduce}" if self.reproduce else ""
        return f"{what}:\n{cause.rstrip()}{advice}"


def require_reservable(config: RuntimeConfig) -> None:
    """Refuse what Ray would not let a worker reserve on a cluster."""
    amounts = {f"resources.{name}": amount for name, amount in config.resources.items()}
    for key, amount in {"cpus_per_worker": config.cpus_per_worker, **amounts}.items():
        if key in ("resources.object_store_memory", "resources.bundle"):
            fault = "Ray keeps that name to itself. Remove it, or reserve `memory`"
        elif key == "resources.memory" and amount < MIB:
            fault = "it counts bytes. Write 2e9 for 2 GB"
        elif amount < LEAST_AMOUNT:
            fault = f"Ray reserves no less than {LEAST_AMOUNT:g}. Raise it"
        elif key == "resources.GPU" and amount > 1 and amount % 1:
            fault = "Ray gives a share of one GPU, or whole ones. Round it"
        else:
            continue
        raise InputError(f"runtime.{key} cannot be {amount:g}: {fault}.")


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_workers(
    workers: int | None, address: str | None, shards: int, *, rows: int = 0, step_s: float = 0.0
) -> int:
    """Check the user's count, or choose one: a worker a shard, and on this machine a core each.

    Args:
        rows: The episodes or lanes of all the shards, if workers may divide shards.
        step_s: The simulator's time for one step of one row. A slow one gets more workers.
    """
    if workers is None:
        most = MAX_WORKERS if address else local_cores()
        useful = min(rows, int(rows * step_s / _WORTH_A_WORKER_S), most)
        if useful <= shards or not address:
            return min(max(shards, useful), most)
        count = UpTo(useful)
        count.least = shards
        return count
    require_within("--workers", workers, 0, MAX_WORKERS if address else MAX_LOCAL_WORKERS)
    if workers == 0 and address:
        raise InputError("--workers 0 runs in this process, not on --address. Drop one of the two.")
    return workers

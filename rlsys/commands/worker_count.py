"""How many workers a command starts, where the user names no number."""

from collections.abc import Sequence
from math import isfinite
from typing import Any

from rlsys.core.division import most_workers
from rlsys.envs.factory import EnvFactory
from rlsys.execution.config import count_workers, local_cores
from rlsys.repro.env_check import check_env


def workers_for(
    workers: int | None, address: str | None, shards: Sequence[Any], env_factory: EnvFactory
) -> int:
    """Check the user's count, or choose one. A slow simulator gets more workers than shards."""
    rows = most_workers(shards, not env_factory.native_vector)
    if workers is not None or rows <= len(shards) or not (address or local_cores() > len(shards)):
        return count_workers(workers, address, len(shards))
    step_s = check_env(env_factory).step_s
    return count_workers(None, address, len(shards), rows=rows, step_s=isfinite(step_s) and step_s)

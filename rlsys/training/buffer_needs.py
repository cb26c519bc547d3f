"""What an off-policy algorithm's replay buffer will take, and refusing one that cannot fit."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from rlsys.algorithms.replay.buffer import ReplayBuffer
from rlsys.algorithms.replay.episodes import Played, batch_of
from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Purpose, Shard
from rlsys.envs.actions import Actions
from rlsys.envs.batch import BatchEnv
from rlsys.sampling.rollout import Rollout, roll_out

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class BufferNeeds(NamedTuple):
    capacity: int
    #: Its memory at the end of the run, and when it is full.
    memory_bytes: int
    full_bytes: int
    #: Whether it is stored compressed. Otherwise it takes as much disk as memory.
    compressed: bool
    hindsight: bool

    def require_memory(self) -> None:
        memory = psutil.virtual_memory()
        total = memory.total
        with suppress(OSError, ValueError):
            total = min(total, int(_CONTAINER_LIMIT.read_text()))
        free = min(memory.available, total)
        if self.memory_bytes > free:
            raise self._too_large(self.memory_bytes, "memory", free)
        if self.full_bytes > memory.total:  # The system would not even promise that much.
            raise self._too_large(self.full_bytes, "memory", free)

    def require_disk(self, folder: Path) -> None:
        folder = folder.absolute()
        free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
        if not self.compressed and self.memory_bytes > free:
            raise self._too_large(self.memory_bytes, f"the disk of {folder}", free)

    def _too_large(self, needed: int, what: str, free: int) -> InputError:
        fitting = int(float(f"{self.capacity * free / self.full_bytes / 2:.1g}"))
        return InputError(
            f"The replay buffer of {self.capacity:,} steps needs {needed / 2**30:,.1f} GiB of "
            f"{what}, where {free / 2**30:,.1f} GiB are free. Make it smaller, as with "
            f"--set algorithm.buffer_size={fitting}."
        )


def buffer_needs(algorithm: Any, env: BatchEnv, first: Parameters, steps: int) -> BufferNeeds:
    """Measure two real steps, which also try the `compute_reward` of an `OffPolicy` algorithm."""
    policy, task = algorithm.policy, algorithm.task
    policy.load(first)
    rollout = roll_out(env, policy, Shard(task.seed, Purpose.PROBE, 0, 1).scenarios(), 2)
    return needs_of(algorithm, rollout, env.action_space, env.agents, steps)


def needs_of(
    algorithm: Any, rollout: Rollout, actions: Any, agents: int, steps: int
) -> BufferNeeds:
    """Args: `rollout` has a few steps of the algorithm's policy, and a lane has `agents` rows."""
    policy = algorithm.policy
    features = policy.features(rollout.observations, rollout.decision.actions, rollout.mask)
    seen, taken = (mask.nonzero()[1] == 0 for mask in (rollout.observed, rollout.mask))
    masks = np.ones((taken.sum(), Actions(actions).flags), bool)
    samples = np.asarray(rollout.decision.samples)[taken]
    played = Played(features[seen], samples, rollout.rewards[taken], masks, False)
    batch = batch_of([played], algorithm.task.rollout.lanes * agents)
    try:
        if hindsight := algorithm.new_hindsight():
            hindsight.observe(batch)
    finally:
        algorithm.close()
    (buffer := ReplayBuffer(algorithm.config.buffer_size)).lay_out(batch)
    sizes = buffer.size_in_bytes(steps), buffer.size_in_bytes(2**62)
    return BufferNeeds(buffer.capacity, *sizes, buffer.compressed, bool(hindsight))

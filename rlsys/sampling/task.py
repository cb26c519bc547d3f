"""What the driver resolves once from a job, and every process is given."""

from dataclasses import dataclass, field
from typing import Any

from rlsys.envs.factory import EnvFactory
from rlsys.job.schema import RolloutConfig
from rlsys.policies.spec import PolicySpec
from rlsys.sampling.guide import Guide


@dataclass(frozen=True)
class Task:
    seed: int
    env_factory: EnvFactory
    policy: PolicySpec
    rollout: RolloutConfig
    guide: Guide | None = None
    #: In a game with several policies or players, all that learn, by id. `policy` is the first.
    policies: dict[str, PolicySpec] = field(default_factory=dict)

    @property
    def reset_options(self) -> dict[str, Any] | None:
        """On a worker: those of the training episodes that begin in this call."""
        return self.guide.reset_options() if self.guide else None

    @property
    def native_vector(self) -> bool:
        return self.env_factory.native_vector

"""The few steps by which a new worker shows that it computes as the others do."""

from rlsys.core.scenarios import Purpose, Shard
from rlsys.envs.batch import BatchEnv
from rlsys.job.schema import RolloutConfig
from rlsys.policies.controller import Controller
from rlsys.sampling.rollout import Rollout, roll_out

_STEPS = 5


def probe(env: BatchEnv, controller: Controller, seed: int, config: RolloutConfig) -> Rollout:
    scenarios = Shard(seed, Purpose.PROBE, 0, min(2, config.shard_size)).scenarios()
    return roll_out(env, controller, scenarios, min(config.horizon or env.horizon, _STEPS))

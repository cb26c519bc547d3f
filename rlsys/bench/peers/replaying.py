"""The SAC and DQN of Stable-Baselines3 and of SBX."""

from copy import deepcopy
from importlib import import_module
from typing import Any

import numpy as np
import stable_baselines3
from stable_baselines3.common.logger import Logger

from rlsys.bench.peers.sb3 import SB3
from rlsys.job.schema import Job


class ReplayingSB3(SB3):
    settings: Any

    def iterate(self) -> None:
        self._learn(self.settings.batch)

    def model(self, **arguments: Any) -> Any:
        return getattr(stable_baselines3, self.settings.algorithm)(**arguments)

    def _build(self) -> Any:
        settings, policy = self.settings, "CnnPolicy" if self.view.images else "MlpPolicy"
        own = {"policy": policy, "env": self._env, "seed": self._seed, "device": "cpu"}
        model = self.model(**own, **deepcopy(settings.arguments))
        # Its own goes by the share of one call of `learn`, and there are many here.
        steps, last = settings.exploration
        model.exploration_schedule = lambda _: np.interp(model.num_timesteps, [0, steps], [1, last])
        model.set_logger(Logger(None, []))
        return model


class ReplayingSBX(ReplayingSB3):
    warm_up = 2

    def __init__(self, job: Job, settings: Any, cores: int) -> None:
        super().__init__(job, settings, cores)
        del self.choices["threads"]  # JAX always takes every core.

    def model(self, **arguments: Any) -> Any:
        kind = getattr(import_module("sbx"), self.settings.algorithm)
        return kind(**arguments | deepcopy(self.settings.only_sbx))

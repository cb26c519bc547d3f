"""Who plays, as plain data from which a worker builds the controller."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Retraced, Scenario
from rlsys.envs.batch import BatchEnv
from rlsys.job.modules import import_callable
from rlsys.policies.controller import Controller
from rlsys.policies.policy import Policy
from rlsys.policies.scripted import BatchFunction, RandomController, Recorded, UserFunction
from rlsys.policies.spec import PolicySpec

BUILT_IN = ("random", "stock", "lqr")


@dataclass(frozen=True)
class Learned:
    name: str
    spec: PolicySpec
    parameters: Parameters
    #: How many of the first evaluation scenarios took part in choosing it.
    chosen_on: int = 0
    #: The deed that it was trained for, with which its episodes end in success.
    until: str | None = None
    #: How far its run had trained by this checkpoint.
    iteration: int | None = None
    steps: int | None = None
    #: A warning, if its run did not finish.
    unfinished: str | None = None

    @property
    def reference(self) -> str:
        """What names the user's own code, as `module:name`, if there is any."""
        return self.spec.config.body

    def build(self, env: BatchEnv, env_id: str, greedy: bool) -> Controller:
        self.spec.require_fit(self.name, env, env_id)
        policy = Policy(self.spec, greedy=greedy)
        policy.load(self.parameters)
        return policy


@dataclass(frozen=True)
class Scripted:
    """A built-in controller, `module:function`, or a function that the caller has given."""

    name: str
    folder: Path
    function: Callable[..., Any] | None = None
    chosen_on, until = 0, None

    @property
    def reference(self) -> str:
        return self.name

    def build(self, env: BatchEnv, env_id: str, greedy: bool) -> Controller:
        if self.name == "random":
            return RandomController(env.action_space)
        if self.name in BUILT_IN:
            if (function := env.controller(self.name)) is None:
                raise InputError(
                    f"The spaces don't match: {self.name} flies the helicopter, and the job's "
                    f"environment is {env_id}. Use a helicopter job, or another policy."
                )
            return BatchFunction(function)
        function = self.function or import_callable(self.name, self.folder)
        controller = UserFunction(function, self.name, env.observation_space, env.action_space)
        controller.check()
        return controller


@dataclass(frozen=True)
class Routes:
    """An archive's routes. Episode n follows the nth, and after the last they come round again."""

    name: str
    seed: int
    actions: Sequence[np.ndarray]
    chosen_on, until, reference = 0, None, ""

    def build(self, env: BatchEnv, env_id: str, greedy: bool) -> Controller:
        return Recorded()

    def retraced(self, scenario: Scenario) -> Retraced:
        actions = self.actions[scenario.index % len(self.actions)]
        return Retraced(scenario.seed, scenario.purpose, scenario.index, self.seed, actions)


Player = Learned | Scripted | Routes

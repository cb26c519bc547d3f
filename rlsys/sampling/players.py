"""Who plays, as plain data from which a worker builds the controller."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Retraced, Scenario
from rlsys.envs.batch import BatchEnv
from rlsys.job.modules import import_callable
from rlsys.policies.controller import Controller
from rlsys.policies.policy import Policy, joined
from rlsys.policies.scripted import BatchFunction, RandomController, Recorded, UserFunction
from rlsys.policies.spec import PolicySpec

BUILT_IN = ("random", "stock", "lqr")


class Player(ABC):
    name: str
    #: How many of the first evaluation scenarios took part in choosing it.
    chosen_on: int = 0
    #: The deed that it was trained for, with which its episodes end in success.
    until: str | None = None

    @abstractmethod
    def build(self, env: Any, env_id: str, greedy: bool) -> Controller: ...

    @property
    def references(self) -> list[str]:
        """What may name the user's own code, as `module:name`."""
        return []

    @property
    def learned(self) -> "Learned | None":
        """The checkpoint that plays, if one does."""
        return None

    @property
    def scored(self) -> Any:
        """Flags the agents of a game whose returns are its own."""
        return True

    def spaces(self, env: BatchEnv) -> Any:
        """Return what has the spaces of its collected episodes."""
        return env


@dataclass(frozen=True)
class Learned(Player):
    name: str
    spec: PolicySpec
    parameters: Parameters
    chosen_on: int = 0
    until: str | None = None
    #: How far its run had trained by this checkpoint.
    iteration: int | None = None
    steps: int | None = None
    #: A warning, if its run did not finish.
    unfinished: str | None = None
    #: Of a run with several policies, each by its id. `parameters` are then all of theirs.
    policies: Mapping[str, "Learned"] = field(default_factory=dict)
    #: The files that its run stored of the players that it was trained with.
    inputs: Mapping[str, bytes] = field(default_factory=dict)

    @classmethod
    def of(
        cls, name: str, policies: Mapping[str, tuple[PolicySpec, Parameters]], **more: Any
    ) -> Self:
        specs, parameters = zip(*policies.values(), strict=True)
        each = {key: cls(name, *one, **more) for key, one in policies.items() if len(specs) > 1}
        return cls(name, specs[0], joined(parameters), policies=each, **more)

    @property
    def references(self) -> list[str]:
        return [self.spec.config.body]

    @property
    def learned(self) -> Self:
        return self

    def playing(self, agent: object = None, *, or_any: bool = False) -> "Learned":
        """Return the policy that has this id, or that plays this agent.

        Args:
            or_any: Let a run's only policy also play an agent that it was not trained as.
        """
        if not self.policies and (agent is None or or_any or not self.spec.agents):
            return self
        known = {name: one for one in self.policies.values() or [self] for name in one.spec.agents}
        if (found := {**known, **self.policies}.get(str(agent))) and agent is not None:
            return found
        has = "several policies" if agent is None else f"no policy for {agent}"
        raise InputError(
            f"{self.name} has {has}. Name one of its agents, with --agent or agent=: "
            f"{', '.join(list(known)[:16])}."
        )

    def build(self, env: Any, env_id: str, greedy: bool) -> Controller:
        self.playing()
        self.spec.require_fit(self.name, env, env_id)
        policy = Policy(self.spec, greedy=greedy)
        policy.load(self.parameters)
        return policy


@dataclass(frozen=True)
class Scripted(Player):
    """A built-in controller, `module:function`, or a function that the caller has given."""

    name: str
    folder: Path
    function: Callable[..., Any] | None = None

    @property
    def references(self) -> list[str]:
        return [self.name]

    def build(self, env: Any, env_id: str, greedy: bool) -> Controller:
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
class Routes(Player):
    """An archive's routes. Episode n follows the nth, and after the last they come round again."""

    name: str
    seed: int
    actions: Sequence[np.ndarray]

    def build(self, env: BatchEnv, env_id: str, greedy: bool) -> Controller:
        return Recorded()

    def retraced(self, scenario: Scenario) -> Retraced:
        actions = self.actions[scenario.index % len(self.actions)]
        return Retraced(scenario.seed, scenario.purpose, scenario.index, self.seed, actions)

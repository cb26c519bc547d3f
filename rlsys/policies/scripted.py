"""Controllers that are not learned: random actions, a fixed function, and recorded actions."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
from gymnasium import Space

from rlsys.core.errors import InputError
from rlsys.core.global_rngs import global_generators
from rlsys.core.scenarios import Noise, Scenario
from rlsys.envs.actions import Actions
from rlsys.envs.observations import Observations
from rlsys.envs.spaces import outline
from rlsys.policies.controller import Decision, Masks, padding


class RandomController:
    """Uniform over the allowed actions, or over a stretch of width 2 where a Box has no bound."""

    def __init__(self, space: Any) -> None:
        self._actions = Actions(space)

    def begin(self, scenarios: Sequence[Scenario], horizon: int) -> None:
        self.prepare(len(scenarios), horizon)
        self.seek(np.arange(len(scenarios)), scenarios)

    def prepare(self, count: int, horizon: int) -> None:
        self._noise = Noise(count, len(self._actions.low), horizon, normal=False)

    def seek(self, rows: np.ndarray, scenarios: Sequence[Scenario], steps: int = 0) -> None:
        self._noise.restart(rows, (each.policy_stream() for each in scenarios), steps)

    def act(self, observations: np.ndarray, live: np.ndarray, masks: Masks = None) -> Decision:
        return Decision(*self._actions.uniform(self._noise.draw(live), masks))

    def log_probability(self, decision: Decision) -> np.ndarray:
        assert decision.outputs is not None  # They are all that there is to say of its draws.
        return decision.outputs


class Deterministic:
    """A controller that draws nothing at random."""

    def begin(self, scenarios: Sequence[Scenario], horizon: int) -> None:
        pass

    def log_probability(self, decision: Decision) -> np.ndarray:
        return np.zeros(len(decision.actions))


class BatchFunction(Deterministic):
    """A function from a batch of observations to a batch of actions."""

    def __init__(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self._function = function

    def begin(self, scenarios: Sequence[Scenario], horizon: int) -> None:
        self._count = len(scenarios)

    def act(self, observations: np.ndarray, live: np.ndarray, masks: Masks = None) -> Decision:
        return Decision(self._function(observations[padding(live, self._count)])[live])


class UserFunction(Deterministic):
    """A function from one observation, as the environment gave it, to one action.

    If it has a parameter called `mask`, it is also given the step's action mask, or None.
    """

    def __init__(
        self, function: Callable[..., Any], name: str, observations: Space, actions: Any
    ) -> None:
        self._function = function
        self._name = name
        self._observations, self._actions = Observations(observations), Actions(actions)
        self._takes_mask = False
        #: What seeds the global generators that it may draw from, and each row's next seed.
        self._isolated: dict[str, Callable[[int], Any]] = {}
        self._seeds = [0]
        with contextlib.suppress(ValueError):  # Compiled code may have no signature.
            self._takes_mask = "mask" in inspect.signature(function).parameters

    def begin(self, scenarios: Sequence[Scenario], horizon: int) -> None:
        self.prepare(len(scenarios), horizon)
        self.seek(np.arange(len(scenarios)), scenarios)

    def prepare(self, count: int, horizon: int) -> None:
        self._seeds = [0] * count

    def seek(self, rows: np.ndarray, scenarios: Sequence[Scenario], steps: int = 0) -> None:
        for row, scenario in zip(rows.tolist(), scenarios, strict=True):
            self._seeds[row] = int(scenario.policy_stream().integers(2**32)) + steps

    def isolate(self, generators: set[str]) -> bool:
        """As `BatchEnv.isolate`."""
        added = generators - self._isolated.keys()
        self._isolated |= {name: global_generators()[name].seed for name in added}
        return bool(added)

    def act(self, observations: np.ndarray, live: np.ndarray, masks: Masks = None) -> Decision:
        flags = [None] * len(live) if masks is None else masks.copy()
        given = zip(live.tolist(), observations.copy(), flags, strict=True)
        values = np.array([self._choose(*each) for each in given])
        if masks is not None and not self._actions.allows(masks, values).all():
            raise InputError(
                f"{self._name} chose an action that the environment's mask forbids. Give it a "
                "parameter called mask and respect it, or set env.masks = false."
            )
        return Decision(self._actions.rows(values))

    def _choose(self, row: int, observation: Any, mask: Any) -> np.ndarray:
        for seed in self._isolated.values():
            seed(self._seeds[row] % 2**32)
        self._seeds[row] += 1
        seen = self._observations.one(observation)
        action = self._function(seen, mask=mask) if self._takes_mask else self._function(seen)
        try:
            return self._actions.values(action)
        except (TypeError, ValueError, KeyError, IndexError):
            raise InputError(
                f"The spaces don't match: {self._name} returned {action!r:.80}, but the "
                f"environment's actions are {outline(self._actions.space)}. Return one such action."
            ) from None

    def check(self) -> None:
        """Try the function on one observation, so that a mismatch shows before work starts."""
        try:
            space = copy.deepcopy(self._observations.space)
            space.seed(0)
            self.act(self._observations.stack([space.sample()]), np.arange(1))
        except InputError:
            raise
        except Exception:
            pass  # A made-up observation may be one that the function need not handle.


class Recorded(Deterministic):
    """Plays back each episode's actions, by default a `Retraced` one's, and then its last."""

    def __init__(self, actions: Sequence[np.ndarray] | None = None) -> None:
        self._actions = actions

    def begin(self, scenarios: Sequence[Any], horizon: int) -> None:
        recorded = self._actions or [scenario.actions for scenario in scenarios]
        self._moves = [chain(actions, repeat(actions[-1])) for actions in recorded]

    def act(self, observations: np.ndarray, live: np.ndarray, masks: Masks = None) -> Decision:
        return Decision(np.stack([next(self._moves[row]) for row in live]))

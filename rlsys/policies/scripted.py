"""Controllers that are not learned: random actions, a fixed function, and recorded actions."""

import copy
from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsys.core.errors import InputError
from rlsys.core.scenarios import Noise, Scenario
from rlsys.envs.spaces import from_array, outline
from rlsys.policies.controller import Decision


class RandomController:
    """Uniform over the actions, or over a stretch of width 2 where a Box has no bound."""

    def __init__(self, space: Any) -> None:
        self._space = space
        if isinstance(space, spaces.Discrete):
            self._low, self._span = np.array([space.start]), np.array([space.n])
        else:
            low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
            below, above = np.abs(low) < 1e30, np.abs(high) < 1e30
            self._low = np.where(below, low, np.where(above, high - 2, -1))
            self._span = np.where(above, high, self._low + 2) - self._low
            self._span += not np.issubdtype(space.dtype, np.floating)

    def begin(self, scenarios: Sequence[Scenario], horizon: int) -> None:
        self._noise = Noise(len(scenarios), len(self._low), horizon, normal=False)
        self._noise.restart(range(len(scenarios)), (each.policy_stream() for each in scenarios))

    def act(self, observations: np.ndarray, live: np.ndarray) -> Decision:
        values = self._low + self._span * self._noise.draw(live)
        if not np.issubdtype(self._space.dtype, np.floating):
            values = np.floor(values)
        return Decision(values.astype(self._space.dtype).reshape(-1, *self._space.shape))

    def log_probability(self, decision: Decision) -> np.ndarray:
        return np.full(len(decision.actions), -np.log(self._span[self._span > 0]).sum())


class Certain:
    """A controller that leaves nothing to chance."""

    def begin(self, scenarios: Sequence[Scenario], horizon: int) -> None:
        pass

    def log_probability(self, decision: Decision) -> np.ndarray:
        return np.zeros(len(decision.actions))


class BatchFunction(Certain):
    """A function from a batch of observations to a batch of actions."""

    def __init__(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self._function = function

    def act(self, observations: np.ndarray, live: np.ndarray) -> Decision:
        return Decision(self._function(observations))


class UserFunction(Certain):
    """A function from one observation, as the environment gave it, to one action."""

    def __init__(
        self, function: Callable[[Any], Any], name: str, observations: Space, actions: Any
    ) -> None:
        self._function = function
        self._name = name
        self._observations = observations
        self._actions = actions

    def act(self, observations: np.ndarray, live: np.ndarray) -> Decision:
        chosen = [
            self._function(from_array(self._observations, row)) for row in observations.copy()
        ]
        try:
            actions = np.array(chosen, float).reshape(len(live), *self._actions.shape)
            if isinstance(self._actions, spaces.Discrete) and not all(
                action.is_integer() and int(action) in self._actions for action in actions
            ):
                raise ValueError
        except (TypeError, ValueError):
            raise InputError(
                f"The spaces don't match: {self._name} returned {chosen[0]!r:.80}, but the "
                f"environment's actions are {outline(self._actions)}. Return one such action."
            ) from None
        return Decision(actions.astype(self._actions.dtype))

    def check(self) -> None:
        """Try the function on one observation, so that a mismatch shows before work starts."""
        space = copy.deepcopy(self._observations)
        space.seed(0)
        sample = space.sample()
        row = sample if isinstance(space, spaces.Box) else spaces.flatten(space, sample)
        try:
            self.act(np.asarray(row)[None], np.arange(1))
        except InputError:
            raise
        except Exception:
            pass  # A made-up observation may be one that the function need not handle.


class Recorded(Certain):
    """Plays back each episode's stored actions, and then repeats its last."""

    def __init__(self, actions: Sequence[np.ndarray]) -> None:
        self._actions = actions

    def begin(self, scenarios: Sequence[Scenario], horizon: int) -> None:
        self._moves = [chain(actions, repeat(actions[-1])) for actions in self._actions]

    def act(self, observations: np.ndarray, live: np.ndarray) -> Decision:
        return Decision(np.stack([next(self._moves[row]) for row in live]))

"""Hindsight experience replay (Andrychowicz et al., 2017), with their "future" strategy."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsys.core.data import mapped
from rlsys.core.errors import InputError
from rlsys.envs.adapter import attribute
from rlsys.envs.batch import BatchEnv
from rlsys.envs.observations import Observations
from rlsys.sampling.batch import Batch

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


def has_goals(space: Space) -> bool:
    return isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.keys()


def compute_reward_of(env: BatchEnv) -> Callable[..., Any] | None:
    """Return that of the outermost wrapper that has one. It may need the environment reset."""
    copies = getattr(env, "copies", None) if has_goals(env.observation_space) else None
    if not (copies and callable(attribute(copies[0], "compute_reward"))):
        return None
    env.reset([0] * env.agents, env.horizon)
    return attribute(copies[0], "compute_reward")


class Hindsight:
    """Replays a share of the steps as if their goal had been one that their episode later reached.

    Two things depart from the paper. Only the part of a reward that `compute_reward` gives is
    replaced, so a penalty for a crash stays. And if reaching the real goal ends an episode, so does
    reaching the new one. That is known once episodes have terminated with a higher
    `compute_reward` than any step has had that went on.
    """

    def __init__(self, space: Space, compute_reward: Callable[..., Any], share: float) -> None:
        self._observations, self._compute_reward = Observations(space), compute_reward
        self.share = share
        #: The highest `compute_reward` of a step that did not terminate, and of one that did.
        self._highest = np.full(2, -np.inf)

    def observe(self, batch: Batch) -> np.ndarray:
        """Take note of how episodes end. Return the observations with the goals they achieved."""
        before, after = (batch.features[rows[batch.valid]] for rows in (batch.at, batch.after))
        paid = self.rewards(self._goals(after, ACHIEVED), self._goals(before, DESIRED))
        np.maximum.at(self._highest, batch.terminated[batch.valid].astype(int), paid)
        return self._with_goals(before, self._goals(after, ACHIEVED))

    def relabel(
        self,
        before: np.ndarray,
        after: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
        later: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the first four, for the goals that the observations `later` have achieved."""
        achieved, goals = self._goals(after, ACHIEVED), self._goals(later, ACHIEVED)
        old, new = (self.rewards(achieved, each) for each in (self._goals(before, DESIRED), goals))
        going_on, ending = self._highest
        if ending > going_on:
            terminated = (new > going_on) | (terminated & (old <= going_on))
        before, after = (self._with_goals(each, goals) for each in (before, after))
        return before, after, rewards - old + new, terminated

    def rewards(self, achieved: Any, desired: Any) -> np.ndarray:
        """Call `compute_reward` once for all rows, or once for each if it takes no batch."""
        count = len(achieved if isinstance(achieved, np.ndarray) else _first_part(achieved))

        def one(row: int) -> float:
            pair = mapped((achieved, desired), np.ndarray, lambda part: part[row])
            try:
                return np.asarray(self._compute_reward(*pair, {}), float).item()
            except Exception as error:
                raise InputError(
                    f"compute_reward(achieved_goal, desired_goal, {{}}) raised "
                    f"{type(error).__name__}: {error}. Hindsight replay needs one number that "
                    "follows from the two goals alone. Correct it, or set algorithm.hindsight = 0."
                ) from error

        with suppress(Exception):
            found = np.asarray(self._compute_reward(achieved, desired, np.full(count, {})), float)
            if np.allclose(found.reshape(count)[[0, -1]], [one(0), one(count - 1)]):
                return found.reshape(count)
        return np.array([one(row) for row in range(count)])

    def state_dict(self) -> dict[str, Any]:
        return {"highest": self._highest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._highest = state["highest"]

    def _goals(self, features: np.ndarray, key: str) -> Any:
        return self._observations.nested(features)[key]

    def _with_goals(self, features: np.ndarray, goals: Any) -> np.ndarray:
        nested = {**self._observations.nested(features), DESIRED: goals}
        return self._observations.from_nested(nested)


def _first_part(goals: Any) -> np.ndarray:
    while not isinstance(goals, np.ndarray):
        goals = next(iter(goals.values() if isinstance(goals, dict) else goals))
    return goals

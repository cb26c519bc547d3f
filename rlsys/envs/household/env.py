"""`rlsys/Household-v0`: one task of the built-in house, for reinforcement learning."""

from typing import Any

import gymnasium
import numpy as np

from rlsys.envs.household.goals import find_goal, steps_for, things_in
from rlsys.envs.household.home import home
from rlsys.envs.household.simulator import State

HORIZON = 40


class HouseholdEnv(gymnasium.Env):
    """The reward is 1 when the task's conditions hold. An impossible step changes nothing.

    The actions are the steps that concern the task's rooms, and each is also an event, which
    happens when the step succeeds. The observation has one bit for each fact about those rooms.
    """

    def __init__(self, task: str = "read a magazine") -> None:
        self._goal = find_goal(task)
        self._house = home()
        self._state = self._house.start
        self._steps = 0
        self.action_names = self.event_names = tuple(steps_for(self._goal))
        things = sorted({thing for step in self.action_names for thing in things_in(step)})
        facts = [
            *(f"{fact} {thing}" for thing in things for fact in ("near", "held", "moved")),
            *(f"{aspect} {thing}" for thing, aspect in self._state.flags if thing in things),
            *(f"did {deed}" for deed in self._goal.deeds),
            *("standing", "sitting", "lying"),
        ]
        self._bits = {fact: bit for bit, fact in enumerate(facts)}
        self.action_space = gymnasium.spaces.Discrete(len(self.action_names))
        self.observation_space = gymnasium.spaces.Box(0.0, 1.0, (len(facts),), np.float32)
        self._observation = self._observe(self._state)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._steps = self._house.start, 0
        self._observation = self._observe(self._state)
        return self._observation.copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        after = self._house.after(self._state, self.action_names[int(action)])
        events = np.zeros(len(self.event_names), np.float32)
        if after is not None:
            self._state, self._observation = after, self._observe(after)
            events[int(action)] = 1.0
        self._steps += 1
        success = self._goal.holds(self._state)
        truncated = self._steps >= HORIZON and not success
        info = {"is_success": success, "events": events}
        return self._observation.copy(), float(success), success, truncated, info

    def _observe(self, state: State) -> np.ndarray:
        start = self._house.start.places
        facts = [
            *(f"near {thing}" for thing in state.near),
            *(f"held {thing}" for thing in state.origins),
            *(f"moved {thing}" for thing, place in state.places.items() if place != start[thing]),
            *(f"{aspect} {thing}" for (thing, aspect), value in state.flags.items() if value),
            *(f"did {deed}" for deed in state.deeds),
            state.posture,
        ]
        observation = np.zeros(len(self._bits), np.float32)
        observation[[self._bits[fact] for fact in facts if fact in self._bits]] = 1.0
        return observation

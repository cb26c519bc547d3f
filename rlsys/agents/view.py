"""From the rows of a game's common spaces to those of one agent's own, and back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from rlsys.envs.actions import Actions
from rlsys.envs.game_batch import has_mask
from rlsys.envs.observations import Observations
from rlsys.policies.controller import Masks
from rlsys.sampling.rollout import Rollout


class Part:
    """One entry of a Dict of observations."""

    def __init__(self, whole: spaces.Dict, key: str) -> None:
        self._whole, self._own, self._key = Observations(whole), Observations(whole[key]), key
        if not self._whole.records:
            keys = list(whole)
            start = sum(spaces.flatdim(whole[each]) for each in keys[: keys.index(key)])
            self._columns = slice(start, start + spaces.flatdim(whole[key]))

    def of(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows that an environment with only this entry would have given."""
        if self._whole.records:
            return self._own.from_nested(self._whole.nested(rows)[self._key])
        return self._own.rows(np.ascontiguousarray(rows[:, self._columns]), {})


class View:
    """Stands for the environment of some agents of one kind, where a policy is built or checked."""

    def __init__(self, env: Any, agents: Sequence[int]) -> None:
        self.agents, self._key = tuple(agents), env.layout.keys[agents[0]]
        self.agent_names = tuple(env.layout.names[agent] for agent in agents)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        if self._key is not None:
            self._part = Part(env.observation_space, self._key)
            keys = list(env.action_space)
            earlier = [Actions(env.action_space[each]) for each in keys[: keys.index(self._key)]]
            self.observation_space = env.observation_space[self._key]
            self.action_space = env.action_space[self._key]
        self._actions = own = Actions(self.action_space)
        if self._key is not None:
            value, flag = sum(len(a.low) for a in earlier), sum(a.flags for a in earlier)
            self._values = slice(value, value + len(own.low))
            self.flags = slice(flag, flag + own.flags)
        else:
            self.flags = slice(None)
        self.observed_masks = bool(
            env.respects_masks and own.flags and has_mask(self.observation_space)
        )

    def belief_model(self) -> None:
        return None

    def controller(self, name: str) -> None:
        return None

    def observations(self, rows: Any) -> Any:
        return rows if self._key is None else self._part.of(rows[:])

    def masks(self, masks: Masks) -> Masks:
        return masks[:, self.flags] if masks is not None and self._actions.flags else None

    def actions(self, rows: np.ndarray) -> np.ndarray:
        return rows if self._key is None else self._actions.rows(rows[:, self._values])

    def put_actions(self, rows: np.ndarray, at: np.ndarray, own: np.ndarray) -> None:
        if self._key is None:
            rows[at] = own
        else:
            rows[at, self._values] = own.reshape(len(at), -1)

    def episodes(self, played: Rollout) -> Rollout:
        """Return these agents' own steps, in their own spaces, of games without a fault."""
        agents = [scenario.agent for scenario in played.scenarios]  # type: ignore[attr-defined]
        own = played.only(np.isin(agents, self.agents)).own_steps()
        if not own.scenarios:
            return own
        return replace(
            own,
            observations=self.observations(own.observations),
            decision=own.decision._replace(actions=self.actions(own.decision.actions)),
            action_masks=self.masks(own.action_masks),
        )

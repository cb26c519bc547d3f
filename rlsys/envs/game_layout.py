"""One pair of spaces for all agents of a game, so that their rows fit in one array."""

from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from rlsys.core.errors import InputError
from rlsys.envs.games import Game
from rlsys.envs.spaces import has_pictures, is_text, leaves, outline

#: The part of an observation that only a central critic reads.
STATE = "state"
#: A central critic is a perceptron, and takes at most this many inputs.
MAX_STATE_SIZE = 65_536


class GameLayout:
    """Where agents' spaces differ, the common ones are Dicts with a part for each kind of agent.

    Args:
        with_state: Whether observations are such a Dict in any case, with a `STATE` as well.
    """

    def __init__(self, game: Game, with_state: bool) -> None:
        env, self.names = game.env, [str(name) for name in game.names]
        self._own = [env.observation_space(name) for name in game.names]
        kinds: list[tuple[str, Any]] = []
        #: For each agent, the number of its kind. Agents of one kind have the same spaces.
        self.kinds: list[int] = []
        for name, observations in zip(game.names, self._own, strict=True):
            kind = outline(observations), env.action_space(name)
            kinds += [kind] * (kind not in kinds)
            self.kinds.append(kinds.index(kind))
        #: For each agent, its part of the common spaces, or None if they are its own.
        self.keys: list[str | None] = [None] * len(self.kinds)
        self.observation_space: Any = self._own[0]
        self.action_space: Any = kinds[0][1]
        self._reads: str | None = None
        if len(kinds) > 1 or with_state:
            self.keys = list(map(str, self.kinds))
            parts = [(str(n), self._own[self.kinds.index(n)]) for n in range(len(kinds))]
            parts += [(STATE, self._state_space(game))] if with_state else []
            self.observation_space = spaces.Dict(parts)
            self.action_space = spaces.Dict([(str(n), kind[1]) for n, kind in enumerate(kinds)])

    def state_of(self, game: Game) -> np.ndarray | None:
        """Return the game's `state()`, or else all observations, if there is a `STATE`."""
        if not self._reads:
            return None
        if self._reads == STATE:
            return np.array(game.env.state(), np.float32).ravel()
        seen = (
            game.answers[name].observation if name in game.answers else game.observe(name)
            for name in game.names
        )
        return np.concatenate([self._flat(number, own) for number, own in enumerate(seen)])

    def critic_input(self, number: int, own: Any, state: np.ndarray) -> np.ndarray:
        """As MAPPO's agent-specific state: who the agent is, what it sees, and the game's state."""
        inputs, agents = np.zeros(self._width, np.float32), len(self.names)
        inputs[number], inputs[-len(state) :] = 1, state
        if size := self._sizes[number]:
            inputs[agents : agents + size] = self._flat(number, own)
        return inputs

    def _flat(self, number: int, observation: Any) -> np.ndarray:
        if observation is None:
            return np.zeros(self._sizes[number], np.float32)
        return np.asarray(spaces.flatten(self._own[number], observation), np.float32)

    def _state_space(self, game: Game) -> spaces.Box:
        self._sizes = [0 if _is_unfit(each) else spaces.flatdim(each) for each in self._own]
        self._reads, size = "observations", sum(self._sizes) * all(self._sizes)
        game.reset(0, None)
        with suppress(NotImplementedError, AttributeError):
            size, self._reads = np.size(game.env.state()), STATE
        if not 0 < size <= MAX_STATE_SIZE:
            raise InputError(
                f"A central critic reads up to {MAX_STATE_SIZE:,} numbers, from the game's state() "
                "or else from all observations, which may then hold no picture or text. Give the "
                "game such a state(), or remove agents.central_critic."
            )
        self._width = len(self.names) + max(self._sizes) + size
        return spaces.Box(-np.inf, np.inf, (self._width,), np.float32)


def _is_unfit(space: spaces.Space) -> bool:
    return has_pictures(space) or any(map(is_text, leaves(space).values()))

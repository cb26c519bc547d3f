"""Games of several agents behind the batched interface, with a row for each agent of each game."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlsys.envs.actions import Actions
from rlsys.envs.adapter import MASK, GymnasiumBatch
from rlsys.envs.batch import Step
from rlsys.envs.game_layout import STATE, GameLayout
from rlsys.envs.games import Answer, Game
from rlsys.envs.spaces import blank

_WAITING = Answer(None, 0, False, False, None)


class Table:
    """A game, with an environment for each of its agents, and the moves for its coming step."""

    def __init__(self, env: Any, with_state: bool) -> None:
        self.game = Game.of(env)
        self.layout = GameLayout(self.game, with_state)
        self.agents = [Agent(self, number) for number in range(len(self.game.names))]
        self.moves: dict[Any, Any] | None = None
        self.blank = blank(self.layout.observation_space)
        self.state: Any = None

    def reset(self, seed: int | None, options: Any) -> None:
        self.game.reset(seed, options)
        self.moves, self.state = None, self.layout.state_of(self.game)

    def step(self) -> None:
        if self.moves is not None:
            moves, self.moves = self.moves, None
            self.game.step(moves)
            self.state = self.layout.state_of(self.game)


class Agent(gymnasium.Env):
    """One agent's view of a game, in the layout's spaces. The first's resets, draws and closes it.

    Until its first turn it sees a blank, and while it waits, its last observation.
    """

    def __init__(self, table: Table, number: int) -> None:
        self.table, self.number, self.name = table, number, table.game.names[number]
        self.observation_space = table.layout.observation_space
        self.action_space = table.layout.action_space
        self.metadata = getattr(table.game.env, "metadata", {})
        #: Its part of those spaces, unless they are its own.
        self.key = table.layout.keys[number]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        if not self.number:
            self.table.reset(seed, options)
        self._seen = self.table.blank
        observation, self._first_reward, *_, info = self._answer()
        return observation, info

    def step(self, action: Any) -> Any:
        self.table.step()
        observation, reward, *rest = self._answer()
        reward, self._first_reward = reward + self._first_reward, 0
        return observation, reward, *rest

    def render(self) -> Any:
        return self.table.game.env.render()

    def close(self) -> None:
        self.table.game.env.close()

    def _answer(self) -> Answer:
        table, game = self.table, self.table.game
        if (answer := game.answers.get(self.name)) is None:
            last = game.left.get(self.name, _WAITING)
            return Answer(self._seen, 0, last.terminated, last.truncated, None)
        if (own := answer.observation) is not None:
            self._seen = own if self.key is None else table.blank | {self.key: own}
            if table.state is not None:
                self._seen[STATE] = table.layout.critic_input(self.number, own, table.state)
        return Answer(self._seen, *answer[1:])


class GameBatch(GymnasiumBatch):
    """Each copy is a game's first agent. The agents of a game must be restarted together."""

    def __init__(self, first: Agent, *arguments: Any, masks: bool = True, **options: Any) -> None:
        super().__init__(first, *arguments, masks=masks, **options)
        self.layout: GameLayout = first.table.layout
        self.agents, self.respects_masks = len(first.table.agents), masks
        #: For each part of a Dict of actions, its flags among a mask's, and its own `Actions`.
        self._parts: dict[str, tuple[slice, Actions]] = {}
        start = 0
        for key in filter(None, dict.fromkeys(self.layout.keys)):
            own = Actions(self.layout.action_space[key])
            self._parts[key], start = (slice(start, start + own.flags), own), start + own.flags

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        super().prepare(count, horizon, detail)
        self._seen: Any = None

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        seen = super().restart(rows, seeds)
        if self._seen is None:
            self._seen = np.zeros((len(self._envs), *seen.shape[1:]), seen.dtype)
        self._seen[rows] = seen
        return seen

    def due(self, live: np.ndarray) -> np.ndarray:
        agents = (self._envs[row] for row in live.tolist())
        return np.array([each.name in each.table.game.due for each in agents], bool)

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        agents = [self._envs[row] for row in live.tolist()]
        for agent, move in zip(agents, self.actions.moves(actions), strict=True):
            table = agent.table
            if table.moves is None:
                table.moves, table.game.limit = {}, self._horizon
            table.moves[agent.name] = move if agent.key is None else move[agent.key]
        step = super().step(actions, live)
        # The game may have changed an array that a waiting agent was shown.
        if len(waiting := np.flatnonzero([a.name not in a.table.game.answers for a in agents])):
            step.observations[waiting] = self._seen[live[waiting]]
        self._seen[live] = step.observations
        return step

    def _copy(self, row: int) -> Any:
        return super()._copy(row // self.agents).table.agents[row % self.agents]

    def _note_mask(self, row: int, observation: Any, info: Any) -> None:
        agent = self._envs[row]
        if agent.name not in agent.table.game.due:
            self._keep_mask(row, None)
        elif agent.key is None:
            super()._note_mask(row, observation, info)
        else:
            observed = has_mask(self.observation_space[agent.key])  # type: ignore[index]
            source = observation[agent.key] if observed else info
            span, own = self._parts[agent.key]
            if (given := source.get(MASK) if isinstance(source, Mapping) else None) is not None:
                flags = np.ones(self.actions.flags, bool)
                flags[span], given = own.masks([given])[0] if own.flags else True, flags
            self._keep_mask(row, given)

    def _mask(self, row: int) -> Any:
        return self._given.get(row)


def has_mask(observations: gymnasium.Space) -> bool:
    return isinstance(observations, spaces.Dict) and MASK in observations.spaces

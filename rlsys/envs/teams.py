"""PettingZoo's parallel environments, with a row for each agent of each game."""

from typing import Any

import gymnasium
import numpy as np

from rlsys.core.errors import InputError
from rlsys.envs.adapter import GymnasiumBatch
from rlsys.envs.batch import Step
from rlsys.envs.spaces import outline


class Game:
    """Steps when its agents have chosen, and holds the answer for each."""

    def __init__(self, env: Any) -> None:
        if hasattr(env, "agent_iter"):
            raise InputError(
                "The environment's agents take turns, but rlsys plays PettingZoo's parallel "
                "interface. In env.id, name its parallel_env, if it has one."
            )
        self.env, self.names = env, list(env.possible_agents)
        self.agents = [Agent(self, name) for name in self.names]
        for kind in ("observation_space", "action_space"):
            first = getattr(self.agents[0], kind)
            for agent in self.agents:
                other = getattr(agent, kind)
                if outline(other) != outline(first) or (kind == "action_space" and other != first):
                    raise InputError(
                        f"The agents share one policy, but the {kind} of {self.names[0]} is "
                        f"{first}, and that of {agent.name} is {other}. Pad them to one space, "
                        "with a wrapper in env.wrappers."
                    )
        #: The actions for the coming step, and what `step` is to return, by agent.
        self.moves: dict[Any, Any] = {}
        self.answers: dict[Any, tuple[Any, ...]] = {}

    def reset(self, seed: int | None, options: Any) -> None:
        seen, infos = self.env.reset(seed=seed, **({} if options is None else {"options": options}))
        if late := [name for name in self.names if name not in seen]:
            raise InputError(
                f"The agent {late[0]} is missing as the game begins. Agents may leave early, but "
                "not join late: have reset() start all of possible_agents."
            )
        self.answers = {name: (seen[name], 0, False, False, infos.get(name)) for name in self.names}

    def step(self) -> None:
        moves, self.moves = self.moves, {}
        present = [name for name, answer in self.answers.items() if not any(answer[2:4])]
        # An agent that has left stays as it ended, and is paid nothing.
        self.answers = {name: (a[0], 0, *a[2:4], None) for name, a in self.answers.items()}
        if not all(name in moves for name in present):  # One was dropped, which ends the game.
            self.answers |= {
                name: (self.answers[name][0], 0, False, True, None) for name in present
            }
            return
        seen, rewards, ended, cut, infos = self.env.step({name: moves[name] for name in present})
        for name in present:
            gone = name not in self.env.agents and not cut.get(name)
            self.answers[name] = (
                seen.get(name, self.answers[name][0]),
                rewards.get(name, 0),
                ended.get(name) or gone,
                bool(cut.get(name)),
                infos.get(name),
            )


class Agent(gymnasium.Env):
    """One agent's view of a game. The first agent's resets, draws and closes it."""

    def __init__(self, game: Game, name: Any) -> None:
        self.game, self.name = game, name
        self.observation_space = game.env.observation_space(name)
        self.action_space = game.env.action_space(name)
        self.metadata = getattr(game.env, "metadata", {})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        if self is self.game.agents[0]:
            self.game.reset(seed, options)
        observation, *_, info = self.game.answers[self.name]
        return observation, info

    def step(self, action: Any) -> Any:
        if self.game.moves:
            self.game.step()
        return self.game.answers[self.name]

    def render(self) -> Any:
        return self.game.env.render()

    def close(self) -> None:
        self.game.env.close()


class TeamBatch(GymnasiumBatch):
    """Each copy is a game's first agent. The agents of a game must be restarted together."""

    def __init__(self, first: Agent, *arguments: Any, **options: Any) -> None:
        super().__init__(first, *arguments, **options)
        self.agents = len(first.game.agents)

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        for row, move in zip(live.tolist(), self.actions.moves(actions), strict=True):
            agent = self._envs[row]
            agent.game.moves[agent.name] = move
        return super().step(actions, live)

    def _copy(self, row: int) -> Any:
        return super()._copy(row // self.agents).game.agents[row % self.agents]

    def _mask(self, row: int) -> Any:
        agent = self._envs[row]
        return None if any(agent.game.answers[agent.name][2:4]) else super()._mask(row)

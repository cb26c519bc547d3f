"""PettingZoo's parallel and turn-based games behind one interface, which takes moves by agent."""

from abc import ABC, abstractmethod
from math import inf
from typing import Any, NamedTuple

from rlsys.core.errors import InputError
from rlsys.envs.open_spiel import correct_shimmy


class Answer(NamedTuple):
    """What an agent learns as its turn comes, or as it leaves. Its reward is all since its move."""

    observation: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: Any


class Game(ABC):
    """A step is one move of each agent that is `due`. The others wait, or have left."""

    def __init__(self, env: Any) -> None:
        self.env, self.names = env, list(env.possible_agents)
        #: The steps after which all agents are truncated.
        self.limit: float = inf
        self.due: list[Any] = list(self.names)
        #: What the latest step or reset has told to whom, and the last answer of those who left.
        self.answers: dict[Any, Answer] = {}
        self.left: dict[Any, Answer] = {}

    @staticmethod
    def of(env: Any) -> "Game":
        if not hasattr(env, "agent_iter"):
            return ParallelGame(env)
        if getattr(env, "metadata", {}).get("is_parallelizable"):
            from pettingzoo.utils.conversions import aec_to_parallel

            return ParallelGame(aec_to_parallel(env))
        correct_shimmy(env)
        return TurnBasedGame(env)

    def reset(self, seed: int | None, options: Any) -> None:
        self.answers, self.left, self._steps = {}, {}, 0
        #: The rewards that no answer has held yet.
        self._owed: dict[Any, Any] = {}
        self._reset(seed=seed, **({} if options is None else {"options": options}))
        if not self.due:
            raise InputError("The game has no agent as it begins. Have reset() fill env.agents.")

    def step(self, moves: dict[Any, Any]) -> None:
        """Without the move of an agent that is due, as when it was dropped, the game is cut."""
        self.answers, self._steps = {}, self._steps + 1
        if whole := all(name in moves for name in self.due):
            self._step({name: moves[name] for name in self.due})
        if not whole or not self.due or self._steps >= self.limit:
            cut, self.due = bool(self.due), []
            for name in self.names:
                if name not in self.left:
                    seen, reward, *_, info = self.answers.get(name) or self._waiting(name)
                    self.answers[name] = self.left[name] = Answer(seen, reward, not cut, cut, info)

    @abstractmethod
    def observe(self, name: Any) -> Any:
        """Return what an agent sees now, or None if it is not in the game."""

    @abstractmethod
    def _reset(self, **arguments: Any) -> None: ...

    @abstractmethod
    def _step(self, moves: dict[Any, Any]) -> None: ...

    def _waiting(self, name: Any) -> Answer:
        return Answer(self.observe(name), self._owed.pop(name, 0), False, False, None)

    def _owe(self, rewards: dict[Any, Any]) -> None:
        for name, reward in rewards.items():
            self._owed[name] = self._owed.get(name, 0) + reward

    def _answer(self, name: Any, seen: Any, terminated: Any, truncated: Any, info: Any) -> None:
        if name not in self.names:
            raise InputError(
                f"The agent {name} has joined the game, but is none of its possible_agents. List "
                "there every agent that may ever take part."
            )
        self.answers[name] = Answer(seen, self._owed.pop(name, 0), terminated, truncated, info)
        if terminated or truncated:
            self.left[name] = self.answers[name]
        else:
            self.due.append(name)


class ParallelGame(Game):
    def observe(self, name: Any) -> Any:
        return self.answers[name].observation if name in self.answers else None

    def _reset(self, **arguments: Any) -> None:
        seen, infos = self.env.reset(**arguments)
        self.due, self._gone = [], set[Any]()
        for name in self.env.agents:
            self._answer(name, _observation_of(name, seen), False, False, infos.get(name))

    def _step(self, moves: dict[Any, Any]) -> None:
        seen, rewards, ended, cut, infos = self.env.step(moves)
        present, self.due = dict.fromkeys(self.env.agents), []
        if back := self._gone.intersection(present):
            raise _came_back(min(back, key=self.names.index))
        self._owe(rewards)
        for name in moves | {name: None for name in present if name not in self.left}:
            gone = name not in present and not cut.get(name)
            own = seen.get(name) if name in moves else _observation_of(name, seen)
            self._answer(name, own, ended.get(name) or gone, bool(cut.get(name)), infos.get(name))
        self._gone = self.left.keys() - present
        if self.due != list(present):  # A game may rely on its own order.
            self.due = [name for name in present if name not in self.left]


class TurnBasedGame(Game):
    def observe(self, name: Any) -> Any:
        return self.env.observe(name) if name in self.env.agents else None

    def _reset(self, **arguments: Any) -> None:
        self.env.reset(**arguments)
        self._next_turn()

    def _step(self, moves: dict[Any, Any]) -> None:
        self.env.step(*moves.values())
        self._next_turn()

    def _next_turn(self) -> None:
        """Collect the latest rewards, and step those agents out that are done."""
        env, self.due = self.env, []
        self._owe(env.rewards)
        while env.agents and not self.due:
            name = env.agent_selection
            if name in self.left:
                raise _came_back(name)
            ends = env.terminations[name], env.truncations[name]
            self._answer(name, env.observe(name), *ends, env.infos.get(name))
            if any(ends):
                env.step(None)


def _observation_of(name: Any, seen: dict[Any, Any]) -> Any:
    if name not in seen:
        raise InputError(
            f"The agent {name} is in env.agents, but has no observation. Return one for each "
            "agent that is to act."
        )
    return seen[name]


def _came_back(name: Any) -> InputError:
    return InputError(
        f"The agent {name} is to act after its episode has ended, which PettingZoo does not allow. "
        "Keep it from terminating, or let it come back under another of possible_agents."
    )

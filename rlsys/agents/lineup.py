"""Who plays each agent in an evaluation, a collection or a replay."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rlsys.agents.fixed import fixed_players, stored_files
from rlsys.agents.rivalry import teams_of
from rlsys.agents.roster import Agents, Roster
from rlsys.agents.seating import Seat, Seating
from rlsys.agents.view import View
from rlsys.envs.batch import BatchEnv
from rlsys.envs.factory import EnvFactory
from rlsys.job.agents import AgentsConfig
from rlsys.job.schema import Job
from rlsys.sampling.players import Learned, Player, Scripted


@dataclass(frozen=True)
class Lineup(Player):
    """One player's agents, which are scored, with whoever plays the others."""

    player: Learned | Scripted
    env_factory: EnvFactory
    roster: Roster
    #: Who plays which agents, and whether they are fixed, and so always sample their actions.
    seats: Sequence[tuple[Learned | Scripted, Agents, bool]]
    own: Agents
    #: The policies whose episodes are collected.
    recorded: Sequence[str]

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.player.name

    @property
    def learned(self) -> Learned | None:
        return self.player.learned

    @property
    def chosen_on(self) -> int:  # type: ignore[override]
        return max(player.chosen_on for player, *_ in self.seats)

    @property
    def references(self) -> list[str]:
        return [name for player, *_ in self.seats for name in player.references]

    @property
    def scored(self) -> np.ndarray:
        return np.isin(np.arange(len(self.roster.names)), self.own)

    def spaces(self, env: BatchEnv) -> Any:
        return View(env, self.roster.agents_of(self.recorded[0]))

    def build(self, env: Any, env_id: str, greedy: bool) -> Seating:
        seats, usual = list[Seat](), [0] * env.agents
        for player, agents, fixed in self.seats:
            for agent in agents:
                usual[agent] = len(seats)
            view = View(env, agents)
            seats.append(Seat(player.build(view, env_id, greedy and not fixed), view, env.agents))
        recorded = [View(env, self.roster.agents_of(policy)) for policy in self.recorded]
        return Seating(seats, usual, env.action_space, recorded)

    def only(self, policy: str) -> "Lineup":
        """Record one policy's episodes."""
        return replace(self, recorded=[policy])


class Lineups:
    """Seats players in a job's game. Args: `players` may hold the weights of its fixed ones."""

    def __init__(self, job: Job, env_factory: EnvFactory, players: Sequence[Player]) -> None:
        self._config, self._env_factory = job.agents or AgentsConfig(), env_factory
        with closing(env_factory.build()) as env:
            self.roster = roster = Roster.of(self._config, env.layout)
        known: dict[str, bytes] = {}
        for learned in filter(None, (player.learned for player in reversed(players))):
            known |= learned.inputs
        self._fixed = fixed_players(roster, job.folder, stored_files(roster, job.folder, known))

    @cached_property
    def teams(self) -> list[Agents]:
        """Those that compete, or none."""
        with closing(self._env_factory.build()) as env:
            return teams_of(self._config, self.roster, env)

    def alone(self, player: Any) -> Lineup:
        """It plays every agent that is not fixed."""
        return self._lineup(player, self.roster.free, {})

    def against(self, player: Any, opponent: Any, team: Agents) -> Lineup:
        others = tuple(agent for agent in self.roster.free if agent not in team)
        return self._lineup(player, team, {others: opponent})

    def _lineup(self, player: Any, own: Agents, others: Mapping[Agents, Any]) -> Lineup:
        roster = self.roster
        seats = [(each, roster.agents_of(policy), True) for policy, each in self._fixed.items()]
        for agents, who in {own: player, **others}.items():
            groups: dict[tuple[str, int], tuple[Any, list[int]]] = {}
            for agent in agents:
                one = who.playing(roster.names[agent], or_any=True) if who.learned else who
                groups.setdefault((roster.policies[agent], id(one)), (one, []))[1].append(agent)
            seats += [(one, tuple(played), False) for one, played in groups.values()]
        return Lineup(player, self._env_factory, roster, seats, own, roster.learned)

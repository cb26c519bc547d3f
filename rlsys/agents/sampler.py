"""On a worker: games in which several policies, fixed players and opponents take part."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from rlsys.agents.league import FIRST_SNAPSHOT, RANDOM, SELF
from rlsys.agents.ratings import TALLY, tally
from rlsys.agents.roster import Agents, Roster
from rlsys.agents.seating import Seat, Seating
from rlsys.agents.view import View
from rlsys.core.data import Parameters
from rlsys.core.scenarios import Scenario
from rlsys.envs.batch import BatchEnv
from rlsys.policies.policy import Policy, parts_of
from rlsys.policies.scripted import RandomController
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.lanes import Lanes, SegmentRequest
from rlsys.sampling.places import LaneShard, Place
from rlsys.sampling.players import Learned, Scripted
from rlsys.sampling.rollout import roll_out
from rlsys.sampling.sampler import Sampler
from rlsys.sampling.segments import Segment
from rlsys.sampling.statistics import EpisodeStatistics
from rlsys.sampling.stepping import Stepper
from rlsys.sampling.task import Task


@dataclass(frozen=True)
class Players:
    """Who takes part in training's games."""

    roster: Roster
    #: The game's common action space, and by policy id the views and the fixed players.
    actions: Any
    views: Mapping[str, View]
    fixed: Mapping[str, Learned | Scripted]
    #: The teams, if there is an opponent pool, and the size of that.
    teams: Sequence[Agents]
    opponents: int


class TrainingSeating(Seating):
    """Its seats are the learned policies, then the same for each opponent, and then the fixed."""

    def __init__(self, players: Players, task: Task, greedy: bool) -> None:
        roster, views, specs = players.roster, players.views, task.policies
        controllers: list[tuple[Any, str]] = [(Policy(specs[p], greedy=greedy), p) for p in specs]
        self.learned, self._teams = len(specs), players.teams
        if players.teams:
            controllers += [(RandomController(views[p].action_space), p) for p in specs]
            pool = [policy for _ in range(players.opponents) for policy in specs]
            controllers += [(Policy(specs[policy], greedy=False), policy) for policy in pool]
        usual = {policy: number for number, policy in enumerate(specs)}
        for policy, player in players.fixed.items():
            usual[policy] = len(controllers)
            controllers.append((player.build(views[policy], task.env_factory.id, False), policy))
        seats = [Seat(each, views[policy], len(roster.names)) for each, policy in controllers]
        super().__init__(seats, [usual[policy] for policy in roster.policies], players.actions)
        self._shares: list[float] | None = None
        self.distribution = SimpleNamespace(
            normal_noise=False, width=0, log_probability=self._log_probabilities
        )

    def load(self, parameters: Parameters, opponent: int = SELF) -> None:
        policies = [seat.controller for seat in self.seats[opponent * self.learned :]]
        policies = policies[: self.learned]
        for policy, own in zip(policies, parts_of(parameters, policies), strict=True):
            policy.load(own)

    def load_league(self, league: dict[str, Any] | None) -> None:
        """Without this, the learned policies play against random play, as each team in turn."""
        if league:
            self._shares = np.cumsum(league["shares"])[:-1].tolist()
            for number, parameters in enumerate(league["snapshots"], FIRST_SNAPSHOT):
                self.load(parameters, number)

    def seat_for(self, scenario: Any) -> int:
        usual = self.usual[scenario.agent]
        if not self._teams or usual >= self.learned:
            return usual
        opponent, team = self._match(scenario)
        return usual if scenario.agent in self._teams[team] else opponent * self.learned + usual

    def scored(self, indices: np.ndarray) -> np.ndarray:
        """Flag the learned policies' agents in the games of an evaluation."""
        agents = np.arange(self.agents)
        if not self._teams:
            return np.array(self.usual) < self.learned
        return np.array([np.isin(agents, team) for team in self._teams])[indices % len(self._teams)]

    def _match(self, scenario: Any) -> tuple[int, int]:
        """Return the opponent of a game, and the team that the present policy plays."""
        if self._shares is None:
            return RANDOM, scenario.index % len(self._teams)
        # A hash takes a twentieth of the time that seeding a generator would, for every game.
        name = f"{scenario.seed} {scenario.purpose:d} {scenario.index}".encode()
        team, draw = divmod(int.from_bytes(blake2b(name, digest_size=8).digest()), 2**32)
        return bisect(self._shares, draw / 2**32), team % len(self._teams)

    def _log_probabilities(self, outputs: np.ndarray, samples: np.ndarray) -> np.ndarray:
        found = np.zeros(len(outputs))
        for number, seat in enumerate(self.seats[: self.learned], 1):
            if len(at := np.flatnonzero(outputs[:, 0] == number)):
                own = seat.decision(outputs[at], samples[at])
                found[at] = seat.controller.distribution.log_probability(*own[1:])
        return found


class Result(NamedTuple):
    """A whole game, with the position of each agent's seat and its return."""

    scenario: int
    seats: list[int]
    returns: list[float]


class GameLanes(Lanes):
    """Only the learned policies' steps are valid. With a pool, returns are against random play."""

    policy: Any

    def play(self, shard: LaneShard, place: Place, request: SegmentRequest) -> list[Segment]:
        self.policy.load_league(request.context)
        self._results: dict[int, Result] = {}
        return super().play(shard, place, request)

    def _restart(self, rows: np.ndarray, stepper: Stepper) -> tuple[np.ndarray, np.ndarray]:
        self._note(rows)
        return super()._restart(rows, stepper)

    def _note(self, rows: np.ndarray) -> None:
        seats = self.policy.memory["seat"][self._own] - 1
        for game in rows.reshape(-1, self.env.agents):
            index, returns = self._scenario(int(game[0])).index, self._rows["returns"][game]
            self._results[index] = Result(index, seats[game].tolist(), returns.tolist())

    def _segment(self, rows: np.ndarray, stepper: Stepper, diverged: bool) -> Segment:
        self._results = {}
        segment, learned = super()._segment(rows, stepper, diverged), self.policy.learned
        over = set(self._results)
        self._note(rows)
        seats = segment.logits[..., 0]
        segment.batch.valid[(seats < 1) | (seats > learned)] = False
        lasts = {ending.scenario: ending.t for ending in segment.endings}
        whole = {e.scenario for e in segment.endings if e.whole and e.t == lasts[e.scenario]}
        whole -= {ending.scenario for ending in segment.endings if ending.fault}
        endings, uncounted = [], 0
        for ending in segment.endings:
            seated = self._results[ending.scenario].seats
            counts = seated[ending.row % len(seated)] < learned and (
                not self._request.context or RANDOM in (seat // learned for seat in seated)
            )
            uncounted += ending.whole and not (counts or ending.fault)
            endings.append(ending._replace(whole=ending.whole and counts))
        results = [self._results[index] for index in over & whole]
        return segment._replace(endings=endings, notes=(uncounted, results))


class GameSampler(Sampler):
    def __init__(self, task: Task, discount: float, players: Players) -> None:
        super().__init__(task, discount)
        self._players = players

    def new_policy(self, greedy: bool) -> Any:
        return TrainingSeating(self._players, self._task, greedy)

    def measure(
        self, env: BatchEnv, policy: Any, scenarios: Sequence[Scenario], horizon: int
    ) -> Episodes:
        played = roll_out(env, policy, scenarios, horizon, keep_observations=False)
        return Episodes.of(played, policy.scored)

    def _new_lanes(self, env: BatchEnv, shard: LaneShard, own: range) -> Lanes:
        return GameLanes(env, self.new_policy(greedy=False), self._task, shard, own)

    def _reviewed(self, segments: list[Segment]) -> list[Segment]:
        """Sum each policy's returns, and the results against each opponent."""
        ids, free = self._players.roster.learned, self._players.roster.free
        sums, against = (
            np.zeros((2, len(ids))),
            np.zeros((FIRST_SNAPSHOT + self._players.opponents, TALLY)),
        )
        for _, seats, returns in sorted(each for part in segments for each in part.notes[1]):
            own = [agent for agent in free if seats[agent] < len(ids)]
            for agent in own:
                sums[:, seats[agent]] += returns[agent], 1
            if others := [agent for agent in free if agent not in own]:
                ours, theirs = (sum(returns[n] for n in side) / len(side) for side in (own, others))
                against[seats[others[0]] // len(ids)] += tally(ours - theirs)
        counts: Any = {"policy_returns": sums.ravel().tolist(), "against": against.ravel().tolist()}
        counts["episodes"] = sum(segment.notes[0] for segment in segments)
        self.add(EpisodeStatistics(counts))
        return segments

"""An algorithm for each policy of a game, all of which learn from the same games."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NoReturn

import numpy as np

from rlsys.agents import league as leagues
from rlsys.agents.central_critic import CentralBatch, CentralPPO
from rlsys.agents.ratings import TALLY
from rlsys.agents.sampler import GameSampler, Players
from rlsys.agents.self_play import SelfPlayPPO
from rlsys.agents.view import Part
from rlsys.algorithms.interface import (
    Algorithm,
    LearnerHandle,
    LearnerState,
    Metrics,
    Results,
    State,
)
from rlsys.algorithms.parts import Parts
from rlsys.algorithms.ppo.algorithm import PPO
from rlsys.core.data import Parameters, plain_copy
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Purpose, Shard
from rlsys.envs.batch import BatchEnv
from rlsys.job.agents import AgentsConfig
from rlsys.policies.policy import joined, parts_of
from rlsys.sampling.batch import Batch
from rlsys.sampling.rollout import roll_out
from rlsys.sampling.task import Task
from rlsys.training.buffer_needs import BufferNeeds, needs_of


@dataclass(frozen=True)
class MultiAgentConfig:
    #: The job's algorithm, with its config.
    kind: type[Algorithm]
    config: Any
    agents: AgentsConfig
    players: Players
    #: What a central critic reads, and its width.
    state: tuple[Part, int] | None


class _CentralSelfPlayPPO(CentralPPO, SelfPlayPPO):
    pass


class MultiAgent(Algorithm):
    """The run's policy is the learned policies' parameters, end to end."""

    config: MultiAgentConfig
    sampler: GameSampler
    uses_lanes = True

    def __init__(self, config: MultiAgentConfig, task: Task) -> None:
        super().__init__(config, task)
        self.sampler = GameSampler(task, getattr(config.config, "discount", 1), config.players)
        self._members = {policy: self._member(spec) for policy, spec in task.policies.items()}
        self._first, self.samples = next(iter(self._members.values())), config.kind.samples
        if config.players.teams:  # The return against random play soon stops rising.
            self.score, self.maximises = "rating", False

    @property
    def parts(self) -> int:
        return self._first.parts

    @property
    def gpus(self) -> float:
        return self._first.gpus

    def first_state(self, parameters: Parameters) -> State:
        states = {
            p: self._members[p].first_state(own) for p, own in self._split(parameters).items()
        }
        return self._state(states, leagues.new_league() if self.config.players.teams else None)

    def new_learner(self, parameters: Parameters) -> LearnerState:
        return {
            f"{policy}/{key}": value
            for policy, own in self._split(parameters).items()
            for key, value in self._members[policy].new_learner(own).items()
        }

    def iterate(self, state: State, on: Any) -> tuple[State, Metrics]:
        """Each algorithm's iteration runs as far as its `sample`, and then again with the games."""
        own, league = self._split(state["policy"]), state["league"]
        states = {policy: state["members"][policy] | {"policy": own[policy]} for policy in own}
        asked = [self._asked(policy, states[policy], on) for policy in own]
        options = asked[0].options
        if league:
            shares = leagues.shares(league, on.steps)
            options = options | {"context": {"shares": shares, "snapshots": league["snapshots"]}}
        playing = joined([each.parameters for each in asked])
        games, metrics = on.sample(playing, **options), Metrics()
        counts = on.totals().counts
        sums = np.reshape(counts["policy_returns"], (2, -1))
        for policy, total, episodes in zip(own, *sums, strict=True):
            executor = _MemberExecutor(on, self, policy, games)
            states[policy], found = self._members[policy].iterate(states[policy], executor)
            if len(own) > 1:
                found = {"return": total / episodes if episodes else None} | found
            metrics |= {f"{policy}/{k}" if len(own) > 1 else k: v for k, v in found.items()}
        if league:
            against = np.reshape(counts["against"], (-1, TALLY))[leagues.RANDOM :]
            league = leagues.with_results(league, against[: len(league["ratings"])])
            metrics |= leagues.metrics(league)
            size, least = self.config.players.opponents, self.config.agents.snapshot_steps
            league = leagues.with_snapshot(league, playing, on.steps, size, least)
        return self._state(states, league), metrics

    def learn_as(self, policy: str, method: str, learners: list[int], *arguments: Any) -> Any:
        """In the learner: call one policy's algorithm with its own steps and its own state.

        Args:
            learners: The positions of the arguments that are the learner's state.
        """
        given, prefix = [self._own(policy, each) for each in arguments], f"{policy}/"
        whole = arguments[learners[0]] if learners else {}
        own = {k.removeprefix(prefix): whole.pop(k) for k in list(whole) if k.startswith(prefix)}
        given = [own if at in learners else each for at, each in enumerate(given)]
        try:
            return getattr(self._members[policy], method)(*given)
        finally:
            whole.update({prefix + key: value for key, value in own.items()})

    def require_memory(self, parameters: Parameters, env: BatchEnv, steps: int) -> None:
        """Refuse replay buffers that cannot fit together, as measured on a game's first steps."""
        seating = self.sampler.new_policy(greedy=False)
        needs: list[BufferNeeds] = []
        seating.load(parameters)
        scenarios = Shard(self.task.seed, Purpose.PROBE, 0, 2).scenarios()
        played = roll_out(env, seating, scenarios, min(env.horizon, 4 * env.agents))
        for member, seat in zip(self._members.values(), seating.seats, strict=False):
            if (own := seat.view.episodes(played)).scenarios:
                decision = own.decision._replace(samples=seat.samples(own.decision.samples))
                shapes = seat.view.action_space, len(seat.view.agents)
                needs.append(needs_of(member, replace(own, decision=decision), *shapes, steps))
        if needs:
            memory, full = sum(n.memory_bytes for n in needs), sum(n.full_bytes for n in needs)
            needs[0]._replace(memory_bytes=memory, full_bytes=full).require_memory()

    def close(self) -> None:
        super().close()
        for member in self._members.values():
            member.close()

    def _member(self, spec: Any) -> Algorithm:
        config, task = self.config, replace(self.task, policy=spec, policies={})
        self_play = config.kind is PPO and bool(config.players.teams)
        if config.state:
            kind = _CentralSelfPlayPPO if self_play else CentralPPO
            member: Algorithm = kind(config.config, task, config.state[1])
        else:
            member = (SelfPlayPPO if self_play else config.kind)(config.config, task)
        if isinstance(member, SelfPlayPPO):
            member.agents = config.agents
        return member

    def _split(self, parameters: Parameters) -> dict[str, Parameters]:
        policies = [member.policy for member in self._members.values()]
        return dict(zip(self._members, parts_of(parameters, policies), strict=True))

    def _state(self, states: dict[str, State], league: Any) -> State:
        policy = joined([state.pop("policy") for state in states.values()])
        return {"policy": policy, "members": states, "league": league}

    def _asked(self, policy: str, state: State, on: Any) -> "_SampleAskedError":
        try:
            self._members[policy].iterate(
                plain_copy(state), _MemberExecutor(on, self, policy, None)
            )
        except _SampleAskedError as asked:
            return asked
        return _refuse()

    def _own(self, policy: str, given: Any) -> Any:
        """Return the steps of a policy's agents, as an environment of their own would give them."""
        if isinstance(given, Parts):
            return replace(given, batches=[self._own(policy, batch) for batch in given.batches])
        if not isinstance(given, Batch):
            return given
        view, agents = self.config.players.views[policy], len(self.config.players.roster.names)
        seat = self.sampler.policy.seats[list(self._members).index(policy)]  # type: ignore[attr-defined]
        lanes = np.flatnonzero(np.isin(np.arange(given.at.shape[1]) % agents, view.agents))
        batch = given.compact(lanes, since=int(given.valid[:, lanes].any(axis=1).argmax()))
        actions = view.actions(np.concatenate(batch.actions))
        own: Any = {field.name: getattr(batch, field.name) for field in fields(batch)} | {
            "features": view.observations(batch.features),
            "hidden_states": np.ascontiguousarray(batch.hidden_states[:, : seat.hidden_width]),
            "samples": seat.samples(batch.samples),
            "actions": actions.reshape(*batch.at.shape, *actions.shape[1:]),
            "masks": np.ascontiguousarray(batch.masks[..., view.flags]),
            "next_masks": np.ascontiguousarray(batch.next_masks[..., view.flags]),
            "space": view.observation_space,
        }
        if self.config.state:
            return CentralBatch(**own, states=self.config.state[0].of(batch.features[:]))
        return Batch(**own)


class _SampleAskedError(Exception):
    def __init__(self, parameters: Parameters, options: dict[str, Any]) -> None:
        self.parameters, self.options = parameters, options


class _MemberExecutor:
    """What one policy's algorithm is given. Its `games` are None until all have asked."""

    def __init__(self, on: Any, whole: MultiAgent, policy: str, games: Results | None) -> None:
        self._on, self._whole, self._policy, self._games = on, whole, policy, games
        self.iteration, self.steps, self.guidance = on.iteration, on.steps, on.guidance
        self.learner, self.split = on.learner, on.split

    def sample(self, parameters: Parameters, **options: Any) -> Results:
        if options.get("drift"):
            raise InputError(
                "Only one policy, without opponents, can drift. Remove algorithm.drift."
            )
        if self._games is None:
            raise _SampleAskedError(parameters, options)
        return self._games

    def learn(self, method: Callable[..., Any], *arguments: Any) -> Any:
        if self._games is None:
            _refuse()
        learners = [at for at, each in enumerate(arguments) if isinstance(each, LearnerHandle)]
        call = self._policy, method.__name__, learners
        return self._on.learn(self._whole.learn_as, *call, *arguments)

    def __getattr__(self, name: str) -> NoReturn:
        _refuse()


def _refuse() -> NoReturn:
    raise InputError(
        "With several policies, fixed players or an opponent pool, an algorithm must call "
        "on.sample first in every iteration, and then only on.split and on.learn. Change it, or "
        "use ppo."
    )

"""The `Sampler`: on a worker, it owns the environments, and plays episodes or segments."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from rlsys.core.data import Parameters
from rlsys.core.division import divided
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Scenario, Shard
from rlsys.envs.batch import BatchEnv
from rlsys.envs.native import VectorBatch
from rlsys.policies.policy import Policy
from rlsys.sampling import info_sums
from rlsys.sampling.batch import Batch
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.guide import Stretch
from rlsys.sampling.lanes import Lanes, SegmentRequest
from rlsys.sampling.places import LaneShard, PlaceNote, first_place, unpack
from rlsys.sampling.rollout import Rollout, play_some, roll_out
from rlsys.sampling.segments import Segment, finish
from rlsys.sampling.statistics import EpisodeStatistics
from rlsys.sampling.task import Task
from rlsys.sampling.vector_lanes import VectorLanes

T = TypeVar("T")


class NothingKeptError(Exception):
    """Every episode was dropped, so there is no result."""


class Sampler:
    """Its environments are only a cache: each result follows from the arguments of its call.

    Args:
        discount: The algorithm's, which a guide's shaping may depend on.
    """

    def __init__(self, task: Task, discount: float = 1.0) -> None:
        self._task, self._discount = task, discount
        #: Of what was played since `begin`.
        self.statistics = EpisodeStatistics()
        #: The simulators of lanes, by their shard's first lane and their rows in it, with the
        #: segment that they last played.
        self._lanes: dict[tuple[int, range], tuple[Lanes, int]] = {}

    @cached_property
    def policy(self) -> Policy:
        return self.new_policy(greedy=False)

    def new_policy(self, greedy: bool) -> Policy:
        return Policy(self._task.policy, greedy=greedy)

    @cached_property
    def env(self) -> BatchEnv:
        """That of whole episodes."""
        return self._new_env()

    def episodes(self, parameters: Parameters, shard: Shard) -> Rollout:
        """Play a shard's episodes, count them and shape them. Dropped ones are left out."""
        if not (isinstance(parameters, Parameters) and isinstance(shard, Shard)):
            raise InputError(
                f"play() was given a {type(parameters).__name__} and a {type(shard).__name__}. "
                'Give it Parameters, such as state["policy"], and one of self.shards(on.iteration).'
            )
        self.policy.load(parameters._replace(weights=np.asarray(parameters.weights, np.float32)))
        played = self.roll_out(self.policy, shard.scenarios())
        self.count(played)
        if len(played.faults) == len(played.scenarios):
            raise NothingKeptError
        rollout, shaping = self.shape(played.own_steps())
        self.add(shaping)
        return rollout

    def segments(self, request: SegmentRequest, shard: LaneShard) -> tuple[Batch, PlaceNote]:
        """Play on in a shard's lanes. Also return where they then stand."""
        env = self._any_env()
        if shard.place:
            place = unpack(shard.place)
        else:
            place = first_place(shard.rows * env.agents, self.policy.distribution.width)

        def play(own: range) -> list[Segment]:
            return self._lanes_of(shard, own, place["segments"]).play(shard, place, request)

        parts = self._divided(
            shard.rows, play, lambda some: sum(s.seconds["simulator"] for s in some), env
        )
        self.policy.load(request.policy)
        segments = [segment for part in parts for segment in part]
        batch, after, statistics = finish(
            self._reviewed(segments),
            place,
            shard.first,
            self._task,
            env,
            self.policy,
            self._discount,
        )
        self.add(statistics)
        return batch, PlaceNote.of(after)

    def roll_out(self, policy: Policy, scenarios: Sequence[Scenario], **options: Any) -> Rollout:
        """Play whole episodes, without counting or shaping them."""
        self.env.reset_options = self._task.reset_options
        play = partial(play_some, self.env, policy, scenarios, self._horizon, **options)
        return Rollout.join(self._divided(len(scenarios), play, Rollout.simulator_s, self.env))

    def measure(
        self, env: BatchEnv, policy: Policy, scenarios: Sequence[Scenario], horizon: int
    ) -> Episodes:
        """Play an evaluation during training."""
        return Episodes.of(roll_out(env, policy, scenarios, horizon, keep_observations=False))

    def count(self, played: Rollout) -> None:
        """Add episodes to the run's steps and returns."""
        kept, dropped, witness = played.own_steps(), len(played.faults), None
        ended = EpisodeStatistics.of(kept.returns, kept.lengths, kept.successes)
        if kept.scenarios:
            last = kept.padded(kept.rewards)[kept.lengths - 1, np.arange(len(kept.scenarios))]
            at_limit, masked = last[~kept.terminated], kept.action_masks is not None
            ended = ended.merge(EpisodeStatistics.of_steps(kept.rewards, at_limit, masked))
            if names := self._task.env_factory.log_info:
                ended = ended.merge(info_sums.of_episodes(names, kept))
            if self.env.divisible and not (self._task.guide and self._task.guide.chooses_starts):
                witness = kept.witness(self._horizon)
        counts: dict[str, float] = {"steps": int(played.moves.sum()), "episodes": dropped}
        counts |= {"dropped": dropped, "cut": kept.cut, "errors": played.errors}
        fault = played.first_fault()
        self.add(
            ended.merge(
                EpisodeStatistics(counts, seconds=played.seconds, fault=fault, witness=witness)
            )
        )

    def shape(self, rollout: Rollout) -> tuple[Rollout, EpisodeStatistics]:
        """Return episodes with their bonus and credit, and the guide's counts, for `add`."""
        if not self._task.guide:
            return rollout, EpisodeStatistics()
        started, ended = perf_counter(), rollout.lengths > 0
        stretch = Stretch(*rollout.language_inputs(), rollout.padded(rollout.rewards), ended)
        bonus, credit, counts, _ = self._task.guide.shape(stretch, self._discount)
        shaped = replace(rollout, bonus=bonus[rollout.mask], credit=credit[rollout.mask])
        return shaped, EpisodeStatistics(counts, seconds={"language": perf_counter() - started})

    def add(self, statistics: EpisodeStatistics) -> None:
        self.statistics = self.statistics.merge(statistics)

    def begin(self, starts: Any) -> None:
        """Begin a call of the worker. `starts` is from `Guide.starts`."""
        self.statistics = EpisodeStatistics()
        if self._task.guide:
            self._task.guide.begin(starts)

    def close(self) -> None:
        if "env" in vars(self):
            vars(self).pop("env").close()
        while self._lanes:
            self._lanes.popitem()[1][0].env.close()

    def _divided(
        self,
        rows: int,
        play: Callable[[range], T],
        simulator_s: Callable[[T], float],
        env: BatchEnv,
    ) -> list[T]:
        """As `divided`, and add what the guide's environments found, wherever they were."""
        guide = self._task.guide
        parts = divided(
            rows,
            lambda own: (play(own), guide.counts() if guide else {}),
            lambda part: simulator_s(part[0]),
            env.divisible,
        )
        for _, counts in parts if guide else ():
            self.add(EpisodeStatistics(counts))
        return [played for played, _ in parts]

    def _lanes_of(self, shard: LaneShard, own: range, number: int) -> Lanes:
        """Return the simulators that are to play the segment with that number."""
        for key in [key for key, (_, last) in self._lanes.items() if last < number - 2]:
            self._lanes.pop(key)[0].env.close()  # They have moved to another worker.
        if (key := (shard.first, own)) in self._lanes:
            lanes = self._lanes[key][0]
        else:
            lanes = self._new_lanes(vars(self).pop("env", None) or self._new_env(), shard, own)
        self._lanes[key] = lanes, number
        return lanes

    def _new_lanes(self, env: BatchEnv, shard: LaneShard, own: range) -> Lanes:
        kind: Any = VectorLanes if isinstance(env, VectorBatch) else Lanes
        return kind(env, self.new_policy(greedy=False), self._task, shard, own)

    def _reviewed(self, segments: list[Segment]) -> list[Segment]:
        """A subclass may decide here which of a shard's steps and episodes count."""
        return segments

    def _any_env(self) -> BatchEnv:
        """Return one to read the environment's traits from, without building more than needed."""
        return next((lanes.env for lanes, _ in self._lanes.values()), None) or self.env

    @property
    def _horizon(self) -> int:
        return self._task.rollout.horizon or self.env.horizon

    def _new_env(self) -> BatchEnv:
        env, guide = self._task.env_factory.build(), self._task.guide
        return guide.training_env(env) if guide else env

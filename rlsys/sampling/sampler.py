"""The `Sampler`: on a worker, it owns the environments, and plays episodes or segments."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Scenario, Shard
from rlsys.envs.batch import BatchEnv
from rlsys.policies.policy import Policy
from rlsys.sampling.batch import Batch
from rlsys.sampling.guide import Stretch
from rlsys.sampling.lanes import Lanes, LaneShard, Place, SegmentRequest
from rlsys.sampling.rollout import Rollout, roll_out
from rlsys.sampling.statistics import EpisodeStatistics
from rlsys.sampling.task import Task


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
        #: The simulators of lanes, by their first lane, with the segment that they last played.
        self._lanes: dict[int, tuple[Lanes, int]] = {}

    @cached_property
    def policy(self) -> Policy:
        return Policy(self._task.policy, greedy=False)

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
        rollout, shaping = self.shape(played.without_faults())
        self.add(shaping)
        return rollout

    def segments(self, request: SegmentRequest, shard: LaneShard) -> tuple[Batch, Place]:
        """Play on in a shard's lanes. Also return where they then stand."""
        number = shard.place["segments"] if shard.place else 0
        for first in [first for first, (_, last) in self._lanes.items() if last < number - 2]:
            self._lanes.pop(first)[0].env.close()  # They have moved to another worker.
        if shard.first in self._lanes:
            lanes = self._lanes[shard.first][0]
        else:
            lanes = Lanes(self._new_env(), self._task, self._discount)
        self._lanes[shard.first] = lanes, number
        batch, place, statistics = lanes.play(shard, request)
        self.add(statistics)
        return batch, place

    def roll_out(self, policy: Policy, scenarios: Sequence[Scenario], **options: Any) -> Rollout:
        """Play whole episodes, without counting or shaping them."""
        return roll_out(self.env, policy, scenarios, self._horizon, **options)

    def count(self, played: Rollout) -> None:
        """Add episodes to the run's steps and returns."""
        kept, dropped, witness = played.without_faults(), len(played.faults), None
        ended = EpisodeStatistics.of(kept.returns, kept.lengths, kept.successes)
        if kept.scenarios:
            last = kept.padded(kept.rewards)[kept.lengths - 1, np.arange(len(kept.scenarios))]
            at_limit, masked = last[~kept.terminated], kept.action_masks is not None
            ended = ended.merge(EpisodeStatistics.of_steps(kept.rewards, at_limit, masked))
            if not (self._task.guide and self._task.guide.chooses_starts):
                witness = kept.witness(self._horizon)
        counts: dict[str, float] = {"steps": len(played.rewards), "episodes": dropped}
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

    def end(self) -> EpisodeStatistics:
        if self._task.guide:
            self.add(EpisodeStatistics(self._task.guide.counts()))
        return self.statistics

    def close(self) -> None:
        if "env" in vars(self):
            vars(self).pop("env").close()
        while self._lanes:
            self._lanes.popitem()[1][0].env.close()

    @property
    def _horizon(self) -> int:
        return self._task.rollout.horizon or self.env.horizon

    def _new_env(self) -> BatchEnv:
        env, guide = self._task.env_factory.build(), self._task.guide
        return guide.training_env(env) if guide else env

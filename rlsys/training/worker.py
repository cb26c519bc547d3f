"""What each worker and the learner hold in training: an algorithm, whose methods they call."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from time import perf_counter
from typing import Any

import numpy as np

from rlsys.algorithms.interface import Algorithm, LearnerHandle
from rlsys.algorithms.parts import Parts
from rlsys.core.data import Parameters, detached, fingerprint
from rlsys.core.division import share
from rlsys.core.errors import InputError, LearnerLostError, RunError
from rlsys.core.global_rngs import global_generators, seeded_globals, with_seeded_globals
from rlsys.core.reduction import combine
from rlsys.core.scenarios import Shard, Stream, stream
from rlsys.envs.batch import BatchEnv
from rlsys.execution.collective import learner_group
from rlsys.execution.pool import Reply
from rlsys.execution.sums import Sums
from rlsys.policies.policy import Policy
from rlsys.policies.policy import joined as joined_parameters
from rlsys.repro.probe import probe
from rlsys.sampling.batch import Batch
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.lanes import SegmentRequest
from rlsys.sampling.places import lane_shards
from rlsys.sampling.sampler import NothingKeptError
from rlsys.sampling.statistics import EpisodeStatistics
from rlsys.sampling.task import Task
from rlsys.sampling.witness import Witness
from rlsys.training.learner import Learner
from rlsys.training.messages import SEGMENTS, Item, MethodCall, Note, Slot
from rlsys.training.setup import Setup


class TrainingWorker:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.algorithm = setup.build()
        # Whatever its body needs is loaded now, and so is limited to one thread with the rest.
        self._policies = {False: self.algorithm.policy}
        self._own_env: BatchEnv | None = None
        #: The run's, and an audit's.
        self._learners = {False: Learner(), True: Learner()}

    def call(self, call: MethodCall, item: Item) -> Reply:
        with self._maker(call) as algorithm:
            return _call(algorithm, call, item)

    def learn(self, call: MethodCall, *inputs: Any) -> tuple[Any, float, str | None]:
        """Also return the time that it took, and the GPU if one was used."""
        started = perf_counter()

        # Copies may be changed, and are aligned alike however they travelled.
        def given(argument: Any) -> Any:
            if isinstance(argument, LearnerHandle):
                return learner.use(algorithm, argument)
            if not isinstance(argument, Slot):
                return deepcopy(argument)
            results, task = inputs[argument.number], self._setup.task
            if argument.sampled:
                return split(results, argument, task) if argument.parts else joined(results, task)
            listed = type(results) is list
            return deepcopy([each for each in results if each is not None] if listed else results)

        # What is not finite gets an error of its own.
        with self._maker(call) as algorithm, np.errstate(all="ignore"):
            method, learner = getattr(algorithm, call.method), self._learners[call.fresh]
            if call.uses is None:
                result = with_seeded_globals(call.seed, lambda: method(*map(given, call.shared)))
            else:
                learner.count(call.uses)
                arguments = list(map(given, call.shared))
                with seeded_globals(call.seed) as seeded:
                    result = method(*arguments)
                if len(global_generators()) > len(seeded):  # Only a restart can repeat this call.
                    raise LearnerLostError("It loaded a library whose generator was not seeded.")
        return detached(result), perf_counter() - started, _gpu_in_use()

    def load_learner(self, given: tuple[bool, dict[str, Any], dict[str, bytes]]) -> None:
        self._learners[given[0]].load(*given[1:])

    def save_learner(self, given: tuple[int, set[str]]) -> tuple[dict[str, Any], dict[str, bytes]]:
        return self._learners[False].save(*given)

    def merge(self, _: None, *results: Any) -> Any:
        try:
            return with_seeded_globals(0, lambda: combine(deepcopy(results)))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"on.reduce cannot add the algorithm's results: {error}. Return numbers or arrays "
                "of one shape, alone or in containers, or objects with a merge(other) method."
            ) from error

    def evaluate(self, request: tuple[Parameters, int | None, bool], shard: Shard) -> Episodes:
        """Play with the given parameters and horizon, greedily or not."""
        (parameters, horizon, greedy), env = request, self._real_env
        if greedy not in self._policies:
            self._policies[greedy] = self.algorithm.sampler.new_policy(greedy)
        policy, horizon = self._policies[greedy], horizon or env.horizon
        policy.load(parameters)
        return self.algorithm.sampler.measure(env, policy, shard.scenarios(), horizon)

    def probe(self) -> str:
        """Fingerprint a few steps and their backward pass, under weights that are not zero."""
        task, policy = self._setup.task, self.algorithm.policy
        generator = stream(task.seed, Stream.WEIGHTS, 2)
        each = [Policy(spec) for spec in task.policies.values()] or [policy]
        weights, moments = joined_parameters([one.initial(generator) for one in each])
        nudge = 0.01 * generator.standard_normal(len(weights), np.float32)
        policy.load(Parameters(weights + nudge, moments))
        rollout = probe(self._real_env, policy, task.seed, task.rollout)
        if task.policies:
            return fingerprint(rollout)
        rollout = rollout.own_steps() if rollout.moved is not None else rollout
        actions, outputs, _ = rollout.decision
        assert outputs is not None
        inputs = policy.inputs(policy.features(rollout.observations, actions, rollout.mask))
        backward = policy.network.gradients(inputs[rollout.acted_on], rollout.mask, [outputs])
        return fingerprint([rollout, backward])

    def retrace(self, _: None, witness: Witness) -> bool:
        with closing(self._setup.task.env_factory.build()) as env:
            return witness.repeats(env)

    def close(self) -> None:
        self.algorithm.close()
        if self._own_env:
            self._own_env.close()

    @property
    def _real_env(self) -> BatchEnv:
        """Its episodes start at the real start, and get no help."""
        task = self._setup.task
        if not (task.guide and task.guide.chooses_starts):
            return self.algorithm.sampler.env
        self._own_env = self._own_env or task.guide.evaluation_env(task.env_factory.build())
        return self._own_env

    @contextmanager
    def _maker(self, call: MethodCall) -> Iterator[Algorithm]:
        if not call.fresh:
            yield self.algorithm
            return
        try:
            with closing(self._setup.build()) as fresh:
                yield fresh
        except LearnerLostError:
            raise
        except Exception as error:  # This is no fault of the worker's, and gets no second try.
            raise RunError(f"{type(error).__name__}: {error}") from None


def joined(batches: Sequence[Batch], task: Task) -> Batch:
    """Return a copy of them all, side by side."""
    return Batch.join(batches, None if task.policy.belief else task.policy.observation_space)


def split(batches: Sequence[Batch], slot: Slot, task: Task) -> Parts:
    """Cut this learner process's parts out of the batches of the shards that it was sent."""
    group, rollout = learner_group(), task.rollout
    numbers = share(slot.parts, group.rank, group.size)
    positions = slot.shards(rollout, group.rank, group.size)
    held = lane_shards(rollout)[positions.start : positions.stop]

    def pieces(lanes: range) -> Iterator[Batch]:
        for shard, batch in zip(held, batches, strict=True):
            start, stop = (
                max(lanes.start - shard.first, 0),
                min(lanes.stop - shard.first, shard.rows),
            )
            agents = batch.at.shape[1] // shard.rows
            if stop - start == shard.rows:
                yield batch
            elif start < stop:
                yield batch.compact(slice(start * agents, stop * agents))

    parts = [list(pieces(share(rollout.lanes, number, slot.parts))) for number in numbers]
    return Parts([joined(part, task) for part in parts], numbers, slot.parts)


def _call(algorithm: Algorithm, call: MethodCall, item: Item) -> Reply:
    def once() -> Reply:
        algorithm.sampler.begin(call.starts)
        if call.method == SEGMENTS:
            return Reply(*algorithm.sampler.segments(SegmentRequest(**call.shared), item.item))
        # Copies may be changed, and are aligned alike however they travelled.
        shared, own_item = deepcopy((call.shared, item.item))
        try:
            return Reply.of(getattr(algorithm, call.method)(shared, own_item))
        except NothingKeptError:
            return Reply(None, None)

    started = perf_counter()
    value, own = with_seeded_globals(call.seed + item.position, once)
    played = algorithm.sampler.statistics
    rest = perf_counter() - started - sum(played.seconds.values())
    mark = fingerprint([value, own, played]) if item.marked and played.counts.get("steps") else None
    played = played.merge(EpisodeStatistics(seconds={"gradient": rest}))
    sums = Sums(None, {(0, call.earlier + item.position): played})
    empty = value is None and "dropped" in played.counts
    return Reply(detached(value), Note([detached(own)], sums, empty, played.fault, mark))


def _gpu_in_use() -> str | None:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}"
    return None

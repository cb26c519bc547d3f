"""What each worker and the learner hold in training: an algorithm, whose methods they call."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from rlsys.algorithms.interface import Algorithm, AlgorithmConfig, NothingKeptError, Task
from rlsys.core.data import Parameters, detached, fingerprint
from rlsys.core.errors import InputError, RunError
from rlsys.core.global_rngs import with_seeded_globals
from rlsys.core.scenarios import Shard, Shards, Stream, stream
from rlsys.core.tree import combine
from rlsys.envs.batch import BatchEnv
from rlsys.envs.batch_wrapper import until
from rlsys.execution.pool import Reply
from rlsys.execution.sums import Sums
from rlsys.policies.policy import Policy
from rlsys.repro.probe import probe
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.rollout import roll_out
from rlsys.sampling.statistics import EpisodeStatistics
from rlsys.sampling.witness import Witness


@dataclass(frozen=True)
class Setup:
    kind: type[Algorithm]
    config: AlgorithmConfig
    task: Task

    def build(self) -> Algorithm:
        return self.kind(self.config, self.task)


class Call(NamedTuple):
    method: str
    shared: Any
    #: Of the global generators, for an algorithm that draws from them.
    seed: int
    #: Whether it is part of an audit, and so made by a new algorithm.
    fresh: bool = False
    #: How many items the iteration's earlier maps had. One tree adds the tallies of them all.
    earlier: int = 0
    #: Where episodes start and what failing costs, if the job follows a route.
    lesson: Any = None


@dataclass(frozen=True)
class Item:
    position: int
    item: Any
    #: Whether its result is fingerprinted, for an audit to compare with.
    marked: bool

    def __str__(self) -> str:
        return str(self.item)[:100]


@dataclass(frozen=True)
class Items(Sequence[Item]):
    """Each is made where it is handed out, and a slice is as cheap to send as can be."""

    by_position: Any
    positions: range
    marked: int

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> Any:
        chosen, known = self.positions[index], self.by_position
        if isinstance(chosen, int):
            return Item(chosen, known[chosen], chosen == self.marked)
        kept = known if isinstance(known, Shards) else {p: known[p] for p in chosen}
        return Items(kept, chosen, self.marked)


class Note(NamedTuple):
    """What the driver hears of a call, or of several neighbours."""

    own: list[Any]
    tallies: Sums
    empty: bool
    #: The first non-finite quantity.
    fault: str | None
    #: Of the marked call, if it played anything.
    fingerprint: str | None

    def merge(self, other: "Note") -> "Note":
        return Note(
            self.own + other.own,
            self.tallies.merge(other.tallies),
            self.empty and other.empty,
            self.fault or other.fault,
            self.fingerprint or other.fingerprint,
        )


class Slot(NamedTuple):
    """Stands among the learner's arguments for one of the results that it is sent."""

    number: int


class TrainingWorker:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.algorithm = setup.build()
        # Whatever its body needs is loaded now, and so is limited to one thread with the rest.
        self._policies = {False: self.algorithm.policy}
        self._own_env: BatchEnv | None = None

    def call(self, call: Call, item: Item) -> Reply:
        with self._maker(call) as algorithm:
            return _call(algorithm, call, item)

    def learn(self, call: Call, *inputs: Any) -> tuple[Any, float, str | None]:
        """Also return the time that it took, and the GPU if one was used."""
        started = perf_counter()
        kept = [[v for v in i if v is not None] if isinstance(i, list) else i for i in inputs]
        arguments = [kept[a.number] if isinstance(a, Slot) else a for a in call.shared]
        # What is not finite gets an error of its own.
        with self._maker(call) as algorithm, np.errstate(all="ignore"):
            method = getattr(algorithm, call.method)
            result = with_seeded_globals(call.seed, lambda: method(*deepcopy(arguments)))
        return detached(result), perf_counter() - started, _gpu_in_use()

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
            self._policies[greedy] = Policy(self._setup.task.policy, greedy=greedy)
        policy, horizon = self._policies[greedy], horizon or env.horizon
        policy.load(parameters)
        return Episodes.of(
            roll_out(env, policy, shard.scenarios(), horizon, keep_observations=False)
        )

    def probe(self) -> str:
        """Fingerprint a few steps and their backward pass, under weights that are not zero."""
        task, policy = self._setup.task, self.algorithm.policy
        generator = stream(task.seed, Stream.WEIGHTS, 2)
        weights, moments = policy.initial(generator)
        nudge = 0.01 * generator.standard_normal(len(weights), np.float32)
        policy.load(Parameters(weights + nudge, moments))
        rollout = probe(self._real_env, policy, task.seed, task.rollout)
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
        if not task.coach:
            return self.algorithm.env
        self._own_env = self._own_env or until(task.env_factory.build(), task.coach.route.until)
        return self._own_env

    @contextmanager
    def _maker(self, call: Call) -> Iterator[Algorithm]:
        if not call.fresh:
            yield self.algorithm
            return
        try:
            with closing(self._setup.build()) as fresh:
                yield fresh
        except Exception as error:  # This is no fault of the worker's, and gets no second try.
            raise RunError(f"{type(error).__name__}: {error}") from None


def _call(algorithm: Algorithm, call: Call, item: Item) -> Reply:
    def once() -> Reply:
        algorithm.tally = EpisodeStatistics()
        algorithm.course.begin(call.lesson)
        try:
            # Copies may be changed, and are aligned alike however they travelled.
            return Reply.of(getattr(algorithm, call.method)(*deepcopy((call.shared, item.item))))
        except NothingKeptError:
            return Reply(None, None)

    started = perf_counter()
    value, own = with_seeded_globals(call.seed + item.position, once)
    tally = algorithm.tally
    if call.lesson:
        tally = tally.merge(EpisodeStatistics(algorithm.course.counts()))
    rest = perf_counter() - started - sum(tally.seconds.values())
    mark = fingerprint([value, own, tally]) if item.marked and tally.counts.get("steps") else None
    tally = tally.merge(EpisodeStatistics(seconds={"gradient": rest}))
    tallies = Sums(None, {(0, call.earlier + item.position): tally})
    empty = value is None and "dropped" in tally.counts
    return Reply(detached(value), Note([detached(own)], tallies, empty, tally.fault, mark))


def _gpu_in_use() -> str | None:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}"
    return None

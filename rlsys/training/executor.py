"""The `Executor`: an algorithm's calls on a pool, with what they played counted and checked."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from math import inf
from time import perf_counter
from typing import Any

from rlsys.algorithms.interface import Algorithm, LearnerHandle, Results
from rlsys.core.data import ChunkName, Parameters, fingerprint, found_in, plain_copy
from rlsys.core.division import rows_of
from rlsys.core.errors import InputError
from rlsys.core.reduction import combine, merge
from rlsys.core.scenarios import Shard, Shards
from rlsys.execution.pool import Pool, Work
from rlsys.execution.sums import Sums
from rlsys.sampling.episodes import Episodes, non_finite
from rlsys.sampling.guide import Guidance
from rlsys.sampling.lanes import SegmentRequest
from rlsys.sampling.places import LaneShard
from rlsys.sampling.sampler import NothingKeptError
from rlsys.sampling.statistics import EpisodeStatistics
from rlsys.store.checkpoint import Checkpoint
from rlsys.training.action_logs import ActionLogs
from rlsys.training.learner_link import LearnerLink
from rlsys.training.messages import SEGMENTS, Items, MethodCall, Note, Slot
from rlsys.training.worker import joined

logger = logging.getLogger("rlsys")


@dataclass(frozen=True)
class _Round(Results):
    work: Work
    batch: Any
    #: Gets the one note of them all when that is first read, and is shared with the round's sum.
    notes: list[Note] = field(default_factory=list)
    reduced: bool = False
    #: Into how many parts `split` has cut its lanes.
    parts: int = 0

    @property
    def sampled(self) -> bool:
        return bool(self.work.shared.method == SEGMENTS)


class PoolExecutor:
    """Args: `fresh` has each call made by a new algorithm, with new environments and no caches."""

    def __init__(self, pool: Pool, algorithm: Algorithm, *, fresh: bool = False) -> None:
        self._pool, self._algorithm, self._fresh = pool, algorithm, fresh
        self._looks_ahead = not fresh
        self._ahead: _Round | None = None
        #: The steps at which the run ends, and those of the last iteration.
        self.goal, self._last_played = inf, 0.0
        #: For each method whose results have been used, whether that was only as their sum.
        self._summed: dict[str, bool] = {}
        #: The learner's GPU, once it has used one.
        self.gpu: str | None = None
        #: A finished call with its fingerprint, for an audit.
        self.marked: tuple[Work, str] | None = None

    def restart(self, snapshot: Checkpoint) -> None:
        """Go on from a checkpoint. The learner loads its state when that is first needed."""
        self.drop_ahead()
        #: The latest state that is whole, with the learner's.
        self.snapshot = snapshot
        self.link = LearnerLink(self._pool, snapshot, self._fresh)
        self._logs = ActionLogs(self._pool, self._algorithm.task.rollout, snapshot.chunks)

    def begin(self, state: Checkpoint, guidance: Guidance, starts: Sequence[Any]) -> None:
        """Args: `starts` are from `Guide.starts`."""
        self.iteration, self.steps, self.guidance = state.iteration, state.steps, guidance
        self.learner, self._starts = LearnerHandle("", state.parameters), starts
        #: Where the lanes stand, and the policy that `sample` has played them with.
        self.lanes: Any = state.lanes
        self.sampled_with: Parameters | None = None
        self._rounds: list[_Round] = []
        self.learn_calls = 0
        self._seconds: dict[str, float] = {}

    def take_snapshot(self, state: Checkpoint) -> None:
        """Add the learner's state, of which little is new, to a state between two iterations."""
        label = f"the checkpoint of {_label(self.iteration)}"
        saved, new = self.link.save(set(self.snapshot.chunks), label)
        held = self._logs.chunks | self.snapshot.chunks | new
        names = found_in([saved, state.lanes and state.lanes["logs"]], ChunkName)
        self._logs.chunks = chunks = {name.sha256: held[name.sha256] for name in names}
        self.snapshot = replace(state, learner=saved, chunks=chunks)

    def totals(self) -> EpisodeStatistics:
        """Return those of all that the iteration has played."""
        played, last = [self._read(each).statistics for each in self._rounds], self._played()
        own = Sums(last + 1, {(0, last): EpisodeStatistics(seconds=self._seconds)})
        return combine([own, *played]).total

    def end(self) -> EpisodeStatistics:
        total, self._rounds = self.totals(), []
        self._last_played = total.counts.get("steps", 0)
        return total

    def drop_ahead(self) -> None:
        if self._ahead:
            self._pool.cancel(self._ahead.batch)
        self._ahead = None

    def seed(self, *key: object) -> int:
        """Name the draws of the global generators at some point of this iteration."""
        return _seed(self._algorithm.task.seed, self.iteration, *key)

    def sample(
        self, parameters: Parameters, *, steps: int | None = None, **options: Any
    ) -> Results:
        rollout = self._algorithm.task.rollout
        lanes = self.lanes or {"places": [], "logs": [], "waiting": None}
        if not isinstance(parameters, Parameters):
            raise InputError(
                f"on.sample was given a {type(parameters).__name__}. Give it Parameters, such as "
                'state["policy"].'
            )
        newest = plain_copy(
            SegmentRequest(parameters, steps or rollout.segment, **options)._asdict()
        )
        # With a lag, this segment is played as was newest an iteration ago.
        request = newest | (lanes["waiting"] or {})
        results = self._map(SEGMENTS, request, self._logs.shards(lanes), True)
        lanes, self.sampled_with = self._logs.after(lanes, self.notes(results)), request["policy"]
        if rollout.lag:
            self._start_ahead(SEGMENTS, newest, self._logs.shards(lanes), True)
        self.lanes = lanes | {"waiting": newest if rollout.lag else None}
        return results

    def map(
        self, method: Callable[..., Any], shared: Any, items: Sequence[Any], *, sticky: bool = False
    ) -> Results:
        return self._map(self._name(method), shared, items, sticky)

    def ahead(
        self, method: Callable[..., Any], shared: Any, items: Sequence[Any], *, sticky: bool = False
    ) -> None:
        self._start_ahead(self._name(method), shared, items, sticky)

    def reduce(self, results: Any) -> Results:
        batch = self._pool.reduce(_round(results).batch)
        return replace(results, batch=batch, reduced=True)

    def split(self, results: Any, parts: int) -> Results:
        if not _round(results).sampled:
            raise InputError("on.split cuts lanes into parts. Give it what on.sample returned.")
        parts, least = min(parts, self._algorithm.task.rollout.lanes), self._pool.learner_processes
        if parts < least:
            raise InputError(f"on.split needs at least {least} part(s). Give it self.parts.")
        return replace(results, parts=parts)

    def notes(self, results: Any) -> list[Any]:
        return list(self._read(_round(results)).own)

    def gather(self, results: Any) -> Any:
        batch = self._usable(_round(results))
        if results.reduced:
            return self._pool.learn("merge", None, [batch], results.work.label)
        values = [value for value in self._pool.gather(batch) if value is not None]
        return joined(values, self._algorithm.task) if results.sampled else values

    def learn(self, method: Callable[..., Any], *arguments: Any) -> Any:
        batches: list[Any] = []
        shares, given = [], list(arguments)
        for place, argument in enumerate(arguments):
            if isinstance(argument, _Round):
                given[place] = slot = Slot(len(batches), argument.sampled, argument.parts)
                batches.append(self._usable(argument))
                shares.append(
                    slot.shares(self._algorithm.task.rollout, self._pool.learner_processes)
                )
        self.learn_calls += 1
        call = MethodCall(
            self._name(method), given, self.seed("learn", self.learn_calls), self._fresh
        )
        label, started = _label(self.iteration), perf_counter()
        if any(shares) or any(isinstance(each, LearnerHandle) for each in arguments):
            result, spent, self.gpu = self.link.use(call, batches, shares, label)
        else:
            result, spent, self.gpu = self._pool.learn("learn", call, batches, label)
        transfer = perf_counter() - started - spent
        self._seconds = merge(self._seconds, {"learner": spent, "transfer": transfer})
        return result

    def evaluate(
        self,
        parameters: Parameters,
        shards: Sequence[Shard],
        horizon: int | None,
        greedy: bool = True,
    ) -> Episodes:
        label = f"the evaluation after iteration {self.iteration}"
        work = Work("evaluate", (parameters, horizon, greedy), shards, label, rows=shards[0].rows)
        parts = self._pool.map(work)
        return Episodes.join(parts).checked(self._algorithm.task.rollout.non_finite, label)

    def _map(self, name: str, shared: Any, items: Sequence[Any], sticky: bool) -> _Round:
        work = self._work(name, shared, items, sticky, self.iteration, len(self._rounds))
        started = None
        if self._ahead and not self._rounds:
            if _same(self._ahead.work, work):
                started, self._ahead = self._ahead, None
            elif self._ahead_for == self.learner.name:
                logger.warning(
                    f"The first on.map of {work.label} has other arguments than on.ahead had, so "
                    "nothing is played ahead any more."
                )
                self._looks_ahead = False
            self.drop_ahead()
        self._rounds.append(started or _Round(work, self._pool.submit(work)))
        return self._rounds[-1]

    def _start_ahead(self, name: str, shared: Any, items: Sequence[Any], sticky: bool) -> None:
        self.drop_ahead()
        known = (each.notes[0].statistics.nodes.values() for each in self._rounds if each.notes)
        played = sum(part.counts.get("steps", 0) for parts in known for part in parts)
        # Nothing is started for an iteration that is not expected to come.
        if self._looks_ahead and self.steps + (played or self._last_played) < self.goal:
            work = self._work(name, shared, items, sticky, self.iteration + 1, 0)
            self._ahead, self._ahead_for = _Round(work, self._pool.submit(work)), self.learner.name

    def _work(
        self,
        name: str,
        shared: Any,
        items: Sequence[Any],
        sticky: bool,
        iteration: int,
        number: int,
    ) -> Work:
        # Calls may be made later, by when the algorithm may have changed what it handed over.
        if isinstance(items, Iterable) and not isinstance(items, Shards):
            items = [item if type(item) in (Shard, LaneShard) else deepcopy(item) for item in items]
        if not isinstance(items, Iterable) or not items:
            raise InputError(f"The algorithm maps {name} over no items. Give it a list of some.")
        seed = _seed(self._algorithm.task.seed, iteration, "map", number)
        wrapped = Items(items, range(len(items)), iteration % len(items))
        earlier, starts = self._played() if number else 0, self._starts[iteration > self.iteration]
        shared = shared if name == SEGMENTS else deepcopy(shared)
        call = MethodCall(name, shared, seed, self._fresh, earlier, starts)
        summed, rows = self._summed.get(name, False), rows_of(items[0])
        options: Any = {"sticky": sticky, "summed": summed, "rows": rows}
        return Work("call", call, wrapped, _label(iteration), brief=True, kind=name, **options)

    def _played(self) -> int:
        return sum(len(each.work.items) for each in self._rounds)

    def _read(self, results: _Round) -> Note:
        if not results.notes:
            note, work = combine(self._pool.notes(results.batch)), results.work
            if note.fault and self._algorithm.task.rollout.non_finite == "stop":
                raise non_finite(note.fault, work.label)
            if note.fingerprint:
                assert isinstance(work.items, Items)
                call, item = work.shared._replace(fresh=True), work.items[work.items.marked]
                again = Work("call", call, [item], work.label, rows=work.rows, kind=work.kind)
                self.marked = again, note.fingerprint
            results.notes.append(note)
        return results.notes[0]

    def _usable(self, results: _Round) -> Any:
        name = results.work.shared.method
        self._summed[name] = results.reduced and self._summed.get(name, True)
        if self._read(results).empty:
            raise NothingKeptError
        return results.batch

    def _name(self, method: Callable[..., Any]) -> str:
        name = getattr(method, "__name__", "")
        if getattr(self._algorithm, name, None) != method:
            raise InputError(
                f"The algorithm hands {method!r:.80} to its executor, which runs only the "
                "algorithm's own methods. Make it one, and pass it as self.NAME."
            )
        return name


def _round(results: Any) -> _Round:
    if not isinstance(results, _Round):
        raise InputError(
            f"The algorithm hands its executor a {type(results).__name__} in place of results. "
            "Give it what on.map returned."
        )
    return results


def _same(one: Work, other: Work) -> bool:
    """`Shards` are spelt out only if they may have been given as a list the other time."""
    if one.shared.method == other.shared.method == SEGMENTS:
        return one.items == other.items and fingerprint(one.shared) == fingerprint(other.shared)
    if fingerprint(one) == fingerprint(other):
        return True
    return len({fingerprint(replace(work, items=[*work.items])) for work in (one, other)}) == 1


def _label(iteration: int) -> str:
    return f"iteration {iteration + 1}"


def _seed(*key: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4])

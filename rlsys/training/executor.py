"""The `Executor`: an algorithm's calls on a pool, with what they played counted and checked."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from math import inf
from time import perf_counter
from typing import Any

from rlsys.algorithms.interface import Algorithm, NothingKeptError, Results
from rlsys.core.data import Parameters, fingerprint
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Shard, Shards
from rlsys.core.tree import combine, merge
from rlsys.execution.pool import Pool, Work
from rlsys.execution.sums import Sums
from rlsys.sampling.episodes import Episodes, non_finite
from rlsys.sampling.guide import Guidance
from rlsys.sampling.statistics import EpisodeStatistics
from rlsys.training.worker import Call, Items, Note, Slot

logger = logging.getLogger("rlsys")


@dataclass(frozen=True)
class _Round(Results):
    work: Work
    batch: Any
    #: Gets the one note of them all when that is first read, and is shared with the round's sum.
    notes: list[Note] = field(default_factory=list)
    reduced: bool = False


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
        self.begin(0, 0, Guidance())

    def begin(
        self, iteration: int, steps: int, guidance: Guidance, course: Sequence[Any] = (None, None)
    ) -> None:
        """Args: `course` has the `Call.lesson` of this iteration and of the next."""
        self.iteration, self.steps, self.guidance = iteration, steps, guidance
        self._course = course
        self._rounds: list[_Round] = []
        self._lessons = 0
        self._seconds: dict[str, float] = {}

    def end(self) -> EpisodeStatistics:
        """Return the totals of all that the iteration played."""
        played, last = [self._read(each).tallies for each in self._rounds], self._played()
        self._rounds = []
        total = combine(
            [Sums(last + 1, {(0, last): EpisodeStatistics(seconds=self._seconds)}), *played]
        ).total
        self._last_played = total.counts.get("steps", 0)
        return total

    def drop_ahead(self) -> None:
        if self._ahead:
            self._pool.cancel(self._ahead.batch)
        self._ahead = None

    def seed(self, *key: object) -> int:
        """Name the draws of the global generators at some point of this iteration."""
        return _seed(self._algorithm.task.seed, self.iteration, *key)

    def map(
        self, method: Callable[..., Any], shared: Any, items: Sequence[Any], *, sticky: bool = False
    ) -> Results:
        work = self._work(method, shared, items, sticky, self.iteration, len(self._rounds))
        started = None
        if self._ahead and not self._rounds:
            if _same(self._ahead.work, work):
                started, self._ahead = self._ahead, None
            else:
                logger.warning(
                    f"The first on.map of {work.label} has other arguments than on.ahead had, so "
                    "nothing is played ahead any more."
                )
                self._looks_ahead = False
                self.drop_ahead()
        self._rounds.append(started or _Round(work, self._pool.submit(work)))
        return self._rounds[-1]

    def ahead(
        self, method: Callable[..., Any], shared: Any, items: Sequence[Any], *, sticky: bool = False
    ) -> None:
        self.drop_ahead()
        known = (each.notes[0].tallies.nodes.values() for each in self._rounds if each.notes)
        played = sum(tally.counts.get("steps", 0) for tallies in known for tally in tallies)
        # Nothing is started for an iteration that is not expected to come.
        if self._looks_ahead and self.steps + (played or self._last_played) < self.goal:
            work = self._work(method, shared, items, sticky, self.iteration + 1, 0)
            self._ahead = _Round(work, self._pool.submit(work))

    def reduce(self, results: Any) -> Results:
        batch = self._pool.reduce(_round(results).batch)
        return replace(results, batch=batch, reduced=True)

    def notes(self, results: Any) -> list[Any]:
        return list(self._read(_round(results)).own)

    def gather(self, results: Any) -> Any:
        batch = self._usable(_round(results))
        if results.reduced:
            return self._pool.learn("merge", None, [batch], results.work.label)
        return [value for value in self._pool.gather(batch) if value is not None]

    def learn(self, method: Callable[..., Any], *arguments: Any) -> Any:
        batches: list[Any] = []
        given = list(arguments)
        for place, argument in enumerate(arguments):
            if isinstance(argument, _Round):
                given[place] = Slot(len(batches))
                batches.append(self._usable(argument))
        self._lessons += 1
        call = Call(self._name(method), given, self.seed("learn", self._lessons), self._fresh)
        started = perf_counter()
        result, spent, self.gpu = self._pool.learn("learn", call, batches, _label(self.iteration))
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
        parts = self._pool.map(Work("evaluate", (parameters, horizon, greedy), shards, label))
        return Episodes.join(parts).checked(self._algorithm.task.rollout.non_finite, label)

    def _work(
        self,
        method: Callable[..., Any],
        shared: Any,
        items: Sequence[Any],
        sticky: bool,
        iteration: int,
        number: int,
    ) -> Work:
        name = self._name(method)
        # Calls may be made later, by when the algorithm may have changed what it handed over.
        if isinstance(items, Iterable) and not isinstance(items, Shards):
            items = [item if type(item) is Shard else deepcopy(item) for item in items]
        if not isinstance(items, Iterable) or not items:
            raise InputError(f"The algorithm maps {name} over no items. Give it a list of some.")
        seed = _seed(self._algorithm.task.seed, iteration, "map", number)
        wrapped = Items(items, range(len(items)), iteration % len(items))
        earlier, lesson = self._played() if number else 0, self._course[iteration > self.iteration]
        call = Call(name, deepcopy(shared), seed, self._fresh, earlier, lesson)
        summed = self._summed.get(name, False)
        return Work(
            "call", call, wrapped, _label(iteration), sticky=sticky, brief=True, summed=summed
        )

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
                self.marked = Work("call", call, [item], work.label), note.fingerprint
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
    if fingerprint(one) == fingerprint(other):
        return True
    return len({fingerprint(replace(work, items=[*work.items])) for work in (one, other)}) == 1


def _label(iteration: int) -> str:
    return f"iteration {iteration + 1}"


def _seed(*key: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4])

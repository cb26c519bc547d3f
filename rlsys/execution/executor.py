"""The `Executor`: an algorithm's calls on a pool, with what they played counted and checked."""

import hashlib
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

from rlsys.algorithms.interface import Algorithm, NothingKeptError, Results
from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Shard
from rlsys.core.tree import combine, merge
from rlsys.execution.trainer import Call, Item, Note, Slot
from rlsys.rollout.episodes import Episodes, non_finite
from rlsys.rollout.pool import Pool, Work
from rlsys.rollout.shaper import Guidance
from rlsys.rollout.tally import Tally


@dataclass(frozen=True)
class _Round(Results):
    work: Work
    batch: Any
    #: Filled when they are first read, and shared with the round's sum.
    notes: list[Note] = field(default_factory=list)
    reduced: bool = False


class PoolExecutor:
    def __init__(self, pool: Pool, algorithm: Algorithm) -> None:
        self._pool, self._algorithm = pool, algorithm
        self._ahead: _Round | None = None
        #: The learner's GPU, once it has used one.
        self.gpu: str | None = None
        #: A finished call with its fingerprint, for an audit.
        self.marked: tuple[Work, str] | None = None
        self.begin(0, 0, Guidance())

    def begin(self, iteration: int, steps: int, guidance: Guidance) -> None:
        self.iteration, self.steps, self.guidance = iteration, steps, guidance
        self._rounds: list[_Round] = []
        self._lessons = 0
        self._seconds: dict[str, float] = {}

    def end(self) -> Tally:
        """Return the totals of all that the iteration played."""
        notes = [note for each in self._rounds for note in self._read(each)]
        self._rounds = []
        return combine([*(note.tally for note in notes), Tally(seconds=self._seconds)])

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
        started = None if self._rounds else self._ahead
        if started:
            self._ahead = None
        number = len(self._rounds)
        self._rounds.append(
            started or self._start(method, shared, items, sticky, self.iteration, number)
        )
        return self._rounds[-1]

    def ahead(
        self, method: Callable[..., Any], shared: Any, items: Sequence[Any], *, sticky: bool = False
    ) -> None:
        self.drop_ahead()
        self._ahead = self._start(method, shared, items, sticky, self.iteration + 1, 0)

    def reduce(self, results: Any) -> Results:
        return replace(results, batch=self._pool.reduce(results.batch), reduced=True)

    def notes(self, results: Any) -> list[Any]:
        return [note.own for note in self._read(results)]

    def gather(self, results: Any) -> Any:
        values = self._pool.gather(self._usable(results))
        return values[0] if results.reduced else [value for value in values if value is not None]

    def learn(self, method: Callable[..., Any], *arguments: Any) -> Any:
        batches: list[Any] = []
        given = list(arguments)
        for place, argument in enumerate(arguments):
            if isinstance(argument, _Round):
                given[place] = Slot(len(batches))
                batches.append(self._usable(argument))
        self._lessons += 1
        call = Call(self._name(method), given, self.seed("learn", self._lessons))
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

    def _start(
        self,
        method: Callable[..., Any],
        shared: Any,
        items: Sequence[Any],
        sticky: bool,
        iteration: int,
        number: int,
    ) -> _Round:
        if not len(items):
            raise InputError(f"The algorithm maps {method.__name__} over no items. Give it some.")
        seed = _seed(self._algorithm.task.seed, iteration, "map", number)
        marked = iteration % len(items)
        wrapped = [Item(position, item, position == marked) for position, item in enumerate(items)]
        call = Call(self._name(method), deepcopy(shared), seed)
        work = Work("call", call, wrapped, _label(iteration), sticky=sticky)
        return _Round(work, self._pool.submit(work))

    def _read(self, results: _Round) -> list[Note]:
        if not results.notes:
            notes, work = self._pool.notes(results.batch), results.work
            for item, note in zip(work.items, notes, strict=True):
                if note.tally.fault and self._algorithm.task.rollout.non_finite == "stop":
                    raise non_finite(note.tally.fault, work.label)
                if note.fingerprint and note.tally.counts.get("steps"):
                    self.marked = Work("again", work.shared, [item], work.label), note.fingerprint
            results.notes.extend(notes)
        return results.notes

    def _usable(self, results: _Round) -> Any:
        if all(note.empty for note in self._read(results)):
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


def _label(iteration: int) -> str:
    return f"iteration {iteration + 1}"


def _seed(*key: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4])

"""A worker's random rollouts (tries) from given cells. It keeps what improves the archive."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from rlsys.core.data import plain_copy
from rlsys.envs.actions import Actions
from rlsys.envs.cells import Cell
from rlsys.exploring.adapting import Glimpse
from rlsys.exploring.archive import (
    BEST,
    TIMINGS,
    WON,
    ArchiveEntry,
    ArchiveUpdate,
    Leg,
    Path,
    compressed,
    decompressed,
    improves,
    improves_deed,
    key_of,
    place_of,
    timing_of,
)
from rlsys.exploring.config import ExploreConfig
from rlsys.exploring.grid import Grid
from rlsys.exploring.walker import ROW, Walker
from rlsys.sampling.snapshots import saved_state
from rlsys.sampling.statistics import EpisodeStatistics

# The probability that a try starts from a cell that this shard has just found, if there is one.
# Otherwise the frontier would move by one try in each iteration.
_FOLLOW_UP = 0.5
# A default cell counts as just found if its path has shrunk to this share: step limits are tight.
_SHORTCUT = 0.9
# The number of actions that are drawn at a time.
_BLOCK = 48
# The share of tries among default cells that draw a new action at every step.
_UNREPEATED = 0.5
# One in so many steps is sampled for the search of a grid.
_GLIMPSES = 8
_NO_RETURN = (
    "a path did not lead to its cell when its actions were played again, so the environment has "
    "randomness of its own"
)


class ArchiveIndex(NamedTuple):
    """What a worker must know of the archive."""

    keys: np.ndarray
    scores: np.ndarray
    lengths: np.ndarray
    deeds: dict[str, Path]
    legs: int
    first_save: bytes
    grid: Grid | None


class Start(NamedTuple):
    place: tuple[int, ...]
    path: Path
    #: The simulator's state, which is compressed if it is `stored`. Or the path's actions.
    way: Any
    stored: bool = True
    sketch: bytes = b""


@dataclass(frozen=True)
class ExploreShard:
    """A shard of exploring. Its starts are taken in turn until its steps are spent."""

    number: int
    iteration: int
    steps: int
    starts: list[Start] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        return f"exploring shard {self.number}"


class _CellRecord(NamedTuple):
    """For each timing of a cell its row in the archive, and the score and the length to beat."""

    key: int
    rows: list[int | None]
    scores: list[float]
    lengths: list[int]


def compact(actions: Actions) -> np.dtype:
    """Return the smallest type that holds the actions."""
    if not actions.whole.all():
        return np.dtype(actions.dtype)
    bounds = int(actions.low.min()), int(actions.high.max())
    return np.result_type(*map(np.min_scalar_type, bounds))


class Explorer:
    def __init__(
        self,
        walker: Walker,
        known: ArchiveIndex,
        config: ExploreConfig,
        horizon: int,
        generator: np.random.Generator,
    ) -> None:
        self._walker, self._known, self._config = walker, known, config
        self._horizon, self._generator = horizon, generator
        self._actions = Actions(walker.env.action_space)
        # A view of the observation shows moving hazards itself.
        self._timing = timing_of if walker.env.names_cells else lambda length: 0
        self._records: dict[tuple[int, ...], _CellRecord] = {}
        self._found: dict[int, Start] = {}
        self._new: list[int] = []
        self._deeds = dict(known.deeds)
        self._legs: list[Leg] = []
        self._visits: defaultdict[int, float] = defaultdict(float)
        self._glimpses: list[Glimpse] = []
        self._steps = 0

    def explore(self, shard: ExploreShard) -> tuple[ArchiveUpdate, EpisodeStatistics]:
        left, starts, outcomes, astray = shard.steps, cycle(shard.starts), [], False
        while left > 0:
            if self._new and self._generator.random() < _FOLLOW_UP:
                start = self._found[self._new.pop()]
            else:
                start = next(starts)
            if self._return_to(start):
                end = self._try(start, left)
                outcomes.append((end.score, end.length))
                left -= end.length - start.path.length
            else:
                left, astray = left - 1, True
        entries = {
            key: ArchiveEntry(place, path, self._stored(way), sketch)
            for key, (place, path, way, _, sketch) in self._found.items()
        }
        deeds = {k: path for k, path in self._deeds.items() if path != self._known.deeds.get(k)}
        returns, lengths = np.array(outcomes).reshape(-1, 2).T
        fault = self._walker.fault and f"{self._walker.fault} in {shard}"
        rest = EpisodeStatistics(
            {"steps": shard.steps}, fault=fault, broken=astray * _NO_RETURN or None
        )
        statistics = EpisodeStatistics.of(returns, lengths, None).merge(rest)
        update = ArchiveUpdate(self._legs, entries, deeds, dict(self._visits), self._glimpses)
        return update, statistics

    def _return_to(self, start: Start) -> bool:
        if isinstance(start.way, np.ndarray):
            cell = self._walker.replay(start.way.astype(self._actions.dtype))
            return cell is not None and cell[:4] == start.place[:4]
        way, first = start.way, self._known.first_save
        saved = decompressed(way, first) if start.stored else plain_copy(way)
        self._walker.restore(saved)
        return True

    def _try(self, start: Start, most: int) -> Path:
        """Play at random, and return where that ended."""
        leg, (parent, begins, score) = self._known.legs + len(self._legs), start.path
        step, records, patience = self._walker.step, self._records, self._config.patience
        taken: list[Any] = []
        here, useful, length = start.place[:4], 0, begins
        record = records.get(here) or self._look_up(here)
        seen = {here: record.rows[self._timing(begins)]}
        cells, sketch = self._walker.cells, np.frombuffer(start.sketch, np.uint8)
        for action in self._draws(min(most, self._horizon - begins)):
            reward, ended, won, cell, deeds = step(action)
            if self._known.grid:
                before, sketch, self._steps = sketch, cells.sketch, self._steps + 1
                if not (self._steps % _GLIMPSES or ended or cell.lost):
                    self._glimpses.append(Glimpse(before, sketch))
            taken.append(action)
            score, length = score + reward, length + 1
            ended = ended or length == self._horizon
            if (reward > 0 or ended or cell.deed or deeds) and self._note_deeds(
                [cell.deed, *deeds, BEST * (reward > 0 or ended), WON * won],
                Path(leg, length, score),
            ):
                useful = len(taken)
            if ended or cell.lost:
                break
            if not cell.steady:
                continue
            here = cell[:4]
            record, timing = records.get(here) or self._look_up(here), self._timing(length)
            seen.setdefault(here, record.rows[timing])
            better = improves(score, length, record.scores[timing], record.lengths[timing])
            if better and not score < max(record.scores) > 0:
                self._keep(cell, record, Path(leg, length, score), start, taken)
                useful = len(taken)
            elif len(taken) - useful >= patience:
                break
        for at, row in enumerate(seen.values()):
            if row is not None:
                self._visits[row] += 1 if at else min(len(taken) / patience, 1)
        if useful:
            self._legs.append(Leg(parent, begins, np.array(taken[:useful], compact(self._actions))))
        return Path(leg, length, score)

    def _draws(self, count: int) -> Iterator[Any]:
        """Yield actions that are each held for a while, as far as the masks allow."""
        env, actions = self._walker.env, self._actions
        noise = self._generator.random((1, len(actions.low)))
        # Holding an action suits momentum and not turns, and nobody has said which this has.
        unrepeated = not env.names_cells and self._generator.random() < _UNREPEATED
        repeat = 0 if unrepeated else self._config.repeat
        for done in range(0, count, _BLOCK):
            uniforms = self._generator.random((min(_BLOCK, count - done), 1 + len(actions.low)))
            changed = np.arange(1, len(uniforms) + 1) * (uniforms[:, 0] >= repeat)
            noise = np.vstack([noise[-1], uniforms[:, 1:]])[np.maximum.accumulate(changed)]
            free = actions.uniform(noise, None)[0]
            if env.stride:
                yield from free.tolist()
                continue
            for own, action in zip(noise, free, strict=True):
                masks = env.masks(ROW)
                yield action if masks is None else actions.uniform(own[None], masks)[0][0]

    def _look_up(self, identity: tuple[int, ...]) -> _CellRecord:
        known, key = self._known, key_of(identity)
        record = _CellRecord(key, [None] * TIMINGS, [-np.inf] * TIMINGS, [0] * TIMINGS)
        first = int(known.keys.searchsorted(key))
        for row, other in enumerate(known.keys[first : first + TIMINGS].tolist(), first):
            if (timing := other - key) < TIMINGS:
                record.rows[timing], record.scores[timing] = row, known.scores.item(row)
                record.lengths[timing] = known.lengths.item(row)
        self._records[identity] = record
        return record

    def _keep(
        self, cell: Cell, record: _CellRecord, path: Path, start: Start, taken: list[Any]
    ) -> None:
        env, timing, best = self._walker.env, self._timing(path.length), max(record.scores)
        shortcut = not env.names_cells and path.length < _SHORTCUT * record.lengths[timing]
        if path.score > max(best, 0) or best == -np.inf or shortcut:
            self._new.append(record.key + timing)
        record.scores[timing], record.lengths[timing] = path.score, path.length
        if env.restorable:
            way = saved_state(env, 0)
        else:
            way = np.concatenate([start.way, np.array(taken, start.way.dtype)])
        sketch = self._walker.cells.sketch.tobytes()
        self._found[record.key + timing] = Start(place_of(cell), path, way, False, sketch)

    def _note_deeds(self, deeds: list[str], path: Path) -> bool:
        better = [d for d in deeds if d and improves_deed(d, path, self._deeds.get(d))]
        self._deeds |= dict.fromkeys(better, path)
        return bool(better)

    def _stored(self, way: Any) -> bytes:
        return compressed(way, self._known.first_save) if self._walker.env.restorable else b""

"""An archive: every cell that exploring has reached, and the best path to each.

Paths share their beginnings, so they are kept as a tree of *legs*. A leg is the actions of one try,
and branches off its parent after `begins` steps. A path is a leg and a length.
"""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from rlsys import migrations
from rlsys.core.trees import tree_from_bytes, tree_to_bytes
from rlsys.core.versions import require_version
from rlsys.envs.cells import Cell, digest
from rlsys.exploring.grid import Grid

VERSION = 2
#: The deeds that any environment may have, beside those that its cells tell of.
BEST, WON = "get the best score", "finish the task"
#: The leg of the path with no step.
ROOT = -1
#: A cell keeps a path for each of several times of arrival, which come round in turn. With only
#: the quickest, exploring would always meet a moving hazard at the same moment.
TIMINGS = 4
_TIMING_STEPS = 8


class Path(NamedTuple):
    leg: int
    length: int
    #: The task's return along it.
    score: float


class Leg(NamedTuple):
    parent: int
    begins: int
    actions: np.ndarray


class ArchiveEntry(NamedTuple):
    place: tuple[int, ...]
    path: Path
    #: The simulator's state there, from `compressed`, or empty if it can only be replayed.
    saved: bytes
    #: That of its observation, if the archive has a grid.
    sketch: bytes = b""


class ArchiveUpdate(NamedTuple):
    """What improves an archive. Its own legs are numbered on from those of the archive."""

    legs: list[Leg]
    entries: dict[int, ArchiveEntry]
    deeds: dict[str, Path]
    #: What tries add to the `visits` of the archive's rows.
    visits: dict[int, float]
    #: A sample of the steps, if the archive has a grid.
    glimpses: Sequence[Any] = ()


def place_of(cell: Cell) -> tuple[int, ...]:
    """Return what is stored of a cell. The first four numbers are its identity."""
    return cell.x, cell.y, cell.area, cell.state, cell.worth


def key_of(cell: Cell | Sequence[int]) -> int:
    """Return the first of a cell's keys. It has one for each timing."""
    return digest(b"%d %d %d %d" % tuple(cell[:4])) // TIMINGS * TIMINGS


def timing_of(length: int) -> int:
    return length // _TIMING_STEPS % TIMINGS


def improves(score: float, length: int, old_score: float, old_length: int) -> bool:
    return score > old_score or (score == old_score and length < old_length)


def improves_deed(deed: str, path: Path, old: Path | None) -> bool:
    """A deed is best done soon, and a score is best when high."""
    if old is None:
        return True
    if deed in (BEST, WON):
        return improves(path.score, path.length, old.score, old.length)
    return path.length < old.length


def compressed(saved: Any, like: bytes) -> bytes:
    """Compress a simulator's state, which differs little from the archive's `first_save`."""
    packer = zlib.compressobj(1, zdict=like)
    return packer.compress(tree_to_bytes(saved, VERSION)) + packer.flush()


def decompressed(data: bytes, like: bytes) -> Any:
    return tree_from_bytes(zlib.decompressobj(zdict=like).decompress(data), "archive", VERSION)


@dataclass(frozen=True)
class Archive:
    #: With which the environment is reset for every path.
    seed: int
    #: Default cells are those of a grid, or else of fixed `bins`.
    bins: int | None
    grid: Grid | None
    #: From here to `spans`, a row for each timing of each cell, in the order of the keys.
    keys: np.ndarray
    places: np.ndarray
    legs: np.ndarray
    lengths: np.ndarray
    scores: np.ndarray
    #: How many tries have come through since its score last rose. One that started there and soon
    #: ended counts for less.
    visits: np.ndarray
    sketches: np.ndarray
    #: Where its state begins and ends in `saves`.
    spans: np.ndarray
    saves: bytes
    first_save: bytes
    #: For each leg its parent, its `begins`, and where its actions begin in `actions`.
    tree: np.ndarray
    actions: np.ndarray
    deeds: dict[str, Path]

    @classmethod
    def begun(
        cls,
        seed: int,
        bins: int | None,
        start: Cell,
        saved: Any,
        like: np.ndarray,
        grid: Grid | None = None,
        sketch: bytes = b"",
    ) -> Self:
        """Args: `saved` is None without `Restorable`, and `like` is an empty array of actions."""
        first = b"" if saved is None else tree_to_bytes(saved, VERSION)
        saves = compressed(saved, first) if first else b""
        return cls(
            seed,
            bins,
            grid,
            keys=np.array([key_of(start)]),
            places=np.array([place_of(start)]),
            legs=np.array([ROOT]),
            lengths=np.zeros(1, int),
            scores=np.zeros(1),
            visits=np.zeros(1),
            sketches=np.frombuffer(sketch, np.uint8)[None],
            spans=np.array([[0, len(saves)]]),
            saves=saves,
            first_save=first,
            tree=np.zeros((0, 3), int),
            actions=like,
            deeds={},
        )

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> Self:
        require_version("archive", tree["version"], VERSION)
        tree = migrations.archive(tree)
        parts = {field.name: tree[field.name] for field in fields(cls)}
        parts["grid"] = tree["grid"] and Grid(*tree["grid"])
        parts["deeds"] = {deed: Path(*path) for deed, path in tree["deeds"].items()}
        return cls(**parts)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.from_tree(tree_from_bytes(data, "archive", VERSION))

    def to_bytes(self) -> bytes:
        return tree_to_bytes(self.to_tree(), VERSION)

    def to_tree(self) -> dict[str, Any]:
        deeds = {deed: tuple(path) for deed, path in self.deeds.items()}
        grid = self.grid and tuple(self.grid)
        return {"version": VERSION, **vars(self), "deeds": deeds, "grid": grid}

    @property
    def firsts(self) -> np.ndarray:
        """The first row of each cell."""
        cells = self.keys // TIMINGS
        return np.flatnonzero(np.append(True, cells[1:] != cells[:-1]))

    @property
    def cells(self) -> int:
        return len(self.firsts)

    def __str__(self) -> str:
        best = f", and a return of {self.deeds[BEST].score:,g}" if BEST in self.deeds else ""
        return f"{self.cells:,} cells in {self.areas:,} area{'s' * (self.areas > 1)}{best}"

    @property
    def areas(self) -> int:
        return len(np.unique(self.places[:, 2]))

    @property
    def default_deed(self) -> str | None:
        return next((deed for deed in (WON, BEST) if deed in self.deeds), None)

    def by_length(self) -> list[tuple[str, Path]]:
        return sorted(self.deeds.items(), key=lambda pair: (pair[1].length, pair[0]))

    def route(self, deed: str) -> np.ndarray:
        return self.actions_of(self.deeds[deed])

    def digest(self) -> str:
        """Hash the cells and their paths, but not the simulator's own account of its states."""
        arrays = self.actions, self.tree, self.lengths, self.legs, self.places
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    def entry(self, row: int) -> ArchiveEntry:
        path = Path(int(self.legs[row]), int(self.lengths[row]), float(self.scores[row]))
        saved, sketch = self.saves[slice(*self.spans[row])], self.sketches[row].tobytes()
        return ArchiveEntry(tuple(self.places[row].tolist()), path, saved, sketch)

    def actions_of(self, path: Path) -> np.ndarray:
        parts, (leg, length, _) = [], path
        while leg != ROOT:
            leg, begins, at = self.tree[leg].tolist()
            parts.append(self.actions[at : at + length - begins])
            length = begins
        return np.concatenate([self.actions[:0], *parts[::-1]])

    def updated(self, findings: Sequence[ArchiveUpdate]) -> Self:
        """Take in findings that were each made against this archive. Of equals, the first wins."""
        legs: list[Leg] = []
        entries: dict[int, ArchiveEntry] = {}
        deeds, known = dict(self.deeds), len(self.tree)
        for found in findings:

            def renumbered(leg: int, shift: int = len(legs)) -> int:
                return leg + shift * (leg >= known)

            for key, entry in found.entries.items():
                path, old = entry.path, entries[key].path if key in entries else None
                if not old or improves(path.score, path.length, old.score, old.length):
                    entries[key] = entry._replace(path=path._replace(leg=renumbered(path.leg)))
            for deed, path in found.deeds.items():
                if improves_deed(deed, path, deeds.get(deed)):
                    deeds[deed] = path._replace(leg=renumbered(path.leg))
            legs += [leg._replace(parent=renumbered(leg.parent)) for leg in found.legs]
        visits = self.visits.copy()
        for found in findings:
            visits[list(found.visits)] += list(found.visits.values())
        return replace(self, visits=visits, deeds=deeds)._with_legs(legs)._with_entries(entries)

    def with_grid(self, grid: Grid) -> Self:
        """Put each path in its cell of another grid. Of those that meet there, the best stays."""
        cells = list(map(grid.cell, self.sketches))
        keys, places = np.array(list(map(key_of, cells))), np.array(list(map(place_of, cells)))
        order = np.lexsort((self.lengths, -self.scores, keys))
        keys, firsts = np.unique(keys[order], return_index=True)
        rows, names = order[firsts], ("legs", "lengths", "scores", "sketches", "spans")
        columns: dict[str, Any] = {name: getattr(self, name)[rows] for name in names}
        columns["visits"] = np.add.reduceat(self.visits[order], firsts)
        return replace(self, grid=grid, keys=keys, places=places[rows], **columns)._compacted()

    def _with_legs(self, legs: list[Leg]) -> Self:
        ends = np.cumsum([len(self.actions), *(len(leg.actions) for leg in legs)])
        rows = [(leg.parent, leg.begins, at) for leg, at in zip(legs, ends, strict=False)]
        tree = np.vstack([self.tree, np.array(rows, int).reshape(-1, 3)])
        actions = np.concatenate([self.actions, *(leg.actions for leg in legs)])
        return replace(self, tree=tree, actions=actions)

    def _with_entries(self, entries: dict[int, ArchiveEntry]) -> Self:
        if not entries:
            return self
        keys = np.array(sorted(entries))
        places, paths, saves, sketches = zip(*(entries[key] for key in keys.tolist()), strict=True)
        legs, lengths, scores = map(np.array, zip(*paths, strict=True))
        ends = np.cumsum([len(self.saves), *map(len, saves)])
        rows = np.searchsorted(self.keys, keys)
        near = np.minimum(rows, len(self.keys) - 1)
        old = self.keys[near] == keys
        given = {"keys": keys, "places": np.array(places), "legs": legs, "lengths": lengths}
        given |= {"scores": scores, "spans": np.column_stack([ends[:-1], ends[1:]])}
        given["sketches"] = np.array([np.frombuffer(each, np.uint8) for each in sketches])
        given["visits"] = np.where(old & (scores == self.scores[near]), self.visits[near], 0)
        moved = rows[old] + np.searchsorted(rows[~old], rows[old], "right")
        columns: dict[str, Any] = {}
        for name, values in given.items():
            columns[name] = np.insert(getattr(self, name), rows[~old], values[~old], axis=0)
            columns[name][moved] = values[old]
        return replace(self, **columns, saves=b"".join([self.saves, *saves]))._compacted()

    def _compacted(self) -> Self:
        """Drop the states of replaced paths, once they take half the room."""
        ends = np.cumsum(self.spans[:, 1] - self.spans[:, 0])
        if 2 * ends[-1] >= len(self.saves):
            return self
        saves = b"".join(self.saves[begin:end] for begin, end in self.spans.tolist())
        return replace(self, saves=saves, spans=np.column_stack([np.append(0, ends[:-1]), ends]))

"""One iteration of exploring: choose cells, send workers there, and take in what they find."""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from rlsys.algorithms import (
    Algorithm,
    Executor,
    InputError,
    Metrics,
    Parameters,
    Shard,
    State,
    Stream,
    stream,
)
from rlsys.core.global_rngs import with_seeded_globals
from rlsys.envs.actions import Actions
from rlsys.exploring.adapting import adapted, first_record
from rlsys.exploring.archive import BEST, Archive, ArchiveUpdate
from rlsys.exploring.config import ExploreConfig
from rlsys.exploring.grid import Grid, Sketcher
from rlsys.exploring.tries import ArchiveIndex, Explorer, ExploreShard, Start, compact
from rlsys.exploring.walker import Walker
from rlsys.sampling.snapshots import saved_state
from rlsys.sampling.statistics import EpisodeStatistics

# A shard is sent one start for this many of its steps. Most tries are longer.
_STEPS_PER_START = 12
# Selecting and merging take time for each cell, so an iteration has a step for this many cells.
_CELLS_PER_STEP = 8
# How much more often the cell with the best score is selected than a cell with no score.
_SCORE_WEIGHT = 4.0
# Factors on a cell's weight: for each unit of worth under the most that its area has seen, and for
# each unit by which its area's most is under that of the best area.
_WORTH_FACTOR, _AREA_FACTOR = 0.25, 0.5
# Among default cells, the longest path is selected 1 + this squared times less than the start.
# Where nothing is replayed, that is a path as long as the horizon.
_LENGTH_PENALTY = 4
_GROWTH = 0.05


def selection_probabilities(archive: Archive) -> np.ndarray:
    """Return the probability that each row of the archive starts a try.

    Half goes to cells, by how seldom they were visited, their score and their worth. Half goes to
    areas, by how seldom they were visited, and within them in the same way.
    """
    firsts = archive.firsts
    cell = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(archive.keys)))
    scores = np.maximum.reduceat(archive.scores, firsts)
    # A timing that has missed a reward is of no use. One that has only paid for waiting is.
    live = (archive.scores == scores[cell]) | (scores[cell] <= 0)
    visits = np.add.reduceat(archive.visits * live, firsts)
    _, area = np.unique(archive.places[firsts, 2], return_inverse=True)
    worth = archive.places[firsts, 4]
    most = np.full(area.max() + 1, worth.min())
    np.maximum.at(most, area, worth)
    gains = np.maximum(scores, 0)
    weights = (1 + (_SCORE_WEIGHT - 1) * gains / (gains.max() or 1)) / (1 + visits)
    standing = _AREA_FACTOR ** np.minimum(most.max() - most, 3)
    weights *= _WORTH_FACTOR ** np.minimum(most[area] - worth, 8) * standing[area]
    novelty = standing / np.sqrt(1 + np.bincount(area, visits * (worth == most[area])))
    by_area = novelty / novelty.sum() / np.bincount(area, weights)
    weights *= (1 / weights.sum() + by_area[area]) / 2
    timings = live / (1 + archive.visits)
    return timings * (weights / np.add.reduceat(timings, firsts))[cell]


class Explore(Algorithm):
    """Its state is an archive. The policy beside it is never trained.

    "found" has the steps by which each deed was first done, and "grown" the steps and the cells
    when those last grew clearly.
    """

    Config = ExploreConfig
    config: ExploreConfig
    uses_lanes = True
    learns = samples = False
    score = "best_return"

    @classmethod
    def defaults(cls, images: bool, atari: bool) -> dict[str, Any]:
        rollout = {"lanes": 2, "shard_size": 1, "segment": 1024}
        return {"policy": {"body": "linear"}, "rollout": rollout}

    def first_state(self, parameters: Parameters) -> State:
        def begin() -> Archive:
            env, bins = self.sampler.env, self.config.bins
            grid = None if env.names_cells or bins else Sketcher(env.observation_space).first_grid()
            walker, actions = self._walker(grid), Actions(env.action_space)
            start = walker.begin()
            saved = saved_state(walker.env, 0) if walker.env.restorable else None
            like = np.zeros((0, *actions.shape), compact(actions))
            return Archive.begun(
                self._seed, bins, start, saved, like, grid, walker.cells.sketch.tobytes()
            )

        try:
            archive = with_seeded_globals(self._seed, begin, self.sampler.env.isolate)
            named, horizon = self.sampler.env.names_cells, self._horizon
        finally:
            self.close()
        state = {"policy": parameters, "archive": archive.to_tree(), "named": named}
        state |= {"horizon": horizon, "found": {}, "grown": (0, 0)}
        return state | {"seen": first_record(archive)} if archive.grid else state

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        archive = Archive.from_tree(state["archive"])
        table = archive.keys, archive.scores, archive.lengths
        known = ArchiveIndex(
            *table, archive.deeds, len(archive.tree), archive.first_save, archive.grid
        )
        found = on.map(
            self.explore, known, shards := self._with_starts(archive, state, on.iteration)
        )
        archive = archive.updated(findings := on.gather(found))
        steps = on.steps + sum(shard.steps for shard in shards)
        if archive.grid:
            glimpses = [each for update in findings for each in update.glimpses]
            generator = stream(self.task.seed, Stream.LEARNER, on.iteration)
            archive, seen = adapted(archive, state["seen"], glimpses, steps, generator)
            state = state | {"seen": seen}
        best = archive.deeds.get(BEST)
        state = state | {"found": dict.fromkeys(archive.deeds, steps) | state["found"]}
        if archive.cells > (1 + _GROWTH) * state["grown"][1] or archive.grid is not known.grid:
            state["grown"] = steps, archive.cells
        metrics = {
            "cells": archive.cells,
            "areas": archive.areas,
            "best_return": best and best.score,
        }
        return {**state, "archive": archive.to_tree()}, metrics

    def shards(self, iteration: int) -> list[ExploreShard]:
        rollout = self.task.rollout
        sizes = np.diff([*range(0, rollout.lanes, rollout.shard_size), rollout.lanes]).tolist()
        return [ExploreShard(n, iteration, size * rollout.segment) for n, size in enumerate(sizes)]

    def episodes_of(self, iteration: int) -> Sequence[Shard]:
        raise InputError("An archive has routes, and no training episodes. Drop --training.")

    def digest(self, state: State) -> str:
        return Archive.from_tree(state["archive"]).digest()

    def explore(self, known: ArchiveIndex, shard: ExploreShard) -> ArchiveUpdate:
        """On a worker: make tries."""

        def play() -> tuple[ArchiveUpdate, EpisodeStatistics]:
            key = shard.iteration, shard.number
            generator = stream(self.task.seed, Stream.POLICY, *key)
            explorer = Explorer(
                self._walker(known.grid), known, self.config, self._horizon, generator
            )
            return explorer.explore(shard)

        started = perf_counter()
        findings, statistics = with_seeded_globals(self._seed, play, self.sampler.env.isolate)
        self.sampler.add(replace(statistics, seconds={"simulator": perf_counter() - started}))
        return findings

    def _with_starts(self, archive: Archive, state: State, iteration: int) -> list[ExploreShard]:
        shards, rollout = self.shards(iteration), self.task.rollout
        longer = 1 + len(archive.keys) // (_CELLS_PER_STEP * rollout.lanes * rollout.segment)
        counts = [1 + longer * shard.steps // _STEPS_PER_START for shard in shards]
        generator = stream(self.task.seed, Stream.CANDIDATES, iteration)
        weights = selection_probabilities(archive)
        if not state["named"]:  # A short path is quick to replay, and leaves steps to go on with.
            longest = (archive.first_save and state["horizon"]) or archive.lengths.max()
            weights /= 1 + (_LENGTH_PENALTY * archive.lengths / (1 + longest)) ** 2
        rows = generator.choice(len(weights), sum(counts), p=weights / weights.sum())

        def start(row: int) -> Start:
            place, path, saved, sketch = archive.entry(row)
            return Start(place, path, saved or archive.actions_of(path), sketch=sketch)

        return [
            replace(shard, steps=longer * shard.steps, starts=list(map(start, own.tolist())))
            for shard, own in zip(shards, np.split(rows, np.cumsum(counts)), strict=False)
        ]

    def _walker(self, grid: Grid | None) -> Walker:
        return Walker(self.sampler.env, self._seed, self._horizon, self.config.bins, grid)

    @property
    def _seed(self) -> int:
        """The seed of every reset. Many simulators take no more than a C int."""
        return self.task.seed % 2**31

    @property
    def _horizon(self) -> int:
        return self.task.rollout.horizon or self.sampler.env.horizon

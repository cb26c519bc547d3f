"""Training episodes that start along a route, and end soon after."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from rlsys.core.data import plain_copy
from rlsys.core.scenarios import Stream, stream
from rlsys.envs.batch import BatchEnv, Step
from rlsys.envs.batch_wrapper import BatchWrapper
from rlsys.envs.cells import Cell
from rlsys.exploring.cells import Cells
from rlsys.exploring.route import Route
from rlsys.job.route import RouteConfig
from rlsys.sampling.snapshots import go_to, snapshot

#: The columns of `info["events"]`: the furthest waypoint before the step and after it, the
#: waypoints gained or given up, what the step costs in waypoints, and whether the episode fails.
BEFORE, FURTHEST, GAINED, COST, FAILED = range(5)
# The most waypoints that one step earns or forfeits, and what the route's end is worth in them.
_LEAP, _FINISH = 12, 12
# A state becomes a start once the episode has survived it by this many steps.
_SURVIVAL = 3
# One in `_RECOVERY` lost episodes is played on until its next life. Those steps are not counted.
_RECOVERY, _RECOVERY_STEPS = 4, 40


@dataclass(frozen=True)
class Reached:
    """States in which the policy came to waypoints, and under ~waypoint those of a new life."""

    #: Each with its episode's seed. Of several, that with the highest seed is kept.
    starts: dict[int, tuple[int, Any]]

    def merge(self, other: Self) -> Self:
        both = [*self.starts.items(), *other.starts.items()]
        return type(self)(dict(sorted(both, key=lambda pair: (pair[0], pair[1][0]))))


@dataclass
class CurriculumStage:
    """One iteration's start states and rewards, which a process's `RouteEnv`s share."""

    #: The waypoints from which an episode draws its start, each with a state or None for the
    #: route's own.
    draws: Sequence[tuple[int, Any]] = ((0, None),)
    #: For each waypoint, all that is earned on the way there, and what being lost there costs.
    heights: Any = None
    costs: Any = None
    reached: dict[int, Any] = field(default_factory=dict)


@dataclass
class _Progress:
    seed: int
    first: int
    at: int
    furthest: int
    rewards: int
    #: Steps since a new waypoint.
    stalled: int
    #: The waypoint from which on its state is to be kept as a start, once.
    sampled: int
    #: That waypoint and state, and the steps since.
    offer: tuple[int, Any, int] | None
    #: Since the real start, where the environment can only be replayed.
    actions: list[Any] = field(default_factory=list)


class RouteEnv(BatchWrapper):
    restorable = True

    def __init__(
        self, env: BatchEnv, route: Route, config: RouteConfig, stage: CurriculumStage
    ) -> None:
        super().__init__(env)
        self._route, self._config, self._stage = route, config, stage
        self._cells = Cells(env, route.bins, route.grid)
        self._event = env.event_names.index(route.until or "") if route.until_event else None

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        self.env.prepare(count, horizon + len(self._route.actions), detail)
        self._rows: list[Any] = [None] * count

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        return np.concatenate(
            [self._start(*pair) for pair in zip(rows.tolist(), seeds, strict=True)]
        )

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        observations, rewards, terminated, info = self.env.step(actions, live)
        events, over, cut = np.zeros((len(live), 5)), terminated.copy(), np.zeros(len(live), bool)
        for at, row in enumerate(live.tolist()):
            progress, cell = self._rows[row], self._cells(row, observations[at])
            # An environment that never says so has succeeded if it ends where the route does.
            arrived = (
                terminated[at] and self._route.ends_task and self._route.is_near_end(progress.at)
            )
            won = info["is_success"][at] if "is_success" in info else arrived
            finished = won and terminated[at]
            if self._event is not None:
                finished = won = info["events"][at, self._event] > 0
            if rewards[at] > 0 and self._route.counts_rewards:
                progress.rewards += 1
                astray = not (won or self._route.expects(progress.rewards, progress.at))
                cell = cell._replace(lost=cell.lost or astray)
            if not self.env.restorable:
                progress.actions.append(actions[at].copy())
            events[at], over[at] = self._advance(progress, cell, terminated[at], finished)
            done = progress.furthest - progress.first >= self._config.span and cell.steady
            cut[at] = done or events[at, FAILED]
            if not over[at]:
                self._sample(row, cell, observations[at])
            elif cell.lost and not terminated[at] and progress.seed % _RECOVERY == 0:
                self._recover(row, actions[at : at + 1])
        info |= {"events": events, "truncated": cut | info.get("truncated", False)}
        return Step(observations, rewards, over, info)

    def save(self, row: int) -> Any:
        *numbers, actions = vars(self._rows[row]).values()
        return numbers, self.env.save(row) if self.env.restorable else np.array(actions)

    def restore(self, row: int, saved: Any) -> None:
        numbers, way = saved
        self._rows[row] = _Progress(*numbers)
        replayed = isinstance(way, np.ndarray)
        self._rows[row].actions = list(way) if replayed else []
        rows = np.array([row])
        seen = self.env.restart(rows, [self._rows[row].seed])
        if replayed:
            go_to(self.env, rows, [way], seen)
        else:
            self.env.restore(row, plain_copy(way))

    def _advance(
        self, progress: _Progress, cell: Cell, terminated: bool, finished: bool
    ) -> tuple[tuple[float, ...], bool]:
        """Return a step's events, and whether the episode is over."""
        route, before, end = self._route, progress.furthest, len(self._route) - 1
        at = progress.at if cell.lost else route.locate(cell, progress.rewards, progress.at)
        at = end if finished else min(at, end - (route.ends_task or route.until_event))
        stage = self._stage
        gained = stage.heights[at] - stage.heights[progress.at]
        gained = min(max(gained, -_LEAP), _LEAP) + _FINISH * (at == end)
        progress.at, progress.furthest = at, max(at, before)
        progress.stalled = 0 if at > before else progress.stalled + 1
        lost = at < end and (cell.lost or terminated)
        cost = lost * stage.costs[progress.furthest]
        failed = lost or progress.stalled >= self._config.patience
        return (before, progress.furthest, gained, cost, failed), lost or at == end

    def _sample(self, row: int, cell: Cell, observation: np.ndarray) -> None:
        """Save a state, and offer it as a start once it has proved survivable."""
        progress = self._rows[row]
        if progress.offer:
            at, start, waited = progress.offer
            progress.offer = at, start, waited + 1
            if waited >= _SURVIVAL and cell.steady:
                self._offer(at, row, start)
                progress.offer = None
        elif cell.steady and progress.at >= progress.sampled:
            progress.sampled = len(self._route)
            if progress.rewards == self._route.keys[progress.at, -1]:
                progress.offer = progress.at, snapshot(self.env, row, observation), 0

    def _recover(self, row: int, action: np.ndarray) -> None:
        """Wait for the next life, which may begin where the route never was, and offer that."""
        rewards, sound = self._rows[row].rewards, 0
        for _ in range(_RECOVERY_STEPS if self.env.restores_anywhere else 0):
            step = self.env.step(action, np.array([row]))
            cell = self._cells(row, step.observations[0])
            if step.terminated[0] or step.rewards[0] > 0:
                return
            sound = sound + 1 if cell.steady and not cell.lost else 0
            if sound == 2:
                if (at := self._route.rejoined(cell, rewards)) is not None:
                    self._offer(~at, row, snapshot(self.env, row, step.observations[0]))
                return

    def _offer(self, key: int, row: int, start: Any) -> None:
        reached, seed = self._stage.reached, self._rows[row].seed
        if key not in reached or seed >= reached[key][0]:
            reached[key] = seed, start

    def _start(self, row: int, seed: int) -> np.ndarray:
        route, draws, generator = self._route, self._stage.draws, stream(seed, Stream.CANDIDATES)
        at, start = draws[int(generator.integers(len(draws)))]
        if not start and at:
            start = route.starts[at][generator.integers(len(route.starts[at]))]
        free = self.env.restores_anywhere
        sampled = at + int(generator.integers(1, self._config.span + 1)) if free else len(route)
        own_seed = free or start is None
        actions = list(route.actions[:start]) if isinstance(start, int) else []
        numbers = at, at, at, int(route.keys[at, -1]), 0, sampled, None
        self._rows[row] = _Progress(seed if own_seed else route.seed, *numbers, actions)
        rows = np.array([row])
        seen = self.env.restart(rows, [self._rows[row].seed])
        go_to(self.env, rows, [actions or start], seen)
        return seen

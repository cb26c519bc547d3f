"""The lanes of a shard that is one native vector, which can be seeded only as a whole.

The vector is made anew from a seed every so often, so that a rebuild replays only the steps since.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rlsys.core.global_rngs import with_seeded_globals
from rlsys.core.progress import report_progress
from rlsys.envs.batch import Step
from rlsys.envs.batch_wrapper import BatchWrapper
from rlsys.envs.native import VectorBatch
from rlsys.envs.observations import float_fields
from rlsys.policies.policy import Policy
from rlsys.sampling.lanes import Lanes, checksums
from rlsys.sampling.places import LaneShard, Place, lane_scenario
from rlsys.sampling.segments import Segment
from rlsys.sampling.stepping import Stepper
from rlsys.sampling.task import Task

#: The steps after which a vector is made anew, once the episodes begun in them have ended.
INTERVAL = 4096


class RenewedVector(BatchWrapper):
    """Vectors one after another. All that it does follows from the actions and from `abandoned`.

    An episode that begins within the interval is played to its end and counted. One that begins
    later may be cut by the next vector, and is not counted even if it ends in time. So whether an
    episode counts never depends on how it goes, and the mean return has no bias.
    """

    env: VectorBatch

    def __init__(self, env: VectorBatch, task: Task, first_lane: int) -> None:
        super().__init__(env)
        self._task, self._first = task, first_lane
        #: For each step, the lanes whose episodes it has ended but that are not to be counted.
        self.uncounted: list[list[int]] = []

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        super().prepare(count, horizon, detail)
        self._rows, self._horizon = np.arange(count), horizon

    def begin(self, number: int) -> None:
        """Make the shard's vector of that number."""
        config, lanes, horizon = self._task.rollout, self._first + self._rows, self._horizon
        seeds = [lane_scenario(self._task, lane, number).reset_seed for lane in lanes]
        #: What an idle lane sees, since its member may be in any state.
        self._stand_ins = self.env.restart(self._rows, seeds)
        for values in float_fields(self._stand_ins):
            np.nan_to_num(values, copy=False, posinf=0, neginf=0)
        self.number, self.steps, self.paid = number, 0, 0.0
        #: The steps after which lanes gave up their episodes, each with those lanes.
        self.abandoned: list[tuple[int, list[int]]] = []
        self._lengths, self._limits = np.zeros(len(lanes), int), np.full(len(lanes), horizon)
        if config.stagger and config.segment < horizon <= INTERVAL // 2 and self.env.resets_members:
            self._limits = -(-horizon * (lanes + 1) // config.lanes)
        self._counted = (self._limits == horizon) | (number == 0)
        #: Members whose episodes were cut but cannot be reset, and so run on unseen.
        self._stalled = np.zeros(len(lanes), bool)
        #: The lanes whose next step is part of no episode, and those whose latest ended one.
        self.idle, self._ended = self._stalled.copy(), np.ones(len(lanes), bool)

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        observations, rewards, terminated, info = self.env.step(actions, live)
        self.steps += 1
        self._lengths += 1
        by_itself, idle = terminated | info["truncated"], self.idle
        self._ended = ended = by_itself | (self._lengths >= self._limits) | idle
        uncounted: list[int] = []
        if np.count_nonzero(ended):
            if np.count_nonzero(idle):
                observations = self._shown(observations)
                rewards[idle], terminated[idle] = 0, False
            whole = self._counted & (by_itself | (self._lengths >= self._horizon))
            uncounted = np.flatnonzero(ended & ~idle & ~whole).tolist()
            self._stalled &= ~by_itself
            self._end(ended, ended & ~by_itself & ~idle)
        self.paid += float(rewards.sum())
        if self._is_spent():
            uncounted += np.flatnonzero(~ended).tolist()
            self.begin(self.number + 1)
        self.uncounted.append(uncounted)
        return Step(observations, rewards, terminated, info | {"truncated": self._ended & ~idle})

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        """Return what lanes see next. A lane may have found a fault in an episode that goes on."""
        if not self._ended[rows].all():
            self.abandon(rows[~self._ended[rows]].tolist())
        return self.current()[rows]

    def current(self) -> np.ndarray:
        return self._shown(self.env.seen)

    def abandon(self, rows: list[int]) -> None:
        self.abandoned.append((self.steps, rows))
        self._ended |= (cut := np.isin(self._rows, rows))
        self._end(cut, cut)

    def _shown(self, observations: np.ndarray) -> np.ndarray:
        shown = observations.copy()
        shown[self.idle] = self._stand_ins[self.idle]
        return shown

    def _end(self, ended: np.ndarray, cut: np.ndarray) -> None:
        if not self.env.resets_members:
            self._stalled |= cut
        elif np.count_nonzero(cut):
            self.env.reset_members(cut)
        self._lengths[ended], self._limits[ended] = 0, self._horizon
        self._counted[ended] = self.steps < INTERVAL
        self.idle = self.env.resetting | self._stalled

    def _is_spent(self) -> bool:
        if self.steps >= INTERVAL:
            return not (self._counted & ~self.idle).any()
        return not self.env.resets_members and bool(self._stalled.all())


class VectorLanes(Lanes):
    """A lane idles on a step that only resets its member, as an agent does that has left a game."""

    env: RenewedVector

    def __init__(
        self, env: VectorBatch, policy: Policy, task: Task, shard: LaneShard, own: range
    ) -> None:
        super().__init__(RenewedVector(env, task, shard.first), policy, task, shard, own)
        self._idles = True

    def _limits(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), self._horizon)

    def _restart(self, rows: np.ndarray, stepper: Stepper) -> tuple[np.ndarray, np.ndarray]:
        seen = self.env.restart(rows, ())
        self._rows["idle"][rows] = idle = self.env.idle[rows]
        self.policy.memory["body"][rows] = 0  # After a fault it may not be finite.
        if not idle.all():
            super()._restart(rows[~idle], stepper)
        return seen, seen

    def _rebuild(self, rows: np.ndarray, stepper: Stepper, shard: LaneShard, place: Place) -> bool:
        state, env = self._rows, self.env
        number, steps, paid, abandoned = state["saved"][0] or (0, 0, 0.0, [])
        for row, scenario in enumerate(self._scenarios(rows)):
            self.policy.seek(rows[row : row + 1], [scenario], int(state["lengths"][row]))
        # A vector that draws from a global generator must be known to before it is replayed.
        with_seeded_globals(0, partial(env.begin, number), env.isolate)
        gave_up = dict(abandoned)
        for actions in shard.actions(place, slice(None))[-steps:] if steps else ():
            env.step(actions, rows)
            if env.steps in gave_up:
                env.abandon(gave_up[env.steps])
            report_progress()
        self._seen = list(seen := env.current())
        same = np.array_equal([env.number, env.steps, env.paid], [number, steps, paid], True)
        if not place["segments"] or (same and (checksums(seen) == state["checks"]).all()):
            return False
        env.begin(number + 1)
        self._seen = list(self._restart(rows, stepper)[0])
        return True

    def _segment(self, rows: np.ndarray, stepper: Stepper, diverged: bool) -> Segment:
        self.env.uncounted.clear()
        segment = super()._segment(rows, stepper, diverged)
        uncounted = self.env.uncounted
        endings = [e._replace(whole=e.row not in uncounted[e.t]) for e in segment.endings]
        return segment._replace(endings=endings)

    def _leave(self, rows: np.ndarray, seen: np.ndarray) -> dict[str, Any]:
        env = self.env
        self._rows["saved"][0] = env.number, env.steps, env.paid, env.abandoned
        self._rows["vector_steps"] = np.full(len(rows), env.steps)
        return super()._leave(rows, seen)

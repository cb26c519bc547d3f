"""Lanes: environments whose episodes go on from one iteration to the next.

Where they stand is plain data, their *place*. The simulators are only a cache of it, which any
worker can rebuild by playing each episode's actions again, or by restoring what it saved.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from math import sqrt
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from rlsys.core.data import Parameters, plain_copy
from rlsys.core.global_rngs import with_seeded_globals
from rlsys.core.reduction import combine
from rlsys.core.scenarios import Purpose, Scenario
from rlsys.envs.actions import Actions
from rlsys.envs.batch import LAST_RESORT, BatchEnv
from rlsys.job.schema import RolloutConfig
from rlsys.policies.policy import Policy
from rlsys.sampling.agents import anyone, per_agent
from rlsys.sampling.batch import Batch, pieces
from rlsys.sampling.guide import Stretch
from rlsys.sampling.recorder import Recorder
from rlsys.sampling.snapshots import go_to, snapshot
from rlsys.sampling.statistics import EpisodeStatistics
from rlsys.sampling.stepping import Raised, Stepper
from rlsys.sampling.task import Task
from rlsys.sampling.witness import MOST_STEPS, Witness

Place = dict[str, Any]
_NO_REPLAY = (
    "an episode did not go the same way when its actions were played again, so new episodes were "
    "started in its place"
)


@dataclass(frozen=True)
class LaneShard:
    first: int
    count: int
    #: None before the first step.
    place: Place | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"lanes {self.first} to {self.first + self.count - 1}"


def lane_shards(config: RolloutConfig, places: Sequence[Place | None] = ()) -> list[LaneShard]:
    """Cut the lanes into shards, which stand at the given places or else at their start."""
    lanes, size = config.lanes, config.shard_size
    return [
        LaneShard(first, min(size, lanes - first), place)
        for first, place in zip_longest(range(0, lanes, size), places)
    ]


class SegmentRequest(NamedTuple):
    """How lanes are to be played."""

    policy: Parameters
    #: The segment's length.
    steps: int
    #: The standard deviation of temporally correlated noise on continuous actions, and for how
    #: many steps it is correlated.
    drift: float = 0.0
    drift_steps: float = 1.0
    #: Whether to gather all of the environment's `info`.
    info: bool = False


class Lanes:
    """Lane l plays the training scenarios l, l + lanes, l + 2 · lanes, and so on.

    It has a row for each agent. One that leaves early idles until the game is over.
    """

    def __init__(self, env: BatchEnv, task: Task, discount: float) -> None:
        self.env, self.policy = env, Policy(task.policy, greedy=False)
        self._task, self._seed, self._config = task, task.seed, task.rollout
        self._horizon, self._discount = task.rollout.horizon or env.horizon, discount
        self._flags = Actions(env.action_space).flags
        #: What tells the place at which the simulators stand.
        self._stands: tuple[Any, ...] | None = None

    def play(
        self, shard: LaneShard, request: SegmentRequest
    ) -> tuple[Batch, Place, EpisodeStatistics]:
        seed = self._seed + shard.first
        self.policy.load(request.policy)
        return with_seeded_globals(seed, partial(self._play, shard, request), self.env.isolate)

    def _play(
        self, shard: LaneShard, request: SegmentRequest
    ) -> tuple[Batch, Place, EpisodeStatistics]:
        count = shard.count * self.env.agents
        self._first, self._request, rows = shard.first, request, np.arange(count)
        self._place = place = plain_copy(shard.place) or self._first_place(count)
        cached = self._stands == _mark(place, request) and not self.env.exclusive
        self._stands = None
        if not cached:
            self.env.prepare(count, self._horizon, request.info)
            self.policy.begin(self._scenarios(rows), self._horizon)
            self._blank = {name: array[0].copy() for name, array in self.policy.memory.items()}
            self._seen: list[Any] = [None] * count
        for name, remembered in place["memory"].items():
            self.policy.memory[name][:] = remembered
        segments, statistics = [], []
        for turn in self.env.turns(count):
            stepper = Stepper(self.env)
            if not cached:
                statistics.append(self._rebuild(turn, stepper))
            segment, played = self._segment(turn, stepper)
            segments.append(segment)
            statistics.append(played)
        place |= {"segments": place["segments"] + 1, "memory": plain_copy(self.policy.memory)}
        self._stands = _mark(place, request)
        return Batch.join(segments), place, combine(statistics)

    def _first_place(self, count: int) -> Place:
        return {
            "segments": 0,
            **{name: np.zeros(count, int) for name in ("episodes", "lengths", "checks")},
            "returns": np.zeros(count),
            "idle": np.zeros(count, bool),
            # Each episode's actions, or what its simulator saved with its last observation.
            "pasts": [None] * count,
            "memory": {},
            "drift": np.zeros((count, self.policy.distribution.width)),
            "carry": [None] * count,
        }

    def _scenarios(self, rows: np.ndarray) -> list[Scenario]:
        """Return the scenario of each row of whole games."""
        agents = self.env.agents
        rows = rows[::agents]
        indices = self._place["episodes"][rows] * self._config.lanes + self._first + rows // agents
        return list(
            per_agent([Scenario(self._seed, Purpose.TRAIN, i) for i in indices.tolist()], agents)
        )

    def _limits(self, rows: np.ndarray) -> np.ndarray:
        """Return the step limit of each row's episode.

        Lanes that all met the limit together would show the learner one phase of the task at a
        time, and it would forget the others. So their first episodes are cut at evenly spread
        lengths, and are not counted as episodes.
        """
        lanes, horizon = self._config.lanes, self._horizon
        lane = self._first + rows // self.env.agents
        staggered = (self._place["episodes"][rows] == 0) & (
            self._config.stagger and self._config.segment < horizon < LAST_RESORT
        )
        return np.where(staggered, -(-horizon * (lane + 1) // lanes), horizon)

    def _restart(self, rows: np.ndarray, stepper: Stepper) -> tuple[np.ndarray, np.ndarray]:
        """Begin the lanes' next episodes. Return their observations and features."""
        place = self._place
        place["episodes"][rows] += 1
        place["idle"][rows] = False
        place["lengths"][rows] = place["returns"][rows] = place["drift"][rows] = 0
        for name, array in self.policy.memory.items():
            array[rows] = self._blank[name]
        self.policy.seek(rows, scenarios := self._scenarios(rows))
        observations = stepper.restart(rows, scenarios)
        return observations, self.policy.sense(observations, rows)

    def _rebuild(self, rows: np.ndarray, stepper: Stepper) -> EpisodeStatistics:
        """Bring simulators to the place."""
        place, env, scenarios = self._place, self.env, self._scenarios(rows)
        seen, lengths = stepper.restart(rows, scenarios), place["lengths"][rows]
        for at, scenario in enumerate(scenarios):
            self.policy.seek(rows[at : at + 1], [scenario], int(lengths[at]))
        pasts = [place["pasts"][row] for row in rows]
        returns, diverged = go_to(env, rows, pasts, seen, place["idle"][rows])
        if not place["segments"]:
            self.policy.sense(seen, rows)
        elif not env.restorable:
            diverged |= (_checks(seen) != place["checks"][rows]) | (
                returns != place["returns"][rows]
            )
        if (diverged := anyone(diverged, env.agents)).any():
            seen[diverged] = self._restart(rows[diverged], stepper)[0]
        for row, observation in zip(rows.tolist(), seen, strict=True):
            self._seen[row] = observation
        return EpisodeStatistics(broken=_NO_REPLAY if diverged.any() else None)

    def _segment(self, rows: np.ndarray, stepper: Stepper) -> tuple[Batch, EpisodeStatistics]:
        """The step loop. A lane whose episode ends begins its next at once."""
        place, policy, agents = self._place, self.policy, self.env.agents
        span = slice(rows[0], rows[-1] + 1)
        lengths, returns, idle = (place[name][span] for name in ("lengths", "returns", "idle"))
        hidden_states, began, limits = (
            policy.memory["body"][span],
            lengths.copy(),
            self._limits(rows),
        )
        observations = np.stack(self._seen[span])
        features = policy.sense(observations, rows, new=False)
        drift = self._drifting if self._request.drift and policy.distribution.normal_noise else None
        record = Recorder(self._request.steps, len(rows), self._flags)
        # `whole` is false where a first episode was cut to stagger the lanes.
        whole, idled, outcomes, dropped = record.valid.copy(), 0, [], []
        for t in range(self._request.steps):
            record.saw(features, hidden_states)
            masks = self.env.masks(rows)
            decision = policy.decide(features, rows, masks, drift)
            step, by_itself = stepper.step(decision, rows)
            lengths += 1
            returns += step.rewards
            ended = by_itself | (lengths >= limits)
            if agents > 1:
                record.valid[t], idled = ~idle, idled + int(idle.sum())
                ended = ended | idle | anyone(np.isin(rows, list(stepper.faults)), agents)
            record.stepped(masks, decision, step, ended)
            observations = step.observations
            features = policy.sense(observations, rows)
            if not np.count_nonzero(ended):
                continue
            over = np.flatnonzero(ended & ~idle)
            record.saw_last(over, features, hidden_states)
            for lane in over.tolist():
                if fault := stepper.faults.pop(row := int(rows[lane]), None):
                    record.valid[max(0, t + 1 - lengths[lane]) : t + 1, lane] = False
                    dropped.append(self._dropped(row, fault))
                elif not by_itself[lane] and lengths[lane] < self._horizon:
                    whole[t, lane] = False
                else:
                    won = step.info["is_success"][lane] if "is_success" in step.info else np.nan
                    outcomes.append((returns[lane], lengths[lane], won, step.terminated[lane]))
            if agents > 1:
                idle[:], over = ended, np.flatnonzero(~anyone(~ended, agents))
                for row in rows[over].tolist():
                    stepper.faults.pop(row, None)
            if len(over):
                observations[over], features[over] = self._restart(rows[over], stepper)
                limits[over] = self._horizon
        record.saw(features, hidden_states)
        batch = record.batch(policy, bool(dropped or stepper.faults))
        self._leave(rows, observations, batch.actions, began)

        totals, sizes, won, terminated = np.array(outcomes).reshape(-1, 4).T
        cut = int(((sizes == LAST_RESORT) & (terminated == 0)).sum())
        counts: dict[str, float] = {"steps": whole.size - idled, "cut": cut}
        at_limit = batch.rewards[batch.truncated & whole & batch.valid]
        statistics = [
            EpisodeStatistics.of(totals, sizes, None if np.isnan(won).all() else won == 1),
            EpisodeStatistics.of_steps(batch.rewards[batch.valid], at_limit, record.masked),
            EpisodeStatistics(counts, seconds=stepper.seconds(), witness=self._witness(rows)),
            self._shape(batch, rows, began, whole),
        ]
        return batch, combine(dropped + statistics)

    def _dropped(self, row: int, fault: str) -> EpisodeStatistics:
        raised = isinstance(fault, Raised)
        scenario = self._scenarios(np.array([row - row % self.env.agents]))[0]
        where = f"{fault} at step {self._place['lengths'][row]} of scenario {scenario.index}"
        counts = {"episodes": 1.0, "dropped": 1.0, "errors": float(raised)}
        return EpisodeStatistics(counts, fault=None if raised else where)

    def _witness(self, rows: np.ndarray) -> Witness | None:
        """Return the longest running episode that is short enough, or else the shortest."""
        place, lengths = self._place, self._place["lengths"][rows]
        if self.env.restorable or self.env.agents > 1 or not lengths.any():
            return None
        short = lengths * (lengths <= max(MOST_STEPS, lengths[lengths > 0].min()))
        row = rows[short.argmax()]
        seed, seen = self._scenarios(np.array([row]))[0].reset_seed, self._seen[row].tobytes()
        return Witness(seed, self._horizon, place["pasts"][row], place["returns"][row], seen)

    def _drifting(self, noise: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return temporally correlated noise. To the policy it is part of the environment."""
        drift, keep = self._place["drift"], 1 - 1 / self._request.drift_steps
        slow = drift[rows]
        drift[rows] = keep * slow + sqrt(1 - keep * keep) * noise
        return self._request.drift * slow

    def _leave(
        self, rows: np.ndarray, seen: np.ndarray, actions: np.ndarray, began: np.ndarray
    ) -> None:
        """Note in the place what a rebuild needs."""
        place = self._place
        place["checks"][rows] = _checks(seen)
        for at, row in enumerate(rows.tolist()):
            self._seen[row], length = seen[at], place["lengths"][row]
            if self.env.restorable:
                place["pasts"][row] = snapshot(self.env, row, seen[at])
            elif length > len(actions):
                place["pasts"][row] = np.concatenate([place["pasts"][row], actions[:, at]])
            else:
                place["pasts"][row] = actions[len(actions) - length :, at].copy()

    def _shape(
        self, segment: Batch, rows: np.ndarray, began: np.ndarray, whole: np.ndarray
    ) -> EpisodeStatistics:
        """Fill in the bonus and the credit. The guide gets each episode's steps as a column."""
        guide, carries, started = self._task.guide, self._place["carry"], perf_counter()
        if not guide:
            return EpisodeStatistics()
        index = pieces(segment.ended, len(segment.ended))
        mask, ends = index >= 0, index.max(axis=0)

        def padded(steps: np.ndarray) -> np.ndarray:
            spread = steps.reshape(segment.ended.size, *steps.shape[2:])[index]
            spread[~mask] = 0
            return spread

        happened = padded(segment.info["events"]) if "events" in segment.info else None
        carry, firsts = None, np.flatnonzero(index[0] < len(rows))
        if carries[rows[0]] is not None:
            carry = np.zeros((len(ends), len(carries[rows[0]])))
            carry[firsts] = np.stack([carries[row] for row in rows]) * (began > 0)[:, None]
        ended = (segment.ended & segment.valid & whole).ravel()[ends]
        stretch = Stretch(
            padded(segment.samples), happened, mask, padded(segment.rewards), ended, carry
        )
        shaping = guide.shape(stretch, self._discount)
        for row, last in zip(rows.tolist(), [*firsts[1:] - 1, -1], strict=True):
            carries[row] = shaping.carry[last]
        for steps, spread in ((segment.bonus, shaping.bonus), (segment.credit, shaping.credit)):
            steps.flat[index[mask]] = spread[mask]
        return EpisodeStatistics(shaping.counts, seconds={"language": perf_counter() - started})


def _mark(place: Place, request: SegmentRequest) -> tuple[Any, ...]:
    return place["segments"], place["checks"].tobytes(), request.info


def _checks(observations: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(observation.tobytes()) for observation in observations])

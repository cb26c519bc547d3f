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
from rlsys.envs.observations import float_fields
from rlsys.job.schema import RolloutConfig
from rlsys.policies.policy import Policy
from rlsys.sampling.agents import anyone, per_agent
from rlsys.sampling.batch import Batch, Frames, pieces
from rlsys.sampling.guide import Stretch
from rlsys.sampling.rollout import joined_infos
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
        cached, self._stands = (
            self._stands == _mark(place, request) and not self.env.exclusive,
            None,
        )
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
            segment, tally = self._walk(turn, stepper)
            segments.append(segment)
            statistics.append(tally)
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
        pasts, astray = [place["pasts"][row] for row in rows], np.zeros(len(rows), bool)
        for at, row in enumerate(rows.tolist()):
            self.policy.seek(rows[at : at + 1], [scenarios[at]], int(lengths[at]))
            if env.restorable and pasts[at]:
                env.restore(row, pasts[at][0])
                seen[at : at + 1] = np.frombuffer(pasts[at][1], seen.dtype).reshape(seen[:1].shape)
        returns = np.zeros(len(rows))
        for t in range(0 if env.restorable else lengths.max()):
            if not len(going := np.flatnonzero((lengths > t) & ~astray)):
                break
            step = env.step(np.stack([pasts[at][t] for at in going]), rows[going])
            seen[going], astray[going] = step.observations, step.terminated
            astray[going] |= step.info.get("truncated", False)
            astray = anyone(astray & ~place["idle"][rows], env.agents)
            returns[going] += step.rewards
        if not place["segments"]:
            self.policy.sense(seen, rows)
        elif not env.restorable:
            astray |= (_checks(seen) != place["checks"][rows]) | (returns != place["returns"][rows])
        if (astray := anyone(astray, env.agents)).any():
            seen[astray] = self._restart(rows[astray], stepper)[0]
        for row, observation in zip(rows.tolist(), seen, strict=True):
            self._seen[row] = observation
        return EpisodeStatistics(broken=_NO_REPLAY if astray.any() else None)

    def _walk(self, rows: np.ndarray, stepper: Stepper) -> tuple[Batch, EpisodeStatistics]:
        place, policy, count = self._place, self.policy, len(rows)
        steps = self._request.steps
        span = slice(rows[0], rows[-1] + 1)
        lengths, returns, memory = (
            place["lengths"][span],
            place["returns"][span],
            policy.memory["body"],
        )
        began = lengths.copy()
        observations = np.stack(self._seen[span])
        features = policy.sense(observations, rows, new=False)
        push = self._drifting if self._request.drift and policy.distribution.normal_noise else None
        seen, last_seen, record, infos, outcomes = [], [], [], [], []
        at = np.arange(steps * count).reshape(steps, count)
        after, kept, extra = at + count, np.ones(at.shape, bool), (steps + 1) * count
        tally, successes, agents, idle = (
            EpisodeStatistics(),
            False,
            self.env.agents,
            place["idle"][span],
        )
        idled, limits, whole = 0, self._limits(rows), np.ones(at.shape, bool)
        masked, allowed = False, np.ones((*at.shape, self._flags), bool)
        for t in range(steps):
            seen.append((features, memory[span].copy()))
            if (masks := self.env.masks(rows)) is not None:
                masked, allowed[t] = True, masks
            decision = policy.decide(features, rows, masks, push)
            step, ended = stepper.step(decision, rows)
            lengths += 1
            returns += step.rewards
            by_itself, ended = ended, ended | (lengths >= limits)
            if agents > 1:
                kept[t], idled = ~idle, idled + int(idle.sum())
                ended = ended | idle | anyone(np.isin(rows, list(stepper.faults)), agents)
            record.append((*decision, step.rewards, step.terminated, ended))
            infos.append(step.info)
            observations = step.observations
            features = policy.sense(observations, rows)
            if not np.count_nonzero(ended):
                continue
            over = np.flatnonzero(ended & ~idle)
            if len(over):
                last_seen.append((features[over], memory[rows[over]]))
                after[t, over], extra = extra + np.arange(len(over)), extra + len(over)
            successes |= "is_success" in step.info
            for lane in over.tolist():
                if fault := stepper.faults.pop(row := int(rows[lane]), None):
                    kept[max(0, t + 1 - lengths[lane]) : t + 1, lane] = False
                    scenario = self._scenarios(np.array([row - row % agents]))[0]
                    raised = isinstance(fault, Raised)
                    fault = f"{fault} at step {lengths[lane]} of scenario {scenario.index}"
                    dropped = {"episodes": 1.0, "dropped": 1.0, "errors": float(raised)}
                    tally = tally.merge(EpisodeStatistics(dropped, fault=None if raised else fault))
                elif not by_itself[lane] and lengths[lane] < self._horizon:
                    whole[t, lane] = False
                else:
                    won = "is_success" in step.info and step.info["is_success"][lane]
                    outcomes.append((returns[lane], lengths[lane], won, step.terminated[lane]))
            if agents > 1:
                idle[:], over = ended, np.flatnonzero(~anyone(~ended, agents))
                for row in rows[over].tolist():
                    stepper.faults.pop(row, None)
            if len(over):
                observations[over], features[over] = self._restart(rows[over], stepper)
                limits[over] = self._horizon
        seen.append((features, memory[span].copy()))

        actions, outputs, samples, rewards, terminated, ended = map(
            np.stack, zip(*record, strict=True)
        )
        self._leave(rows, observations, actions, began)
        blocks, memories = zip(*seen, *last_seen, strict=True)
        stacked = (
            blocks[0].ndim == 4 and blocks[0].dtype == np.uint8 and 1 < blocks[0].shape[1] <= 16
        )
        flat = (array.reshape(at.size, *array.shape[2:]) for array in (outputs, samples))
        with np.errstate(all="ignore"):
            log_probabilities = policy.distribution.log_probability(*flat).reshape(at.shape)
        info = joined_infos(infos, list(rewards))
        info = {key: each.reshape(*at.shape, *each.shape[1:]) for key, each in info.items()}
        arrays: Any = at, after, samples, actions, log_probabilities, rewards
        arrays += *np.zeros((2, *at.shape)), terminated, ended, kept, allowed, info
        segment = Batch(
            Frames.of(blocks) if stacked else np.concatenate(blocks),
            np.concatenate(memories),
            *arrays,
        )
        if tally.fault or stepper.faults:
            _clean(segment)
        totals, sizes, won, ends = np.array(outcomes).reshape(-1, 4).T
        tally = tally.merge(EpisodeStatistics.of(totals, sizes, won if successes else None))
        counts: dict[str, float] = {
            "steps": at.size - idled,
            "cut": int(((sizes == LAST_RESORT) & (ends == 0)).sum()),
        }
        at_limit = rewards[ended & ~terminated & whole & kept]
        tally = tally.merge(EpisodeStatistics.of_steps(rewards[kept], at_limit, masked))
        tally = tally.merge(
            EpisodeStatistics(counts, seconds=stepper.seconds(), witness=self._witness(rows))
        )
        return self._shaped(segment, tally, rows, began, whole)

    def _witness(self, rows: np.ndarray) -> Witness | None:
        """Return the longest running episode that is short enough, if there is one."""
        place, lengths = self._place, self._place["lengths"][rows]
        lengths = lengths * (lengths <= MOST_STEPS)
        if self.env.restorable or self.env.agents > 1 or not lengths.any():
            return None
        row = rows[lengths.argmax()]
        seed, seen = self._scenarios(np.array([row]))[0].reset_seed, self._seen[row].tobytes()
        return Witness(seed, self._horizon, place["pasts"][row], place["returns"][row], seen)

    def _drifting(self, noise: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return a slow average of earlier draws. To the policy it is part of the environment."""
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
                saved = self.env.save(row), seen[at].tobytes()
                place["pasts"][row] = plain_copy(saved, "What save() gave")
            elif length > len(actions):
                place["pasts"][row] = np.concatenate([place["pasts"][row], actions[:, at]])
            else:
                place["pasts"][row] = actions[len(actions) - length :, at].copy()

    def _shaped(
        self,
        segment: Batch,
        tally: EpisodeStatistics,
        rows: np.ndarray,
        began: np.ndarray,
        whole: np.ndarray,
    ) -> tuple[Batch, EpisodeStatistics]:
        """Show the guide each episode's part of the segment as a column of its own."""
        guide, carries, started = self._task.guide, self._place["carry"], perf_counter()
        if not guide:
            return segment, tally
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
        return segment, tally.merge(
            EpisodeStatistics(shaping.counts, seconds={"language": perf_counter() - started})
        )


def _mark(place: Place, request: SegmentRequest) -> tuple[Any, ...]:
    return place["segments"], place["checks"].tobytes(), request.info


def _checks(observations: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(observation.tobytes()) for observation in observations])


def _clean(segment: Batch) -> None:
    """Steps that are not kept count for nothing, which only holds if they are finite."""
    for array in vars(segment).values():
        for values in float_fields(array) if isinstance(array, np.ndarray) else ():
            np.nan_to_num(values, copy=False, posinf=0, neginf=0)

"""Lanes: environments whose episodes go on from one iteration to the next, and their step loop."""

import zlib
from functools import partial
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from rlsys.core.data import Parameters
from rlsys.core.global_rngs import with_seeded_globals
from rlsys.core.scenarios import Scenario
from rlsys.envs.actions import Actions
from rlsys.envs.batch import LAST_RESORT, BatchEnv
from rlsys.policies.policy import Policy
from rlsys.sampling.agents import anyone, per_agent
from rlsys.sampling.places import LaneShard, Place, lane_scenario, some_rows
from rlsys.sampling.recorder import Recorder
from rlsys.sampling.rollout import isolate
from rlsys.sampling.segments import Ending, Segment
from rlsys.sampling.snapshots import go_to, restart_as_begun, snapshot
from rlsys.sampling.stepping import Stepper
from rlsys.sampling.task import Task
from rlsys.sampling.turns import PendingSteps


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
    #: Plain data for a `Sampler` of a feature's own.
    context: Any = None


class Lanes:
    """The simulators of some lanes of a shard, which are only a cache of the shard's place.

    A lane has a row for each agent. One that leaves early idles until the game is over. The
    environment has only these lanes' rows, and the policy has all of the shard's.
    """

    def __init__(
        self, env: BatchEnv, policy: Policy, task: Task, shard: LaneShard, own: range
    ) -> None:
        self.env, self.policy = env, policy
        self._task, self._config, self._first = task, task.rollout, shard.first + own.start
        self._horizon, self._flags = (
            task.rollout.horizon or env.horizon,
            Actions(env.action_space).flags,
        )
        self._own = slice(own.start * env.agents, own.stop * env.agents)
        #: Whether a row may have to idle between episodes.
        self._idles = env.agents > 1
        #: What tells the place at which the simulators stand.
        self._stands: tuple[Any, ...] | None = None

    def play(self, shard: LaneShard, place: Place, request: SegmentRequest) -> list[Segment]:
        """Return a segment for each group of rows that can be stepped together."""

        def play() -> list[Segment]:
            self._rows, self._request = some_rows(place["rows"], self._own), request
            count = len(self._rows["lengths"])
            if self.env.agents > 1:  # An agent's moves, by which its draws go, may be fewer.
                self._rows.setdefault("moves", self._rows["lengths"].copy())
                self._rows.setdefault("held.forbidden", np.zeros((count, self._flags), bool))
            self.env.reset_options = options = self._task.reset_options
            if options is not None:  # Each episode's are kept, to rebuild it with.
                self._rows.setdefault("options", [options] * count)
            cached = self._stands == self._mark(place["segments"]) and not self.env.exclusive
            self._stands = None
            if not cached:
                self.env.prepare(count, self._horizon, request.info)
                self.policy.prepare(len(place["rows"]["lengths"]), self._horizon)
                self._blank = {name: array[0].copy() for name, array in self.policy.memory.items()}
                self._seen: list[Any] = [None] * count
            for name, array in self.policy.memory.items():
                array[self._own] = self._rows.get(f"memory.{name}", self._blank[name])
            segments = []
            for turn in self.env.turns(count):
                stepper = Stepper(self.env)
                diverged = not cached and self._rebuild(turn, stepper, shard, place)
                segments.append(self._segment(turn, stepper, diverged))
            self._stands = self._mark(place["segments"] + 1)
            return segments

        self.policy.load(request.policy)
        seed = self._task.seed + shard.first
        return with_seeded_globals(seed, play, partial(isolate, self.env, self.policy))

    def _mark(self, segments: int) -> tuple[Any, ...]:
        return segments, self._rows["checks"].tobytes(), self._request.info

    def _scenarios(self, rows: np.ndarray) -> list[Scenario]:
        """Return the scenario of each row of whole games."""
        agents = self.env.agents
        return list(per_agent([self._scenario(row) for row in rows[::agents].tolist()], agents))

    def _scenario(self, row: int) -> Scenario:
        lane = self._first + row // self.env.agents
        return lane_scenario(self._task, lane, self._rows["episodes"][row])

    def _limits(self, rows: np.ndarray) -> np.ndarray:
        """Return the step limit of each row's episode.

        Lanes that all met the limit together would show the learner one phase of the task at a
        time, and it would forget the others. So their first episodes are cut at evenly spread
        lengths, and are not counted as episodes.
        """
        lanes, horizon = self._config.lanes, self._horizon
        lane = self._first + rows // self.env.agents
        staggered = (self._rows["episodes"][rows] == 0) & (
            self._config.stagger and self._config.segment < horizon < LAST_RESORT
        )
        return np.where(staggered, -(-horizon * (lane + 1) // lanes), horizon)

    def _restart(self, rows: np.ndarray, stepper: Stepper) -> tuple[np.ndarray, np.ndarray]:
        """Begin the lanes' next episodes. Return their observations and features."""
        state, in_shard = self._rows, rows + self._own.start
        state["episodes"][rows] += 1
        state["idle"][rows] = False
        state["lengths"][rows] = state["returns"][rows] = state["drift"][rows] = 0
        state.get("moves", state["lengths"])[rows] = 0
        for name, array in self.policy.memory.items():
            array[in_shard] = self._blank[name]
        self.policy.seek(in_shard, scenarios := self._scenarios(rows))
        for row in rows.tolist() if "options" in state else ():
            state["options"][row] = self.env.reset_options
        observations = stepper.restart(rows, scenarios)
        return observations, self.policy.sense(observations, in_shard)

    def _rebuild(self, rows: np.ndarray, stepper: Stepper, shard: LaneShard, place: Place) -> bool:
        """Bring simulators to the place. Say if an episode went another way, and began anew."""
        state, env, scenarios = self._rows, self.env, self._scenarios(rows)
        seen = restart_as_begun(env, stepper, rows, scenarios, state.get("options"))
        in_shard, lengths = rows + self._own.start, state["lengths"][rows].tolist()
        for at, moves in enumerate(state.get("moves", state["lengths"])[rows].tolist()):
            self.policy.seek(in_shard[at : at + 1], [scenarios[at]], moves)
        pasts = [state["saved"][row] for row in rows]
        if place["actions"] is not None:
            actions = shard.actions(place, slice(in_shard[0], in_shard[-1] + 1))
            pasts = [actions[len(actions) - length :, at] for at, length in enumerate(lengths)]
        returns, diverged = go_to(env, rows, pasts, seen, state["idle"][rows])
        if not place["segments"]:
            self.policy.sense(seen, in_shard)
        elif place["actions"] is not None:
            diverged |= checksums(seen) != state["checks"][rows]
            diverged |= returns != state["returns"][rows]
        if (diverged := anyone(diverged, env.agents)).any():
            seen[diverged] = self._restart(rows[diverged], stepper)[0]
        for row, observation in zip(rows.tolist(), seen, strict=True):
            self._seen[row] = observation
        return bool(diverged.any())

    def _segment(self, rows: np.ndarray, stepper: Stepper, diverged: bool) -> Segment:
        """The step loop. A lane whose episode ends begins its next at once."""
        state, policy, agents = self._rows, self.policy, self.env.agents
        span, in_shard = slice(rows[0], rows[-1] + 1), rows + self._own.start
        lengths, returns, idle = (state[name][span] for name in ("lengths", "returns", "idle"))
        hidden_states = policy.memory["body"][self._own][span]
        began, limits = lengths.copy(), self._limits(rows)
        observations = np.stack(self._seen[span])
        features = policy.sense(observations, in_shard, new=False)
        drift = self._drifting if self._request.drift and policy.distribution.normal_noise else None
        record, endings, idled = Recorder(self._request.steps, len(rows), self._flags), [], 0
        pending = PendingSteps(state, span, hidden_states) if agents > 1 else None
        for t in range(self._request.steps):
            record.saw(features, hidden_states)
            masks = self.env.masks(rows)
            if pending:
                due = pending.begin(self.env.due(rows))
                given = features[due], in_shard[due], masks if masks is None else masks[due]
                decision, masks = pending.hold(policy.decide(*given, drift), masks, due)
            else:
                decision = policy.decide(features, in_shard, masks, drift)
            step, by_itself = stepper.step(decision, rows)
            lengths += 1
            returns += step.rewards
            ended = by_itself | (lengths >= limits)
            if self._idles:
                record.valid[t] = (
                    pending.answered(by_itself | self.env.due(rows)) if pending else ~idle
                )
                idled += int(np.count_nonzero(~due if pending else idle))
                ended |= idle
                if stepper.faults:
                    ended |= anyone(np.isin(rows, list(stepper.faults)), agents)
            record.stepped(masks, decision, step, ended)
            observations = step.observations
            features = policy.sense(observations, in_shard)
            if not np.count_nonzero(ended):
                continue
            over = np.flatnonzero(ended & ~idle)
            record.saw_last(over, features, hidden_states)
            if record.masked:
                record.saw_masks(self.env, rows, ended & ~idle & ~step.terminated)
            for lane in over.tolist():
                row, length = int(rows[lane]), int(lengths[lane])
                if fault := stepper.faults.pop(row, None):
                    record.valid[max(0, t + 1 - length) : t + 1, lane] = False
                won = step.info["is_success"][lane] if "is_success" in step.info else np.nan
                whole = bool(by_itself[lane]) or length >= self._horizon
                if pending and not (state["moves"][row] or returns[lane]):
                    whole = False  # The agent took no part.
                index = self._scenario(row).index
                outcome = returns[lane], length, won, step.terminated[lane]
                endings.append(Ending(t, int(in_shard[lane]), index, outcome, whole, fault))
            if self._idles:
                idle[:], over = ended, np.flatnonzero(~anyone(~ended, agents))
                for row in rows[over].tolist():
                    stepper.faults.pop(row, None)
            if len(over):
                observations[over], features[over] = self._restart(rows[over], stepper)
                limits[over] = self._horizon
        record.saw(features, hidden_states)
        record.saw_masks(self.env, rows, ~ended)
        faulty = bool(stepper.faults) or any(ending.fault for ending in endings)
        left = self._leave(rows, observations)
        batch, logits = record.batch(faulty)
        flags = idled, record.masked, diverged
        return Segment(batch, logits, left, began, observations, endings, *flags, stepper.seconds())

    def _drifting(self, noise: np.ndarray, in_shard: np.ndarray) -> np.ndarray:
        """Return temporally correlated noise. To the policy it is part of the environment."""
        drift, keep = self._rows["drift"], 1 - 1 / self._request.drift_steps
        slow = drift[rows := in_shard - self._own.start]
        drift[rows] = keep * slow + sqrt(1 - keep * keep) * noise
        return self._request.drift * slow

    def _leave(self, rows: np.ndarray, seen: np.ndarray) -> dict[str, Any]:
        """Return what a rebuild of these rows needs, beside their actions."""
        state, span = self._rows, slice(rows[0], rows[-1] + 1)
        state["checks"][rows] = checksums(seen)
        self._seen[span] = seen
        if self.env.restorable:
            state["saved"][span] = map(snapshot, [self.env] * len(rows), rows.tolist(), seen)
        memory = {f"memory.{name}": array[self._own] for name, array in self.policy.memory.items()}
        return some_rows(state | memory, span)


def checksums(observations: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(observation.tobytes()) for observation in observations])

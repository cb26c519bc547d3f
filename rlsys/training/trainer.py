"""The training loop, for any algorithm."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from rlsys.algorithms.interface import Algorithm, Metrics, Wrapper
from rlsys.core.data import Parameters, fingerprint, plain_copy
from rlsys.core.errors import InputError, LearnerLostError, RunError
from rlsys.core.global_rngs import seeded_globals
from rlsys.core.recent import fewest_episodes, mean_return
from rlsys.core.scenarios import Purpose, Shard, Shards, split
from rlsys.core.signals import postponed
from rlsys.execution.pool import Pool, Work
from rlsys.job.schema import EvaluationConfig, RuntimeConfig
from rlsys.repro.audit import SHARE, Auditor, Repetition
from rlsys.sampling.action_choice import ActionChoice, fixed_choice
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.guide import Guidance
from rlsys.sampling.sampler import NothingKeptError
from rlsys.sampling.statistics import EpisodeStatistics
from rlsys.store.checkpoint import Best, Checkpoint, Iteration
from rlsys.training.accounting import checked_state, counted, metrics_row, numbers, require_sound
from rlsys.training.executor import PoolExecutor
from rlsys.training.setup import Setup

T = TypeVar("T")

#: For how long Ctrl-C waits for the learner, so that the checkpoint can have its latest state.
GRACE_S = 15.0
# A run stops after this many iterations in a row that play nothing, unless it has its own end.
_MOST_IDLE = 10_000
# Between checkpoints, the driver takes a snapshot of the learner to restart it from: at most this
# often, and in at most this share of the time.
_SNAPSHOT_S, _SNAPSHOT_SHARE = 2.0, 0.005
# An audit that takes no more of the simulator's time is cheap, however short the run.
_CHEAP_S = 0.1


def first_checkpoint(setup: Setup, parameters: Parameters) -> Checkpoint:
    with seeded_globals(setup.task.seed):
        learned = checked_state(setup.wrap(setup.build()).first_state(parameters), parameters)
    guide = setup.task.guide
    return Checkpoint(learned["policy"], learned, guide.first_state() if guide else {})


class Trainer:
    """Runs iterations on a pool, and recomputes them for a learner that has lost its state.

    Args:
        broken: Hears each reason not to promise the same bits. None spares the audits.
        attempts: The losses of the learner in a row after which the run stops.
    """

    def __init__(
        self,
        setup: Setup,
        pool: Pool,
        evaluation: EvaluationConfig,
        broken: Callable[[str], None] | None = None,
        attempts: int = RuntimeConfig().max_attempts,
    ) -> None:
        self._setup, self._task, self._pool = setup, setup.task, pool
        self._evaluation, self._broken, self._attempts = evaluation, broken, attempts
        self._algorithm = setup.build()
        self._outer, self.on = setup.wrap(self._algorithm), PoolExecutor(pool, self._algorithm)
        self._auditor = Auditor() if broken else None
        self._unaudited: Repetition | None = None
        self._witnessed = False
        #: By iteration, since the snapshot, so that recomputing needs no evaluation or callback.
        self._guide_states: dict[int, dict[str, Any]] = {}
        self._fewest = fewest_episodes(setup.task.rollout.lanes * self._algorithm.uses_lanes)

    def run(self, state: Checkpoint, steps: int) -> Iterator[Iteration]:
        """Train from a checkpoint until the run has `steps`. Each iteration is yielded once."""
        #: The latest state, without the learner's.
        self.state = replace(state, learner={}, chunks={})
        self.on.restart(state)
        self.on.goal, self._snapshot_due = steps, 0.0
        return self._iterations(steps)

    def checkpoint(self, *, recompute: bool = True) -> Checkpoint:
        """Return the latest state with the learner's. Without `recompute` it may be earlier."""
        if self.on.snapshot.iteration < self.state.iteration:
            if recompute:
                self._surviving(self._take_snapshot)
            elif not self.on.link.changed:
                with suppress(RunError, InputError):
                    self._take_snapshot()
        return self.on.snapshot

    def finish(self) -> Metrics:
        """Audit the last work, and return what the algorithm has to say of the result."""

        def summary() -> Metrics:
            self.on.begin(self.state, Guidance(), (None, None))
            with seeded_globals(self.on.seed("summary")):
                unseen = self._shards(Purpose.EVALUATE)
                return self._algorithm.summary(plain_copy(self.state.learned), self.on, unseen)

        self.on.drop_ahead()
        self._audit()
        self.checkpoint()
        return numbers(self._surviving(summary))

    def _iterations(self, steps: int) -> Iterator[Iteration]:
        clock = perf_counter()
        while self.state.steps < steps and not self._algorithm.finished(self.state.learned):
            if perf_counter() > self._snapshot_due:
                self.checkpoint()
            with postponed(lambda: self.on.link.changed, GRACE_S) as interrupted:
                before = self.state
                iterate = partial(self._iterate, self._outer, self.on, before)
                state, metrics, statistics = self._surviving(iterate)
                self._unaudited = self._repetition(state, statistics) or self._unaudited
                measured = self._measure(before, state, metrics)
                if guide := self._task.guide:
                    state = replace(state, shaping=guide.adapt(state.shaping, metrics))
                    self._guide_states[state.iteration] = state.shaping
                self.state, self.on.link.changed = state, False
            if statistics.broken and self._broken:
                self._broken(statistics.broken)
            started, clock = clock, perf_counter()
            timing = {"wall": clock - started, "workers": self._pool.size, **statistics.seconds}
            yield Iteration(state, metrics, timing, measured)
            if interrupted:
                raise KeyboardInterrupt
            if self._auditor and self._auditor.due(timing["wall"]):
                self._audit()

    def _iterate(
        self, algorithm: Algorithm | Wrapper, on: PoolExecutor, state: Checkpoint
    ) -> tuple[Checkpoint, Metrics, EpisodeStatistics]:
        guide = self._task.guide
        if guide:
            on.begin(state, guide.guidance(state.shaping), guide.starts(state.shaping))
        else:
            on.begin(state, Guidance(), (None, None))
        try:
            with seeded_globals(on.seed("iterate")):
                answer = algorithm.iterate(plain_copy(state.learned), on)
            if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], dict)):
                raise InputError("The algorithm's iterate() must return the pair (state, metrics).")
            learned, own = checked_state(answer[0], state.parameters), answer[1]
        except NothingKeptError:
            learned, own = state.learned, {}
            on.drop_ahead()  # It was started for a state that has not come about.
        statistics = on.end()
        state = replace(state, parameters=learned["policy"], learned=learned, lanes=on.lanes)
        state = counted(state, statistics, on.learner.name, self._fewest)
        require_sound(state, statistics.fault, self._task.env_factory.drop_errors, self._fewest)
        endless = type(self._algorithm).finished is Algorithm.finished
        if endless and state.idle > _MOST_IDLE * bool(on.learn_calls):
            raise RunError(
                f"Nothing was played in iteration {state.iteration}, so the run would never "
                "reach its steps. Call on.sample, or have a method in `on.map` call `play`, or "
                "end the run with the algorithm's `finished`."
            )
        guides: Metrics = {}
        if guide and not state.idle:
            shaping, guides = guide.update(state.shaping, statistics)
            state = replace(state, shaping=shaping)
        log_info = self._task.env_factory.log_info
        return state, metrics_row(state, statistics, log_info, guides, own), statistics

    def _surviving(self, action: Callable[[], T]) -> T:
        """Do something, and again if the learner is lost, after recomputing its state."""
        for attempt in range(self._attempts):
            try:
                if attempt:
                    self._recompute()
                return action()
            except LearnerLostError as error:
                cause = str(error).rstrip()
        raise RunError(
            f"The learner failed {self._attempts} times on iteration {self.state.iteration + 1}, "
            f"last with:\n{cause}\nTo reproduce it in one process, add --workers 0 --resume."
        )

    def _recompute(self) -> None:
        self.on.restart(self.on.snapshot)
        state = replace(self.on.snapshot, learner={}, chunks={})
        while state.iteration < self.state.iteration:
            state = self._iterate(self._outer, self.on, state)[0]
            state = replace(state, shaping=self._guide_states.get(state.iteration, state.shaping))
        if self._broken and fingerprint(state) != fingerprint(self.state):
            self._broken("iterations gave other bits when recomputed for a lost learner")
        self.on.link.changed = False
        self._take_snapshot()

    def _take_snapshot(self) -> None:
        started = perf_counter()
        self.on.take_snapshot(self.state)
        self._guide_states.clear()
        if self.on.link.loaded:
            taken = perf_counter() - started
            self._snapshot_due = started + max(_SNAPSHOT_S, taken / _SNAPSHOT_SHARE)

    def _measure(self, before: Checkpoint, after: Checkpoint, metrics: Metrics) -> Best | None:
        """Return a candidate for the best policy. An evaluation that is due adds its metrics."""
        config, algorithm = self._evaluation, self._algorithm
        if not config.every:
            if self._task.guide and self._task.guide.chooses_starts:
                return None  # The best return would be that of the easiest episodes.
            score = metrics.get(algorithm.score)
            if algorithm.score == "return" and score is not None:
                score = mean_return(after.recent, self._fewest)
            player = self.on.sampled_with or self._outer.player(before.learned)
            return Best(player, max(0, before.iteration - self._task.rollout.lag), score)
        if after.iteration % config.every:
            return None
        self.on.iteration, shards = after.iteration, self._shards(Purpose.SELECT)

        def play(greedy: bool, shards: Sequence[Shard]) -> list[Episodes]:
            return [self.on.evaluate(after.parameters, shards, config.horizon, greedy)]

        if (greedy := fixed_choice(config.actions, algorithm.samples)) is None:
            choice = ActionChoice(play)
            episodes = choice.episodes(choice.decide([shards]))
        else:
            (episodes,) = play(greedy, shards)
        metrics["evaluation_return"] = float(episodes.returns.mean())
        metrics["evaluation_length"] = float(episodes.lengths.mean())
        metrics["evaluation_success_rate"] = episodes.success_rate
        logged = episodes.logged(self._task.env_factory.log_info)
        metrics |= numbers({f"evaluation_{name}": sums.mean() for name, sums in logged.items()})
        return Best(after.parameters, after.iteration, metrics["evaluation_return"])

    def _repetition(self, after: Checkpoint, played: EpisodeStatistics) -> Repetition | None:
        """Return what an audit repeats: a whole iteration of a user's algorithm, or else a shard.

        Where a shard would be a notable part of a slow simulator's steps, one episode serves.
        """
        pool, before = self._pool, self.on.snapshot

        def whole() -> bool:
            fresh = self._setup.build()
            on = PoolExecutor(pool, fresh, fresh=True)
            on.restart(before)
            with suppress(LearnerLostError):  # The run recovers from that by itself.
                again = self._iterate(self._setup.wrap(fresh), on, before)[0]
                on.link.release()
                return fingerprint(again) == fingerprint(after)
            return True

        if not self._setup.kind.__module__.startswith("rlsys."):
            follows = before.iteration + 1 == after.iteration
            return Repetition(f"iteration {after.iteration}", whole) if follows else None
        if not (self.on.marked and (steps := played.counts.get("steps"))):
            return None
        work, expected = self.on.marked
        # Lanes are first brought to their places, by replaying their episodes so far.
        replayed = played.counts.get("steps_to_replay", 0)
        cost = (steps + replayed) / len(self._algorithm.shards(0))
        seconds = cost * played.seconds.get("simulator", 0) / steps
        self._witnessed |= bool(played.witness)
        if played.witness and seconds > _CHEAP_S and cost > SHARE * after.steps:
            retrace = Work("retrace", None, [played.witness], work.label)
            return Repetition(f"an episode of {work.label}", lambda: pool.map(retrace)[0])
        if (
            (replayed or self._witnessed)
            and not played.witness
            and seconds > _CHEAP_S
            and self._unaudited
        ):
            return None  # Its episodes are too long or have just ended. An earlier one serves.
        name = f"{work.items[0]} of {work.label}"
        return Repetition(name, lambda: pool.notes(pool.submit(work))[0].fingerprint == expected)

    def _audit(self) -> None:
        work, self._unaudited = self._unaudited, None
        if self._auditor and self._broken and work and (fault := self._auditor.audit(work)):
            self._auditor = None
            self._broken(fault)

    def _shards(self, purpose: Purpose) -> Shards:
        task = self._task
        return split(task.seed, purpose, 0, self._evaluation.scenarios, task.rollout.shard_size)

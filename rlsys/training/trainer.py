"""The training loop, for any algorithm."""

from collections.abc import Callable, Iterator
from functools import partial
from math import ceil, prod
from numbers import Real
from time import perf_counter
from typing import Any

import numpy as np

from rlsys.algorithms.interface import Algorithm, Metrics, NothingKeptError, State
from rlsys.algorithms.on_lanes import OnLanes
from rlsys.core.data import Parameters, detached, fingerprint, is_tensor, plain_copy
from rlsys.core.errors import InputError, RunError
from rlsys.core.global_rngs import seeded_globals
from rlsys.core.recent import fewest_episodes, mean_return, with_newest
from rlsys.core.scenarios import Purpose, split
from rlsys.core.statistics import deviation
from rlsys.execution.pool import Pool, Work
from rlsys.job.schema import EvaluationConfig
from rlsys.repro.audit import SHARE, Auditor, Sample
from rlsys.sampling.action_choice import sampling_is_better
from rlsys.sampling.guide import Guidance
from rlsys.sampling.statistics import EpisodeStatistics
from rlsys.store.checkpoint import Best, Checkpoint, Iteration
from rlsys.training.executor import PoolExecutor
from rlsys.training.worker import Setup

MAX_EMPTY_ITERATIONS = 20
# An audit that takes no more of the simulator's time is cheap, however short the run.
_CHEAP_S = 0.1
_TOTALS = ("steps", "episodes", "successes", "dropped")


def first_checkpoint(setup: Setup, parameters: Parameters) -> Checkpoint:
    with seeded_globals(setup.task.seed):
        learned = _checked(setup.build().first_state(parameters), parameters)
    shaper = setup.task.shaper
    return Checkpoint(learned["policy"], learned, shaper.first_state() if shaper else {})


class Trainer:
    """Args: `broken` hears each reason not to promise the same bits. None spares the audits."""

    def __init__(
        self,
        setup: Setup,
        pool: Pool,
        evaluation: EvaluationConfig,
        broken: Callable[[str], None] | None = None,
    ) -> None:
        self._algorithm, self._task, self._pool = setup.build(), setup.task, pool
        self._evaluation, self._broken = evaluation, broken
        self._setup, self._auditor = setup, Auditor() if broken else None
        self._unaudited: Sample | None = None
        rollout = setup.task.rollout
        self._fewest = fewest_episodes(rollout.lanes if isinstance(self._algorithm, OnLanes) else 0)
        self.on = PoolExecutor(pool, self._algorithm)

    def run(self, state: Checkpoint, steps: int) -> Iterator[Iteration]:
        """Train from `state` until so many steps are reached."""
        clock, every, self.on.goal = perf_counter(), self._evaluation.every, steps
        while state.steps < steps:
            before, (state, metrics, tally) = state, self._iterate(self._algorithm, self.on, state)
            self._unaudited = self._sample(before, state, tally)
            measured = None
            if not every:
                played_after = max(0, before.iteration - self._task.rollout.lag)
                score = metrics.get(self._algorithm.score)
                if self._algorithm.score == "return" and score is not None:
                    score = mean_return(state.recent, self._fewest)
                measured = Best(self._algorithm.player(before.learned), played_after, score)
            elif state.iteration % every == 0:
                metrics |= self._evaluate(state)
                measured = Best(state.parameters, state.iteration, metrics["evaluation_return"])
            if tally.broken and self._broken:
                self._broken(tally.broken)
            if self._auditor and self._auditor.due(perf_counter() - clock):
                self._audit()
            started, clock = clock, perf_counter()
            timing = {"wall": clock - started, "workers": self._pool.size, **tally.seconds}
            yield Iteration(state, metrics, timing, measured)

    def finish(self, state: Checkpoint) -> Metrics:
        """Audit the last work, and return what the algorithm has to say of the result."""
        self.on.drop_ahead()
        self._audit()
        self.on.begin(state.iteration, state.steps, Guidance())
        with seeded_globals(self.on.seed("summary")):
            unseen = self._shards(Purpose.EVALUATE)
            summary = self._algorithm.summary(plain_copy(state.learned), self.on, unseen)
        return {name: _number(name, value) for name, value in summary.items()}

    def _iterate(
        self, algorithm: Algorithm, on: PoolExecutor, state: Checkpoint
    ) -> tuple[Checkpoint, Metrics, EpisodeStatistics]:
        shaper, where = self._task.shaper, f"iteration {state.iteration + 1}"
        guidance = shaper.guidance(state.shaping) if shaper else Guidance()
        on.begin(state.iteration, state.steps, guidance, state.shaping.get("lessons", (None, None)))
        try:
            with seeded_globals(on.seed("iterate")):
                answer = algorithm.iterate(plain_copy(state.learned), on)
            if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], dict)):
                raise InputError("The algorithm's iterate() must return the pair (state, metrics).")
            learned, own = _checked(answer[0], state.parameters), answer[1]
        except NothingKeptError:
            learned, own = state.learned, {}
            on.drop_ahead()  # It was started for a state that has not come about.
        tally = on.end()
        if not tally.counts.get("steps"):
            raise RunError(f"Nothing was played in {where}. Have a method in `on.map` call `play`.")
        if not all(np.isfinite(part).all() for part in learned["policy"]):
            raise RunError(
                f"Stopped by non-finite weights, after {where}. Lower algorithm.learning_rate, or "
                "make the rewards smaller."
            )
        if leash := self._task.leash:
            ends = state.parameters, learned["policy"]
            learned = {**learned, "policy": leash.held(algorithm.policy, *ends, state.iteration)}
        empty = 0 if tally.kept else state.empty + bool(tally.fault)
        if empty >= MAX_EMPTY_ITERATIONS:
            raise RunError(
                f"Every episode of the last {MAX_EMPTY_ITERATIONS} iterations was dropped, in "
                f"{where} for a {tally.fault}. Fix its cause."
            )
        shaping, faded = shaper.update(state.shaping, tally) if shaper else ({}, {})
        totals = {key: getattr(state, key) + int(tally.counts.get(key, 0)) for key in _TOTALS}
        recent = state.recent
        if tally.kept:
            # Returns from before the other learner's turn say nothing of this one.
            recent = recent if state.aside == guidance.aside else ()
            recent = with_newest(recent, tally.kept, float(tally.outcomes[1, 0]), self._fewest)
        state = Checkpoint(
            *(learned["policy"], learned, shaping, state.iteration + 1),
            **totals,
            cut=state.cut + int(tally.counts.get("cut", 0)),
            empty=empty,
            masked=state.masked or bool(tally.counts.get("masked")),
            errors=state.errors + int(tally.counts.get("errors", 0)),
            recent=recent,
            aside=guidance.aside if tally.kept else state.aside,
        )
        self._require_few_errors(state, where)
        faded |= {"unguided_turn": 1} if guidance.aside and not guidance.overtaken else {}
        ours = {"iteration": state.iteration, **totals, **_outcomes(tally), **faded}
        if taken := sorted(own.keys() & {*ours, "return_std", "length", "success_rate"}):
            raise InputError(
                f"rlsys logs {', '.join(taken)} itself. Rename the algorithm's metric."
            )
        ours |= _step_rewards(tally.counts)
        return state, ours | {name: _number(name, value) for name, value in own.items()}, tally

    def _require_few_errors(self, state: Checkpoint, where: str) -> None:
        """Episodes that raise end early, so those that are still running count too."""
        share, begun = self._task.env_factory.drop_errors, state.episodes + self._fewest
        if state.errors > ceil(share * begun):
            enough = min(1, ceil(200 * state.errors / begun) / 100)
            raise RunError(
                f"The environment has raised in {state.errors:,} of about {begun:,} episodes by "
                f"{where}, more than the share env.drop_errors = {share:g}. Fix its cause, which "
                "a new run without that key shows, or resume with "
                f"--set env.drop_errors={enough:g}."
            )

    def _evaluate(self, state: Checkpoint) -> Metrics:
        config, shards = self._evaluation, self._shards(Purpose.SELECT)
        play = partial(self.on.evaluate, state.parameters, shards, config.horizon)
        self.on.iteration = state.iteration
        episodes = play(config.actions != "sampled")
        if config.actions == "auto" and self._algorithm.samples:
            sampled = play(False)
            episodes = sampled if sampling_is_better(episodes, sampled) else episodes
        return {
            "evaluation_return": float(episodes.returns.mean()),
            "evaluation_length": float(episodes.lengths.mean()),
            "evaluation_success_rate": episodes.success_rate,
        }

    def _sample(
        self, before: Checkpoint, after: Checkpoint, tally: EpisodeStatistics
    ) -> Sample | None:
        """The whole iteration if the algorithm is not known to be pure, and otherwise a shard.

        Where a shard would be a notable part of a slow simulator's steps, one episode serves.
        """

        def whole() -> bool:
            fresh = self._setup.build()
            again = self._iterate(fresh, PoolExecutor(self._pool, fresh, fresh=True), before)[0]
            return fingerprint(again) == fingerprint(after)

        def shard() -> bool:
            return self._pool.notes(self._pool.submit(work))[0].fingerprint == expected

        if not self._setup.kind.__module__.startswith("rlsys."):
            return Sample(f"iteration {after.iteration}", whole)
        if not self.on.marked:
            return None
        work, expected = self.on.marked
        shards, played = len(self._algorithm.shards(0)), tally.counts["steps"]
        # A lane is first brought to its place, which takes about half an episode.
        steps = played / shards + self._task.rollout.shard_size * tally.outcomes[1, 1] / 2
        seconds = steps * tally.seconds.get("simulator", 0) / played
        if tally.witness and seconds > _CHEAP_S and steps > SHARE * after.steps:
            retrace = Work("retrace", None, [tally.witness], work.label)
            return Sample(f"an episode of {work.label}", lambda: self._pool.map(retrace)[0])
        return Sample(f"{work.items[0]} of {work.label}", shard)

    def _audit(self) -> None:
        sample, self._unaudited = self._unaudited, None
        if self._auditor and self._broken and sample and (fault := self._auditor.audit(sample)):
            self._auditor = None
            self._broken(fault)

    def _shards(self, purpose: Purpose) -> Any:
        task = self._task
        return split(task.seed, purpose, 0, self._evaluation.scenarios, task.rollout.shard_size)


def _checked(learned: Any, like: Parameters) -> State:
    policy = learned.get("policy") if isinstance(learned, dict) else None
    if not isinstance(policy, Parameters) or [*map(np.shape, policy)] != [*map(np.shape, like)]:
        raise InputError(
            'An algorithm\'s state must be a dictionary whose "policy" holds the Parameters of the '
            "job's policy, shaped as those that it began with."
        )
    weights, moments = detached(tuple(policy))
    policy = Parameters(np.asarray(weights, np.float32), np.asarray(moments, float))
    return plain_copy({**learned, "policy": policy})


def _outcomes(tally: EpisodeStatistics) -> Metrics:
    if not tally.kept:
        return {"return": None}
    (mean, length), spread = tally.outcomes[1].tolist(), float(deviation(tally.outcomes)[0])
    metrics = {"return": mean, "return_std": spread, "length": length}
    if "successes" in tally.counts:
        metrics["success_rate"] = tally.counts["successes"] / tally.kept
    return metrics


def _step_rewards(counts: dict[str, float]) -> Metrics:
    if not (steps := counts.get("rewards")):
        return {}
    mean, sizes = counts["reward_sum"] / steps, counts["reward_sizes"]
    found = {
        "step_reward": mean,
        "step_reward_std": max(counts["reward_squares"] / steps - mean * mean, 0) ** 0.5,
        "step_reward_abs": sizes / steps,
        "truncated_reward_share": counts["truncated_sizes"] / sizes if sizes else 0.0,
    }
    return {name: _number(name, value) for name, value in found.items()}


def _number(name: str, value: Any) -> float | None:
    if is_tensor(value) or isinstance(value, np.ndarray | np.generic):
        value = value.item() if prod(value.shape) == 1 else value
    if not (isinstance(name, str) and isinstance(value, Real | None)):
        raise InputError(
            f"The algorithm's metric {name!r} is {value!r:.80}. Give one number, named by text."
        )
    return float(value) if value is not None and np.isfinite(float(value)) else None

"""From what an iteration returned and played, to the run's next state and its row of metrics."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, prod
from numbers import Real
from typing import Any

import numpy as np

from rlsys.algorithms.interface import Metrics, State
from rlsys.core.data import Parameters, detached, is_tensor, plain_copy
from rlsys.core.errors import InputError, RunError
from rlsys.core.recent import with_newest
from rlsys.core.statistics import deviation
from rlsys.job.env import info_metric
from rlsys.sampling.statistics import EpisodeStatistics
from rlsys.store.checkpoint import Checkpoint

MAX_EMPTY_ITERATIONS = 20
_LOGGED = ("steps", "episodes", "successes", "dropped")


def counted(
    state: Checkpoint, statistics: EpisodeStatistics, learner: str, fewest: int
) -> Checkpoint:
    """Add an iteration's episodes, which were played for the named learner, to the totals."""
    counts, recent = statistics.counts, state.recent
    totals = {
        key: getattr(state, key) + int(counts.get(key, 0)) for key in (*_LOGGED, "cut", "errors")
    }
    if statistics.kept:
        # Returns from before this learner's turn say nothing of it.
        recent = recent if learner == state.recent_of else ()
        recent = with_newest(recent, statistics.kept, float(statistics.outcomes[1, 0]), fewest)
    return replace(
        state,
        **totals,
        iteration=state.iteration + 1,
        empty=0 if statistics.kept else state.empty + bool(statistics.fault),
        idle=0 if counts.get("steps") else state.idle + 1,
        masked=state.masked or bool(counts.get("masked")),
        recent=recent,
        recent_of=learner if statistics.kept else state.recent_of,
    )


def require_sound(state: Checkpoint, fault: str | None, drop_errors: float, running: int) -> None:
    """Stop a run that cannot go on. Episodes that raise end early, so the `running` count too."""
    where, begun = f"iteration {state.iteration}", state.episodes + running
    if not all(np.isfinite(part).all() for part in state.parameters):
        raise RunError(
            f"Stopped by non-finite weights, after {where}. Lower algorithm.learning_rate, or "
            "make the rewards smaller."
        )
    if state.empty >= MAX_EMPTY_ITERATIONS:
        raise RunError(
            f"Every episode of the last {MAX_EMPTY_ITERATIONS} iterations was dropped, in "
            f"{where} for a {fault}. Fix its cause."
        )
    if state.errors > ceil(drop_errors * begun):
        enough = min(1, ceil(200 * state.errors / begun) / 100)
        raise RunError(
            f"The environment has raised in {state.errors:,} of about {begun:,} episodes by "
            f"{where}, more than the share env.drop_errors = {drop_errors:g}. Fix its cause, which "
            f"a new run without that key shows, or resume with --set env.drop_errors={enough:g}."
        )


def metrics_row(
    state: Checkpoint,
    statistics: EpisodeStatistics,
    log_info: Sequence[str],
    guides: Metrics,
    own: Metrics,
) -> Metrics:
    """Args: `guides` and `own` are the metrics of the guide and of the algorithm."""
    ours = {name: getattr(state, name) for name in ("iteration", *_LOGGED)}
    ours |= _outcomes(statistics) | guides
    for name in map(info_metric, log_info):
        total = statistics.counts.get(name, 0)
        ours[name] = _number(name, total / statistics.kept) if statistics.kept else None
    if taken := sorted(own.keys() & {*ours, "return_std", "length", "success_rate"}):
        raise InputError(f"rlsys logs {', '.join(taken)} itself. Rename the algorithm's metric.")
    return ours | numbers(_step_rewards(statistics.counts) | own)


def numbers(metrics: Metrics, whose: str = "The algorithm") -> Metrics:
    return {name: _number(name, value, whose) for name, value in metrics.items()}


def checked_state(learned: Any, like: Parameters) -> State:
    policy = learned.get("policy") if isinstance(learned, dict) else None
    if not isinstance(policy, Parameters) or [*map(np.shape, policy)] != [*map(np.shape, like)]:
        raise InputError(
            'An algorithm\'s state must be a dictionary whose "policy" holds the Parameters of the '
            "job's policy, shaped as those that it began with."
        )
    weights, moments = detached(tuple(policy))
    policy = Parameters(np.asarray(weights, np.float32), np.asarray(moments, float))
    return plain_copy({**learned, "policy": policy})


def _outcomes(statistics: EpisodeStatistics) -> Metrics:
    if not statistics.kept:
        return {"return": None}
    (mean, length), spread = (
        statistics.outcomes[1].tolist(),
        float(deviation(statistics.outcomes)[0]),
    )
    metrics = {"return": mean, "return_std": spread, "length": length}
    if "successes" in statistics.counts:
        metrics["success_rate"] = statistics.counts["successes"] / statistics.kept
    return metrics


def _step_rewards(counts: dict[str, float]) -> Metrics:
    if not (steps := counts.get("rewards")):
        return {}
    mean, sizes = counts["reward_sum"] / steps, counts["reward_sizes"]
    return {
        "step_reward": mean,
        "step_reward_std": max(counts["reward_squares"] / steps - mean * mean, 0) ** 0.5,
        "step_reward_abs": sizes / steps,
        "truncated_reward_share": counts["truncated_sizes"] / sizes if sizes else 0.0,
    }


def _number(name: str, value: Any, whose: str = "The algorithm") -> float | None:
    if is_tensor(value) or isinstance(value, np.ndarray | np.generic):
        value = value.item() if prod(value.shape) == 1 else value
    if not (isinstance(name, str) and isinstance(value, Real | None)):
        raise InputError(
            f"{whose}'s metric {name!r} is {value!r:.80}. Give one number, named by text."
        )
    return float(value) if value is not None and np.isfinite(float(value)) else None

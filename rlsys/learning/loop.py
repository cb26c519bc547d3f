"""The training loop."""

from collections import deque
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from rlsys.core.scenarios import Purpose, split
from rlsys.learning.learner import Update, algorithm_of
from rlsys.learning.setup import Setup
from rlsys.policies.spec import Parameters
from rlsys.rollout.episodes import Episodes, evaluation_shards
from rlsys.rollout.pool import Pool, Work
from rlsys.store.checkpoint import Best, Iteration, State

#: Has the learner apply the results of a batch, given the number of iterations before it.
Apply = Callable[[int, Any], Update]


def iterate(setup: Setup, pool: Pool, apply: Apply, state: State) -> Iterator[Iteration]:
    """Train from `state` until the job's steps are reached."""
    job, work = setup.job, algorithm_of(setup).work
    queued: deque[Any] = deque()
    clock = perf_counter()
    while state.steps < job.steps:
        # With a lag the state holds two snapshots, so the next iteration is queued already.
        for ahead in range(len(queued), len(state.snapshots)):
            queued.append(pool.submit(work(setup, state.snapshots[ahead], state.iteration + ahead)))
        update = apply(state.iteration, queued.popleft())
        metrics, measured = dict(update.metrics), None
        if not job.evaluation.every:
            score = metrics.get("fixed_return", metrics["return"])
            played_after = max(0, state.iteration - job.rollout.lag)
            measured = Best(state.snapshots[0].parameters, played_after, score)
        state = update.state
        if job.evaluation.every and state.iteration % job.evaluation.every == 0:
            episodes = _evaluate(
                setup, pool, state.parameters, job.evaluation.horizon, state.iteration
            )
            metrics["evaluation_return"] = float(episodes.returns.mean())
            metrics["evaluation_length"] = float(episodes.lengths.mean())
            metrics["evaluation_success_rate"] = episodes.success_rate
            measured = Best(state.parameters, state.iteration, metrics["evaluation_return"])
        started, clock = clock, perf_counter()
        timing = {"wall": clock - started, "workers": pool.size, **update.seconds}
        yield Iteration(state, metrics, timing, measured)


def overfitting(setup: Setup, pool: Pool, state: State) -> dict[str, float]:
    """Return a searched policy's value on its fixed scenarios and, as long, on unseen ones."""
    job = setup.job
    request = state.parameters, job.rollout.horizon
    fixed = split(job.seed, Purpose.SEARCH, 0, job.algorithm.scenarios, job.algorithm.scenarios)
    (seen,) = pool.map(Work("evaluate", request, fixed, "the final evaluation"))
    unseen = _evaluate(setup, pool, *request, state.iteration)
    return {
        "fixed_return": float(seen.checked(job, "the final evaluation").returns.mean()),
        "unseen_return": float(unseen.returns.mean()),
    }


def _evaluate(
    setup: Setup, pool: Pool, parameters: Parameters, horizon: int | None, iteration: int
) -> Episodes:
    shards = evaluation_shards(setup.job, 0, setup.job.evaluation.scenarios)
    label = f"the evaluation after iteration {iteration}"
    parts = pool.map(Work("evaluate", (parameters, horizon), shards, label))
    return Episodes.join(parts).checked(setup.job, label)

"""`rlsys train`: check the input, claim the run, start the actors, and keep what they learn."""

import logging
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError
from rlsys.core.platform import describe_platform
from rlsys.core.signals import uninterrupted
from rlsys.execution.crew import Crew, count_workers
from rlsys.job.describe import as_settings
from rlsys.job.load import find_job, load_job
from rlsys.job.schema import Job
from rlsys.learning.learner import Learner, algorithm_of
from rlsys.learning.loop import Apply, iterate, overfitting
from rlsys.learning.setup import Setup
from rlsys.learning.worker import RolloutWorker
from rlsys.rollout.pool import Pool
from rlsys.runtime.launch import command_line, open_pool, require_lasting, require_shared, session
from rlsys.runtime.preparation import Preparation
from rlsys.store.checkpoint import Iteration, State
from rlsys.store.default_out import default_out
from rlsys.store.folder import Folder
from rlsys.store.ledger import Ledger, holds_results
from rlsys.store.promise import check_promise
from rlsys.store.resume import last_whole_run, require_same_results, require_same_start
from rlsys.store.run import Run
from rlsys.store.run_writer import Journal, RunWriter, first_manifest

logger = logging.getLogger("rlsys")


@dataclass(frozen=True)
class TrainResult:
    #: The run's folder.
    run: str
    iterations: int
    steps: int
    episodes: int
    #: Training episodes that succeeded.
    successes: int
    #: Episodes that were left out for not being finite.
    dropped: int
    #: SHA-256 of the final weights and observation statistics.
    digest: str
    #: Whether every process had the same software and arithmetic.
    reproducible: bool
    #: After Pegasus search, the mean return on the fixed scenarios and on unseen ones.
    fixed_return: float | None = field(default=None, kw_only=True)
    unseen_return: float | None = field(default=None, kw_only=True)


def train(
    job: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    init_from: str | Path | None = None,
    address: str | None = None,
    on_iteration: Callable[[Job, dict[str, Any]], None] | None = None,
) -> TrainResult:
    """Train the job in a file, or a shipped one, and return what the run came to.

    Args:
        overrides: Values for dotted keys of the job, such as {"seed": 1}.
        workers: Rollout actors. 0 runs in this process, without Ray.
        out: The run's folder, a path or URI. By default a new one under `runs/`.
        resume: Continue the run in `out`, if there is one.
        init_from: A run whose weights this one starts from.
        address: An existing Ray cluster. By default a private Ray is started.
        on_iteration: Called with the job and each iteration's metrics.

    Raises:
        InputError: The input is wrong, and nothing has started.
        RunError: The run failed. Its last checkpoint stands.
    """
    loaded = load_job(job, overrides)
    folder = Folder(out or default_out(find_job(job).stem, resume))
    start = ["--init-from", init_from] if init_from else []
    words = [job, *as_settings(overrides or {}), *start, "--out", folder, "--resume"]
    reproduce = command_line("train", *words, "--workers", 0)
    options = Options(workers, address, resume, init_from, reproduce)
    with closing(training(loaded, folder, options)) as iterations:
        try:
            while True:
                metrics = next(iterations).metrics
                if on_iteration:
                    on_iteration(loaded, metrics)
        except StopIteration as stop:
            return stop.value
        except KeyboardInterrupt:
            logger.warning(f"Interrupted. Add --resume to continue {folder}.")
            raise


@dataclass(frozen=True)
class Options:
    workers: int | None = 0
    address: str | None = None
    resume: bool = True
    init_from: str | Path | None = None
    reproduce: str | None = None


def training(job: Job, folder: Folder, options: Options) -> Generator[Iteration, None, TrainResult]:
    """Train, yielding after each iteration. However it ends, the iterations so far are stored."""
    require_lasting(folder)
    if resuming := holds_results(folder, "run", options.resume):
        # Before the claim, which would stop a driver that is at work.
        run = Run.open(folder.location)
        require_same_results(folder, run.job, job)
        require_same_start(run, options.init_from)
    with ExitStack() as stack:
        journal = stack.enter_context(_journal())
        prepared = stack.enter_context(closing(Preparation(job)))
        shards = prepared.shards_per_iteration()
        workers = count_workers(options.workers, options.address, shards)
        if not resuming:
            prepared.start_from(options.init_from)
        ledger = Ledger(folder)
        stack.callback(ledger.release)
        if holds_results(folder, "run", options.resume):
            run = last_whole_run(folder)
            require_same_results(folder, run.job, job)
            setup, state = prepared.restore(run), run.state()
            inputs: dict[str, bytes] = {}
            manifest = run.manifest
            logger.info(f"Resuming {folder} from the checkpoint of iteration {state.iteration}.")
            if state.steps >= job.steps:
                workers = 0
            stack.enter_context(session(workers, options.address, [job]))
        elif resuming:
            raise InputError(f"The run in {folder} was deleted just now. Start again.")
        else:
            stack.enter_context(session(workers, options.address, [job]))
            setup, inputs = prepared.resolve(use_ray=workers > 0)
            state = algorithm_of(setup).first_state(setup, prepared.policy, prepared.parameters)
            manifest = first_manifest({"init_from": prepared.origin})
        if workers:
            require_shared(ledger, options.address, job)
        if workers > shards * (1 + job.rollout.lag):
            logger.warning(
                f"There are more workers ({workers}) than shards in an iteration ({shards}), so "
                "some will idle. Raise rollout.episodes or lower rollout.shard_size to use them."
            )
        writer = RunWriter(ledger, manifest, job, prepared.policy, state, inputs, journal)
        check = partial(check_promise, writer.content["promise"])
        check("The driver", describe_platform(), None)
        factory = partial(RolloutWorker, setup)
        crew = Crew(factory, workers, job.runtime, bool(options.address), options.reproduce, check)
        pool = stack.enter_context(open_pool(crew))
        apply = stack.enter_context(open_learner(pool, setup, state))
        pool.wait_for_workers(1)
        try:
            with uninterrupted():
                writer.checkpoint()
            for iteration in iterate(setup, pool, apply, state):
                with uninterrupted():
                    writer.record(iteration)
                yield iteration
        finally:
            with uninterrupted():
                writer.checkpoint()
        state = writer.state
        values: dict[str, Any] = (
            overfitting(setup, pool, state) if job.algorithm.name == "pegasus" else {}
        )
        counts = state.iteration, state.steps, state.episodes, state.successes, state.dropped
        reproducible = not writer.content["promise"]["broken"]
        return TrainResult(folder.name, *counts, state.parameters.digest(), reproducible, **values)


@contextmanager
def open_learner(pool: Pool, setup: Setup, state: State) -> Iterator[Apply]:
    """Start the learner where the workers are: as an actor, or in this process."""
    if not pool.remote:
        learner = Learner(setup, state)
        yield lambda iteration, batch: learner.apply(iteration, *pool.gather(batch))
        return
    from rlsys.execution.ray_pool import RayPool
    from rlsys.execution.remote_learner import RemoteLearner

    assert isinstance(pool, RayPool)
    with closing(RemoteLearner(pool, setup, state)) as remote:
        yield remote.apply


@contextmanager
def _journal() -> Iterator[Journal]:
    journal = Journal()
    # A library with a handler of its own would lose the warnings that Python prints by default.
    handlers = [journal] if logger.hasHandlers() else [journal, logging.lastResort or journal]
    for handler in handlers:
        logger.addHandler(handler)
    try:
        yield journal
    finally:
        for handler in handlers:
            logger.removeHandler(handler)

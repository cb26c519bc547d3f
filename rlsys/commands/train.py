"""`rlsys train`: start the workers, run the trainer, and store what it learns."""

import logging
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from rlsys.commands.launch import command_line
from rlsys.commands.output import Output
from rlsys.commands.training_run import TrainingRun, TrainOptions, TrainResult
from rlsys.core.errors import StopTraining
from rlsys.core.signals import interrupted_after
from rlsys.core.threads import single_threaded
from rlsys.job.describe import as_settings
from rlsys.job.load import find_job, load_job
from rlsys.job.schema import Job
from rlsys.repro.portably import require_kernels
from rlsys.store.checkpoint import Iteration
from rlsys.store.default_out import default_out
from rlsys.store.folder import Folder
from rlsys.training.trainer import GRACE_S, Trainer
from rlsys.training.worker import TrainingWorker

logger = logging.getLogger("rlsys")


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
    """Train the job in a file, or a shipped one, and return the run's result.

    Args:
        overrides: Values for dotted keys of the job, such as {"seed": 1}.
        workers: Rollout actors. 0 runs in this process, without Ray.
        out: The run's folder, a path or URI. By default a new one under `runs/`.
        resume: Continue the run in `out`, if there is one.
        init_from: A run whose weights this one starts from, or a dataset, a CSV or Parquet table,
            or minari:ID to clone.
        address: An existing Ray cluster. By default a private Ray is started.
        on_iteration: Called with the job and each iteration's metrics. What it returns is
            ignored. To end the run there, with a result, it raises `StopTraining`.

    Raises:
        InputError: The input is wrong, and nothing has started.
        RunError: The run failed. Its last checkpoint stands.
    """
    given: Any = {"workers": workers, "out": out, "resume": resume, "address": address}
    loaded = load_job(job, overrides)
    return carry_out("train", job, overrides, loaded, on_iteration, init_from=init_from, **given)


def carry_out(
    command: str,
    job: str | Path,
    overrides: Mapping[str, Any] | None,
    loaded: Job,
    on_iteration: Callable[[Job, dict[str, Any]], None] | None,
    *,
    workers: int | None,
    out: str | Path | None,
    resume: bool,
    address: str | None,
    init_from: str | Path | None = None,
) -> TrainResult:
    """Run a job that was loaded for a command, to its end."""
    require_kernels([loaded])
    folder = Folder(out or default_out(find_job(job).stem, resume))
    start = ["--init-from", init_from] if init_from else []
    words = [job, *as_settings(overrides or {}), *start, "--out", folder, "--resume"]
    reproduce = command_line(command, *words, "--workers", 0)
    options = TrainOptions(workers, address, resume, init_from, reproduce)
    with closing(training(loaded, folder, options)) as iterations:
        try:
            stop = None
            while True:
                try:
                    metrics = iterations.send(stop).metrics
                except StopIteration as end:
                    return end.value
                try:
                    if on_iteration:
                        on_iteration(loaded, dict(metrics))
                except StopTraining:
                    stop = True
        except KeyboardInterrupt:
            logger.warning(f"Interrupted. Add --resume to continue {folder}.")
            raise


def training(
    job: Job, folder: Folder, options: TrainOptions
) -> Generator[Iteration, Any, TrainResult]:
    """Train, yielding each iteration, until sent True. However it ends, they are all stored."""
    with Output(folder, "run", options.resume) as out:
        run = TrainingRun(out, job, options)
        worker = partial(TrainingWorker, run.setup)
        pool = out.start_workers(
            worker, reproduce=options.reproduce, learner=True, learner_gpus=run.gpus
        )
        attempts = run.job.runtime.max_attempts
        trainer = Trainer(run.setup, pool, run.job.evaluation, run.break_promise, attempts)
        out.enter_context(single_threaded())
        pool.wait_for_workers(1)

        iterations, stop = trainer.run(run.state, run.goal), False
        try:
            run.begin()
            for iteration in iterations:
                if run.record(iteration, trainer.on.gpu):
                    run.store(trainer.checkpoint())
                run.trackers.log(iteration.metrics)
                stop = yield iteration
                if stop or run.target.reached:
                    break
            summary = trainer.finish()
            run.end(trainer.state, stop)
        finally:
            # What needs no Ray comes first, since a signal may have ended that.
            run.store(trainer.on.snapshot)
            with interrupted_after(GRACE_S):
                run.store(trainer.checkpoint(recompute=False))
        return run.result(trainer.state, summary)

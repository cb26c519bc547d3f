"""`rlsys train`: start the workers, run the trainer, and store what it learns."""

import logging
import re
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from rlsys.commands.callback import Callback
from rlsys.commands.launch import command_line
from rlsys.commands.output import Output
from rlsys.commands.stages import StoredStages
from rlsys.commands.training_run import TrainingRun, TrainOptions, TrainResult
from rlsys.core.signals import interrupted_after
from rlsys.core.threads import single_threaded
from rlsys.job.describe import as_settings
from rlsys.job.load import JobSource, file_of, load_job
from rlsys.job.schema import Job
from rlsys.report.progress import Progress, in_notebook
from rlsys.repro.portably import require_kernels
from rlsys.store.checkpoint import Iteration
from rlsys.store.default_out import default_out
from rlsys.store.folder import Folder
from rlsys.training.trainer import GRACE_S, Trainer
from rlsys.training.worker import TrainingWorker

logger = logging.getLogger("rlsys")

OnIteration = Callable[..., object]


def train(
    job: JobSource,
    overrides: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    init_from: str | Path | None = None,
    address: str | None = None,
    on_iteration: OnIteration | None = None,
    progress: bool | None = None,
) -> TrainResult:
    """Train a job, and return the run's result.

    Args:
        job: A file, a shipped job's name, a dictionary of a job's keys, or an environment's id,
            class or function.
        overrides: Values for dotted keys of the job, such as {"seed": 1}.
        workers: Rollout actors. 0 runs in this process, without Ray.
        out: The run's folder, a path or URI. By default a new one under `runs/`.
        resume: Continue the run in `out`, if there is one.
        init_from: A run whose weights this one starts from, or that it distils if they do not fit.
            Or a dataset, a CSV or Parquet table, or minari:ID to clone.
        address: An existing Ray cluster. By default a private Ray is started.
        on_iteration: Called with the job, each iteration's metrics and, if it has a third
            parameter, the current policy. Numbers that it adds to the metrics are logged. What it
            returns is ignored. To end the run there, with a result, it raises `StopTraining`.
        progress: Whether to show a progress bar. By default only a notebook shows one.

    Raises:
        InputError: The input is wrong, and nothing has started.
        RunError: The run failed. Its last checkpoint stands.
    """
    given: Any = {"workers": workers, "out": out, "resume": resume, "address": address}
    given |= {"init_from": init_from, "progress": progress}
    return carry_out("train", job, overrides, load_job(job, overrides), on_iteration, **given)


def carry_out(
    command: str,
    job: JobSource,
    overrides: Mapping[str, Any] | None,
    loaded: Job,
    on_iteration: OnIteration | None,
    *,
    workers: int | None,
    out: str | Path | None,
    resume: bool,
    address: str | None,
    init_from: str | Path | None = None,
    progress: bool | None = None,
) -> TrainResult:
    """Run a job that was loaded for a command, to its end."""
    require_kernels([loaded])
    callback = Callback(on_iteration, loaded) if on_iteration else None
    path = file_of(job)
    name = path.stem if path else re.sub(r"[^\w-]", "-", re.split("[:/]", loaded.env.id)[-1])
    folder = Folder(out or default_out(name, resume))
    reproduce = f"repeat the call with workers=0, resume=True and out={str(folder)!r}"
    if isinstance(job, str | Path):
        start = ["--init-from", init_from] if init_from else []
        words = [job, *as_settings(overrides or {}), *start, "--out", folder, "--resume"]
        reproduce = command_line(command, *words, "--workers", 0)
    options = TrainOptions(workers, address, resume, init_from, reproduce)
    with ExitStack() as stack:
        shown = in_notebook() if progress is None else progress
        bar = stack.enter_context(Progress()) if shown else None
        iterations = stack.enter_context(closing(training(loaded, folder, options, callback)))
        try:
            while True:
                metrics = next(iterations).metrics
                if bar:
                    bar.trained(loaded.steps, metrics)
        except StopIteration as end:
            return end.value
        except KeyboardInterrupt:
            logger.warning(f"Interrupted. Add --resume to continue {folder}.")
            raise


def training(
    job: Job, folder: Folder, options: TrainOptions, callback: Callback | None = None
) -> Generator[Iteration, Any, TrainResult]:
    """Train, yielding each iteration, until sent True. However it ends, they are all stored."""
    with Output(folder, "run", options.resume) as out:
        run = TrainingRun(out, job, options, partial(StoredStages, training, folder, options))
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
                try:  # A row is stored with its checkpoint, and so waits for the callback.
                    stop = bool(callback and callback(iteration, run))
                finally:
                    due = run.record(iteration, trainer.on.gpu)
                    run.trackers.log(iteration.metrics)
                if due:
                    run.store(trainer.checkpoint())
                stop = (yield iteration) or stop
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

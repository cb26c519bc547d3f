"""`rlsys train`: check the input, claim the run, start the actors, and keep what they learn."""

import logging
import secrets
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from rlsys.analysis.evaluate import cut_short
from rlsys.analysis.learning import learning_warnings
from rlsys.commands.launch import command_line, require_lasting, require_shared, session
from rlsys.core.errors import InputError, StopTraining
from rlsys.core.extras import require_extra
from rlsys.core.platform import describe_platform
from rlsys.core.signals import interrupted_after, uninterrupted
from rlsys.core.threads import single_threaded
from rlsys.envs.counting import simulator_steps
from rlsys.exchange.tracking import Trackers
from rlsys.execution.config import PoolConfig, count_workers
from rlsys.execution.opening import open_pool
from rlsys.job.data_files import DataFiles
from rlsys.job.describe import as_settings
from rlsys.job.load import continuing, find_job, load_job
from rlsys.job.redaction import redacting_secrets
from rlsys.job.schema import Job
from rlsys.migrations import as_begun
from rlsys.repro.env_check import other_order
from rlsys.repro.portably import require_kernels, require_portable
from rlsys.repro.promise import (
    CHANGED_CODE,
    CHANGED_DATA,
    break_promise,
    check_gpu,
    check_promise,
    new_promise,
)
from rlsys.store.checkpoint import Checkpoint, Iteration
from rlsys.store.default_out import default_out
from rlsys.store.folder import Folder
from rlsys.store.ledger import Ledger, holds_results
from rlsys.store.resume import (
    code_changed,
    last_whole_run,
    require_same_results,
    require_same_start,
)
from rlsys.store.run import Run
from rlsys.store.run_writer import EventLog, RunWriter, first_manifest
from rlsys.training.catalog import settled, tolerant
from rlsys.training.preparation import Preparation, own_code
from rlsys.training.stopping import Target
from rlsys.training.trainer import GRACE_S, Trainer, first_checkpoint
from rlsys.training.worker import TrainingWorker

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
    #: Episodes that were left out for not being finite, or by `env.drop_errors`.
    dropped: int
    #: SHA-256 of the final weights and observation statistics.
    digest: str
    #: Whether every process had the same software, and what was played again gave the same bits.
    reproducible: bool
    #: Every call of the environment's `step`, with checks, audits, evaluations and replays.
    simulator_steps: int = field(default=0, kw_only=True, compare=False)
    #: Why it is not reproducible, whether it learned nothing, and what else looks wrong.
    warnings: list[str] = field(default_factory=list, kw_only=True)
    #: What the algorithm's own `summary` returned.
    summary: dict[str, float | None] = field(default_factory=dict, kw_only=True)
    #: What ended it, if not `steps`: the key of a condition, "on_iteration" or "algorithm".
    stopped: str | None = field(default=None, kw_only=True)
    #: After a search, the mean return on the fixed scenarios and on unseen ones.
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


@dataclass(frozen=True)
class TrainOptions:
    workers: int | None = 0
    address: str | None = None
    resume: bool = True
    init_from: str | Path | None = None
    reproduce: str | None = None


def training(
    job: Job, folder: Folder, options: TrainOptions
) -> Generator[Iteration, Any, TrainResult]:
    """Train, yielding each iteration, until sent True. However it ends, they are all stored."""
    require_lasting(folder)
    steps_before = simulator_steps()
    for tracker in job.runtime.trackers:
        require_extra(tracker, "runtime.trackers")
    earlier = Run.open(folder.location) if holds_results(folder, "run", options.resume) else None
    if earlier:
        job = continuing(job, begun := as_begun(earlier, job.folder))
        job = tolerant(job) if earlier.made_by == "0.1.0" else job
        # Before the claim, which would stop a driver that is at work.
        require_same_start(earlier, options.init_from)
        code_changed(earlier.content.get("code"), own_code(job), folder, job)
        require_same_results(folder, settled(begun), settled(job))
    with ExitStack() as stack:
        stack.enter_context(redacting_secrets([job]))
        event_log = stack.enter_context(_event_log())
        with DataFiles(job) as data:
            prepared = stack.enter_context(closing(Preparation(job)))
        if earlier and "data" in earlier.content:  # Before the claim, as above.
            data.compare(earlier.content, str(folder))
        require_portable(job, prepared.algorithm.gpus)
        job, code, shards = prepared.job, own_code(job), len(prepared.algorithm.shards(0))
        workers = count_workers(options.workers, options.address, shards)
        if not earlier:
            prepared.start_from(options.init_from)
        ledger = Ledger(folder, data)
        stack.callback(ledger.release)
        inputs: dict[str, bytes] = {}
        if holds_results(folder, "run", options.resume):
            run = last_whole_run(folder)
            require_same_results(
                folder, settled(continuing(run.job, begun) if earlier else run.job), job
            )
            setup, state, manifest = prepared.restore(run), run.state(), run.manifest
            logger.info(f"Resuming {folder} from the checkpoint of iteration {state.iteration}.")
            needs_rows = job.runtime.trackers or setup.task.guide or job.stop_at_return is not None
            rows = run.metrics() if needs_rows else []
            target = Target(job, rows)
            goal = state.steps if target.reached else job.steps
            workers = workers if state.steps < goal else 0
            stack.enter_context(session(workers, options.address, [job]))
        elif earlier:
            raise InputError(f"The run in {folder} was deleted just now. Start again.")
        else:
            stack.enter_context(session(workers, options.address, [job]))
            setup, inputs = prepared.resolve(workers, bool(options.address))
            with single_threaded():
                state = first_checkpoint(setup, prepared.parameters)
            manifest = first_manifest({"init_from": prepared.origin, "learns": setup.kind.learns})
            rows, target, goal = [], Target(job, []), job.steps
        prepared.close()  # A simulator may hold something that the workers need.
        if workers:
            require_shared(ledger, options.address, job)
        if workers > shards:
            logger.warning(
                f"There are more workers ({workers}) than shards in an iteration ({shards}), so "
                "some may idle. Lower rollout.shard_size, or raise rollout.lanes or "
                "rollout.episodes, to use them."
            )
        own_starts = bool(setup.task.guide and setup.task.guide.chooses_starts)
        maximises = setup.kind.learns and setup.kind.maximises and not own_starts
        # A run that has nothing left to play stays as it is, whoever opens it.
        promise = manifest.content["promise"] if state.steps < goal else new_promise()
        if state.steps < goal:
            if code_changed(manifest.content.get("code"), code, folder, job):
                break_promise(promise, CHANGED_CODE)
            if data.compare(manifest.content, str(folder)):
                break_promise(promise, CHANGED_DATA)
            if prepared.findings.impure:
                break_promise(promise, prepared.findings.impure)
            plays_here = not workers or own_starts or not setup.kind.learns
            if plays_here and (cause := other_order(setup.task.env_factory)):
                break_promise(promise, cause)
            if not own_starts and (unreached := prepared.never_through()):
                logger.warning(unreached)
                prepared.doubts.append(unreached)
            manifest.content.update(
                ended=None,
                maximises=maximises,
                code=code,
                exclusive=setup.task.env_factory.exclusive,
            )
        if job.runtime.trackers:
            manifest.content.setdefault("tracked_as", secrets.token_hex(8))
        writer = RunWriter(ledger, manifest, job, prepared.policy, state, inputs, event_log)
        check = partial(check_promise, promise)
        check("The driver", describe_platform(), None)
        on_cluster, gpus = bool(options.address), prepared.algorithm.gpus
        crew = PoolConfig(
            partial(TrainingWorker, setup),
            workers,
            job.runtime,
            on_cluster,
            options.reproduce,
            check,
            True,
            gpus,
        )
        trackers = stack.enter_context(Trackers(job, folder.name))
        pool = stack.enter_context(open_pool(crew))
        broken = partial(break_promise, promise)
        trainer = Trainer(setup, pool, job.evaluation, broken, job.runtime.max_attempts)
        stack.enter_context(single_threaded())
        pool.wait_for_workers(1)
        steps_before -= writer.content.get("simulator_steps", 0)

        def store(state: Checkpoint) -> None:
            with uninterrupted():
                writer.content["simulator_steps"] = simulator_steps() - steps_before
                writer.checkpoint(state)

        iterations = trainer.run(state, goal)
        try:
            store(state)
            if job.runtime.trackers:
                trackers.begin(manifest.content["tracked_as"], rows)
            stopped = target.reached
            for iteration in iterations:
                with uninterrupted():
                    check_gpu(promise, trainer.on.gpu)
                    due = writer.record(iteration)
                if due:
                    store(trainer.checkpoint())
                trackers.log(iteration.metrics)
                target.add(iteration.metrics)
                asked = yield iteration
                if asked or target.reached:
                    stopped = target.reached or "on_iteration"
                    break
            summary, state = trainer.finish(), trainer.state
            stopped = stopped or ("algorithm" if state.steps < goal else None)
            writer.content["ended"] = stopped or "steps"
        finally:
            # What needs no Ray comes first, since a signal may have ended that.
            store(trainer.snapshot)
            with interrupted_after(GRACE_S):
                store(trainer.checkpoint(recompute=False))
        doubts = list(filter(None, [cut_short(state.cut) or _none_ended(state)]))
        if maximises:
            doubts += learning_warnings(Run.open(folder.location).metrics(), job)
        for doubt in doubts:
            logger.warning(doubt)
        counts = state.iteration, state.steps, state.episodes, state.successes, state.dropped
        reasons = writer.content["promise"]["broken"]
        warnings = [f"Not reproducible: {reason}." for reason in reasons]
        warnings += [*doubts, *prepared.doubts]
        digest = prepared.algorithm.digest(state.learned)
        trackers.result = {"digest": digest, "reproducible": not reasons}
        search: dict[str, Any] = {
            key: summary.pop(key, None) for key in ("fixed_return", "unseen_return")
        }
        return TrainResult(
            folder.name,
            *counts,
            digest,
            not reasons,
            simulator_steps=writer.content["simulator_steps"],
            warnings=warnings,
            summary=summary,
            stopped=stopped,
            **search,
        )


def _none_ended(state: Checkpoint) -> str | None:
    if state.episodes:
        return None
    return (
        f"No episode ended in these {state.steps:,} steps, so there is no return to report. Train "
        "for more steps, or limit episodes with env.options.max_episode_steps."
    )


@contextmanager
def _event_log() -> Iterator[EventLog]:
    event_log = EventLog()
    # A library with a handler of its own would lose the warnings that Python prints by default.
    handlers = [event_log] if logger.hasHandlers() else [event_log, logging.lastResort or event_log]
    for handler in handlers:
        logger.addHandler(handler)
    try:
        yield event_log
    finally:
        for handler in handlers:
            logger.removeHandler(handler)

"""The run that `rlsys train` writes: beginning or resuming it, its checkpoints, and its result."""

import logging
import secrets
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from rlsys.analysis.evaluate import cut_short, never_given
from rlsys.analysis.learning import learning_warnings
from rlsys.commands.output import Output, promise_warnings
from rlsys.commands.worker_count import workers_for
from rlsys.core.data import Parameters, plain_copy
from rlsys.core.errors import InputError
from rlsys.core.extras import require_extra
from rlsys.core.scenarios import Purpose, Scenario
from rlsys.core.signals import uninterrupted
from rlsys.core.threads import single_threaded
from rlsys.envs.batch import BatchEnv
from rlsys.envs.counting import simulator_steps
from rlsys.exchange.tracking import Trackers
from rlsys.job.changes import require_same_results
from rlsys.job.data_files import DataFiles
from rlsys.job.env import info_metric
from rlsys.job.load import continuing
from rlsys.job.redaction import redacting_secrets
from rlsys.job.schema import Job
from rlsys.migrations import as_begun
from rlsys.policies.policy import parts_of
from rlsys.policies.scripted import RandomController
from rlsys.policies.spec import PolicySpec
from rlsys.repro.portably import require_portable
from rlsys.repro.promise import break_promise, check_gpu
from rlsys.sampling.rollout import roll_out
from rlsys.store.checkpoint import Checkpoint, Iteration
from rlsys.store.folder import Folder, without_secrets
from rlsys.store.manifest import MANIFESTS, STAGES, tagged
from rlsys.store.resume import last_whole_run
from rlsys.store.run import Run
from rlsys.store.run_writer import EventLog, RunWriter, first_manifest
from rlsys.training.catalog import settled
from rlsys.training.features import Stages
from rlsys.training.preparation import Preparation, own_code
from rlsys.training.stopping import Target
from rlsys.training.trainer import first_checkpoint

logger = logging.getLogger("rlsys")

_INFO_STEPS = 5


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


@dataclass(frozen=True)
class TrainOptions:
    workers: int | None = 0
    address: str | None = None
    resume: bool = True
    init_from: str | Path | None = None
    #: The command that repeats a failure in one process.
    reproduce: str | None = None


class TrainingRun:
    """Constructing one checks the job, claims the folder, connects to Ray and finds the `state`."""

    def __init__(
        self, out: Output, job: Job, options: TrainOptions, stages: Callable[[int], Stages]
    ) -> None:
        """Args: `stages` takes the number of workers."""
        self._out, self._steps_before = out, simulator_steps()
        for tracker in job.runtime.trackers:
            require_extra(tracker, "runtime.trackers")
        begun = None
        if out.earlier:
            earlier = Run(out.folder, out.earlier)
            job = continuing(job, begun := as_begun(earlier, job.folder))
            _require_same_start(earlier, options.init_from)
            require_same_results(out.folder, settled(begun), settled(job))
        event_log = out.enter_context(closing(EventLog()))
        with redacting_secrets([job]), DataFiles(job) as data:
            self._prepared = prepared = out.enter_context(closing(Preparation(job)))
        self.job, self.gpus = prepared.job, prepared.algorithm.gpus
        out.check_inputs([self.job], data, own_code(job))
        require_portable(job, self.gpus)
        shards, env_factory = prepared.algorithm.shards(0), prepared.setup.task.env_factory
        workers = workers_for(options.workers, options.address, shards, env_factory)
        prepared.require_room(bool(options.address), None if begun else out.folder.path)
        if not begun:
            prepared.start_from(
                options.init_from or (_begun_from(out.folder) if options.resume else "")
            )
            _check_logged_info(self.job, prepared.env)

        inputs: dict[str, bytes] = {}
        if out.claim():
            run = last_whole_run(out.folder)
            stored = continuing(run.job, begun) if begun else run.job
            require_same_results(out.folder, settled(stored), self.job)
            self.setup, self.state, manifest = prepared.restore(run), run.state(), run.manifest
            iteration = self.state.iteration
            logger.info(f"Resuming {out.folder} from the checkpoint of iteration {iteration}.")
            wanted = job.runtime.trackers or self.setup.task.guide or job.stop_at_return is not None
            self._rows = run.metrics() if wanted else []
            self.target = Target(self.job, self._rows)
            #: The steps at which training ends.
            self.goal = self.state.steps if self.target.reached else self.job.steps
            workers = workers if self.state.steps < self.goal else 0
            out.connect(workers, options.address)
        else:
            out.connect(workers, options.address)
            self.setup, inputs = prepared.resolve(workers, stages(workers))
            with single_threaded():
                self.state = first_checkpoint(self.setup, prepared.parameters)
            manifest = first_manifest(prepared.origin, self.setup.kind.learns)
            self._rows, self.target, self.goal = [], Target(self.job, []), self.job.steps
        prepared.close()  # A simulator may hold something that the workers need.
        if workers > (most := prepared.most_workers):
            logger.warning(
                f"An iteration has work for at most {most} of the {workers} workers, so the others "
                "will idle. Raise rollout.lanes or rollout.episodes, or start fewer workers."
            )
        self._content = manifest.content
        # A run that has nothing left to play stays as it is, whoever opens it.
        if self.state.steps < self.goal:
            self._record_new_work(workers)
        if job.runtime.trackers:
            self._content.setdefault("tracked_as", secrets.token_hex(8))
        self._steps_before -= self._content["simulator_steps"]
        stored_with = self.job, prepared.policies, self.state, inputs, event_log
        self._writer = RunWriter(out.ledger, manifest, *stored_with)
        self.trackers = out.enter_context(Trackers(self.job, out.folder.name))

    def policies(self, state: Checkpoint) -> dict[str, tuple[PolicySpec, Parameters]]:
        """Return copies, as a checkpoint would hold them."""
        each = self._prepared.policies
        parts = parts_of(plain_copy(state.parameters), list(each.values()))
        specs = (replace(policy.spec, masked=state.masked) for policy in each.values())
        return dict(zip(each, zip(specs, parts, strict=True), strict=True))

    def begin(self) -> None:
        """Store the state that training starts from, and give the trackers the rows so far."""
        self.store(self.state)
        if self.job.runtime.trackers:
            self.trackers.begin(self._content["tracked_as"], self._rows)

    def record(self, iteration: Iteration, gpu: str | None) -> bool:
        """Take note of an iteration, and say whether it is time for a checkpoint."""
        with uninterrupted():
            check_gpu(self._content["promise"], gpu)
            self.target.add(iteration.metrics)
            return self._writer.record(iteration)

    def break_promise(self, reason: str) -> None:
        break_promise(self._content["promise"], reason)

    def store(self, state: Checkpoint) -> None:
        with uninterrupted():
            self._content["simulator_steps"] = simulator_steps() - self._steps_before
            self._writer.checkpoint(state)

    def end(self, state: Checkpoint, asked: bool) -> None:
        """Record what ended the run. Args: `asked` says that `on_iteration` did."""
        cause = "on_iteration" if asked else "algorithm" if state.steps < self.goal else "steps"
        self._content["ended"] = self.target.reached or cause

    def result(self, state: Checkpoint, summary: dict[str, Any]) -> TrainResult:
        content, folder = self._content, self._out.folder
        warnings = list(filter(None, [cut_short(state.cut) or _none_ended(state)]))
        names = self.job.env.log_info if state.episodes else []
        rows = Run.open(folder.location).metrics() if content["maximises"] or names else []
        if content["maximises"]:
            warnings += learning_warnings(rows, self.job)
        absent = [name for name in names if not any(row.get(info_metric(name)) for row in rows)]
        warnings += filter(None, [never_given(absent)])
        for warning in warnings:
            logger.warning(warning)
        digest, broken = self._prepared.algorithm.digest(state.learned), promise_warnings(content)
        self.trackers.result = {"digest": digest, "reproducible": not broken}
        counts = state.iteration, state.steps, state.episodes, state.successes, state.dropped
        return TrainResult(
            folder.name,
            *counts,
            digest,
            not broken,
            simulator_steps=content["simulator_steps"],
            warnings=[*broken, *warnings, *self._prepared.doubts],
            stopped=None if content["ended"] == "steps" else content["ended"],
            fixed_return=summary.pop("fixed_return", None),
            unseen_return=summary.pop("unseen_return", None),
            summary=summary,
        )

    def _record_new_work(self, workers: int) -> None:
        kind, task = self._prepared.algorithm, self.setup.task
        own_starts = bool(task.guide and task.guide.chooses_starts)
        plays_here = not workers or own_starts or not kind.learns
        self._out.renew_promise(self._content, task.env_factory, plays_here)
        if not own_starts and (unreached := self._prepared.never_through()):
            logger.warning(unreached)
            self._prepared.doubts.append(unreached)
        maximises = kind.learns and kind.maximises and not own_starts
        self._content.update(ended=None, maximises=maximises, exclusive=task.env_factory.exclusive)


def _begun_from(folder: Folder) -> str:
    """A resume need not repeat --init-from, also where only a stage has begun from it."""
    stages = [folder.below(name) for name in folder.names(STAGES)]
    runs = [Run.open(each.location) for each in stages if tagged(each, MANIFESTS)]
    return next((run.content["init_from"]["run"] for run in runs if run.content["init_from"]), "")


def _require_same_start(run: Run, init_from: str | Path | None) -> None:
    """A resume need not repeat --init-from, but must not name another run."""
    origin = (run.content["init_from"] or {}).get("run")
    if init_from and without_secrets(str(init_from)) != origin:
        raise InputError(
            f"Cannot resume {run.folder}: its results would change with --init-from, as it began "
            f"from {origin or 'new weights'}. Drop --init-from, or choose a new --out."
        )


def _check_logged_info(job: Job, env: BatchEnv) -> None:
    """A few steps refuse an entry that is no number. One that is missing may only be rare."""
    if not job.env.log_info:
        return
    scenarios, controller = (
        [Scenario(job.seed, Purpose.PROBE, 0)],
        RandomController(env.action_space),
    )
    seen = roll_out(env, controller, scenarios, min(env.horizon, _INFO_STEPS), detail=True).info
    for name in job.env.log_info:
        if name not in seen and (
            near := get_close_matches(name, seen.keys() - job.env.log_info, 1)
        ):
            logger.warning(f"env.log_info names {name!r}, but the first steps have {near[0]!r}.")


def _none_ended(state: Checkpoint) -> str | None:
    if state.episodes:
        return None
    return (
        f"No episode ended in these {state.steps:,} steps, so there is no return to report. Train "
        "for more steps, or limit episodes with env.options.max_episode_steps."
    )

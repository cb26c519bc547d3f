"""Runs that come before a run's own training, such as exploring. Each has a folder in the run's."""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from rlsys.commands.training_run import TrainOptions
from rlsys.job.changes import require_same_results
from rlsys.job.load import continuing, with_overrides
from rlsys.job.schema import Job
from rlsys.store.checkpoint import Checkpoint, Iteration
from rlsys.store.folder import Folder
from rlsys.store.manifest import MANIFESTS, STAGES, tagged
from rlsys.store.run import Run
from rlsys.training.catalog import settled
from rlsys.training.features import Stages

Training = Callable[[Job, Folder, TrainOptions], Generator[Iteration, Any, Any]]


@dataclass(frozen=True)
class StoredStages(Stages):
    training: Training
    folder: Folder
    options: TrainOptions
    workers: int

    def run(
        self,
        name: str,
        job: Job,
        *,
        init_from: str | None = None,
        workers: int | None = None,
        done: Callable[[Checkpoint], bool] | None = None,
    ) -> Run:
        folder = self.folder.below(f"{STAGES}/{name}")
        job = with_overrides(job, {"runtime.trackers": [], "runtime.learner_processes": 1})
        if done and tagged(folder, MANIFESTS):
            run = Run.open(folder.location)
            require_same_results(folder, settled(run.job), settled(continuing(job, run.job)))
            if done(run.state()):
                return run
        count = self.workers if workers is None else min(workers, self.workers)
        address = self.options.address if count else None
        options = replace(
            self.options, workers=count, address=address, resume=True, init_from=init_from
        )
        with closing(self.training(job, folder, options)) as iterations, suppress(StopIteration):
            iteration = next(iterations)
            while True:
                iteration = iterations.send(bool(done and done(iteration.state)))
        return Run.open(folder.location)

"""The folder of a sweep or a tuning: checking its jobs, running its trials, keeping their rows."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

from rlsys.commands.output import Output
from rlsys.commands.sweep_trial import EVALUATION, Scoring, Trial, TrialWorker, failed, metrics_of
from rlsys.core.errors import InputError, RunError, suggest
from rlsys.execution.pool import Pool, Work
from rlsys.job.data_files import DataFiles
from rlsys.job.schema import Job, no_policy
from rlsys.job.secrets import scrubbed
from rlsys.repro.portably import require_portable
from rlsys.store.finding import TRIALS
from rlsys.store.folder import Folder
from rlsys.store.manifest import Manifest
from rlsys.training.preparation import Preparation, own_code

logger = logging.getLogger("rlsys")


def checked_job(job: Job, metric: str) -> Job:
    """Refuse a job that cannot be trained or has no such metric. Return it with its defaults."""
    known = *metrics_of(job), "success_rate", "length"
    # What a user's own algorithm logs is known only once it runs.
    own = ":" in (job.algorithm.name or "") and not metric.startswith(EVALUATION)
    if metric not in known and not own:
        raise InputError(f"A trial has no {metric!r}. {suggest(metric, known)}")
    with closing(Preparation(job)) as prepared:
        require_portable(prepared.job, prepared.algorithm.gpus)
        prepared.start_from()
        if metric.startswith(EVALUATION) and not prepared.algorithm.learns:
            raise no_policy(prepared.job.algorithm.name, "Choose another metric.")
    return prepared.job


class TrialFolder(Output):
    """Call its methods in their order here."""

    def __init__(self, folder: Folder, kind: str, resume: bool) -> None:
        super().__init__(folder, kind, resume)
        self.manifest = self.earlier or Manifest(kind, {}, {"done": {}, "code": {}, "extended": {}})
        #: The row of each trial that has ended.
        self.done: dict[str, dict[str, Any]] = self.manifest.content["done"]

    def check_jobs(self, jobs: Sequence[Job], data: DataFiles) -> None:
        code = {name: digest for job in jobs for name, digest in own_code(job).items()}
        # Other jobs may need other modules, so only those that both have are compared.
        known = self.manifest.content["code"]
        self.manifest.content["code"] = code | known
        self.check_inputs(jobs, data, known | code)
        self.record_inputs(self.manifest.content)

    def start(self, results: Sequence[str], workers: int, address: str | None) -> None:
        """After `claim`, see that the files of `results` can be written, and start the workers."""
        self.ledger.adopt(self.manifest.files)
        if blocked := [name for name in results if not self.ledger.may_write(name)]:
            raise InputError(self.folder.in_the_way(blocked[0]))
        self.commit()
        self.connect(workers, address)
        self._pool: Pool = self.start_workers(TrialWorker)

    def run(
        self, trials: Mapping[str, Trial], scoring: Scoring, on_row: Callable[[], object]
    ) -> None:
        """Train each trial, and put its row in `done` under its key, and call `on_row`."""
        keys, label = list(trials), f"the {self.manifest.kind}"
        work = Work("run", scoring, list(trials.values()), label, writes=True, on_failure=failed)
        for count, (position, row) in enumerate(self._pool.completed(self._pool.submit(work)), 1):
            trial = trials[keys[position]]
            if "error" in row:
                row["error"] = scrubbed(row["error"], trial.job.env.arguments)
                if row.pop("outside", False) and scoring.final:
                    raise RunError(f"{row['error']} Then continue {label} with --resume.")
                logger.warning(f"{TRIALS}/{trial.name} failed: {row['error']}")
            elif (self._pool.remote or scoring.final) and not row["reproducible"]:
                logger.warning(f"{TRIALS}/{trial.name} is not reproducible. Its report says why.")
            self.done[keys[position]] = row
            # A manifest lists every trial, so it is written only once they have grown by a share.
            if count % (1 + len(self.done) // 50) == 0:
                self.commit()
            on_row()
        self.commit()

    def commit(self, files: Mapping[str, bytes] | None = None) -> None:
        self.ledger.commit(self.manifest, files, keep=2)

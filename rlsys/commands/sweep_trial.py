"""One trial of a sweep or a tuning: a whole run on one worker, and its row of the table."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from filelock import Timeout

from rlsys.analysis.sweeps import late_mean
from rlsys.commands.playing import evaluated, find_players
from rlsys.commands.train import TrainOptions, training
from rlsys.core.scenarios import Shard
from rlsys.job.env import info_metric
from rlsys.job.schema import Job
from rlsys.sampling.action_choice import ActionChoice
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.evaluator import Evaluation, Evaluator, PlayRequest
from rlsys.store.folder import Folder, StorageError
from rlsys.store.run import Run

logger = logging.getLogger("rlsys")

#: What a row takes from a run's result as it is.
REPORTED = ("digest", "reproducible", "steps", "episodes")
METRICS = ("return", "successes", "evaluation_return", "evaluation_success_rate")
EVALUATION = "evaluation_"


def metrics_of(job: Job) -> list[str]:
    """Return the metrics that each row of a job's trials has."""
    infos = list(map(info_metric, job.env.log_info))
    return [*METRICS, *infos, *(EVALUATION + name for name in infos)]


@dataclass(frozen=True)
class Trial:
    name: str
    job: Job
    folder: str

    def __str__(self) -> str:
        return f"the trial {self.name}"


@dataclass(frozen=True)
class Scoring:
    """What a row must hold, and what becomes of a failure."""

    metric: str
    #: More logged metrics, of which it gets the late mean.
    logged: Sequence[str] = ()
    #: Whether a failure stands for good, and so must be the job's own: one that repeats on each
    #: of `runtime.max_attempts`, and that the storage did not cause.
    final: bool = False


class TrialWorker:
    def run(self, scoring: Scoring, trial: Trial) -> Generator[Any, None, dict[str, Any]]:
        for _ in range(trial.job.runtime.max_attempts if scoring.final else 1):
            try:
                with _faults_only() if scoring.final else nullcontext():
                    return (yield from _row(scoring, trial))
            except Exception as error:  # One trial's failure is a row of the table.
                row = failed(f"{type(error).__name__}: {error}") | {"outside": _is_outside(error)}
        return row

    def close(self) -> None:
        pass


def _row(scoring: Scoring, trial: Trial) -> Generator[Any, None, dict[str, Any]]:
    result = yield from training(trial.job, Folder(trial.folder), TrainOptions())
    row = {key: getattr(result, key) for key in (*REPORTED, "successes")}
    history = Run.open(trial.folder).metrics()
    for name in (*metrics_of(trial.job), scoring.metric, *scoring.logged):
        if name not in row and not name.startswith(EVALUATION):
            row[name] = late_mean([each[name] for each in history if each.get(name) is not None])
    if scoring.metric.startswith(EVALUATION):
        job, (player,) = find_players([trial.folder], None, None)
        episodes = yield from _evaluate(evaluated(job, player), job)
        row["evaluation_return"] = float(episodes.returns.mean())
        row["evaluation_success_rate"] = episodes.success_rate
        for name, sums in episodes.logged(job.env.log_info).items():
            row[EVALUATION + name] = float(sums.mean())
    return row


@contextmanager
def _faults_only() -> Iterator[None]:
    """A run's advice, such as to train for longer, is not meant for a trial that is paused."""

    def is_fault(record: logging.LogRecord) -> bool:
        return getattr(record, "fault", False)

    logger.addFilter(is_fault)
    try:
        yield
    finally:
        logger.removeFilter(is_fault)


def _is_outside(error: BaseException | None) -> bool:
    """Whether the cause is the storage, or a killed driver's worker that still holds the run."""
    return bool(error) and (
        isinstance(error, StorageError | Timeout) or _is_outside(error and error.__context__)
    )


def _evaluate(evaluation: Evaluation, job: Job) -> Generator[None, None, Episodes]:
    """As `rlsys evaluate` does, but sending a heartbeat after each shard."""

    def play(greedy: bool, shards: Sequence[Shard]) -> Iterator[Episodes]:
        return (worker.summarise(PlayRequest(0, greedy), shard) for shard in shards)

    with closing(Evaluator([evaluation])) as worker:
        choice, parts = ActionChoice(play), []
        if (greedy := evaluation.greedy) is None:
            yield from choice.steps(evaluation.choice_rounds())
            greedy = choice.greedy
        for part in play(greedy, evaluation.shards(0, job.evaluation.scenarios)):
            parts.append(part)
            yield
    return Episodes.join(parts).checked(job.rollout.non_finite, "the evaluation")


def failed(cause: str) -> dict[str, Any]:
    return {"error": cause}

"""One trial of a sweep: a whole run on one worker, and its row of the table."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlsys.analysis.sampling import SamplingTrial
from rlsys.commands.playing import evaluated, find_players
from rlsys.commands.train import TrainOptions, training
from rlsys.core.scenarios import Shard
from rlsys.job.schema import Job
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.evaluator import Evaluation, Evaluator, PlayRequest
from rlsys.store.folder import Folder
from rlsys.store.run import Run

#: What a row takes from a run's result as it is.
TOLD = ("digest", "reproducible", "steps", "episodes")


@dataclass(frozen=True)
class Trial:
    name: str
    job: Job
    folder: str

    def __str__(self) -> str:
        return f"the trial {self.name}"


class TrialWorker:
    def run(self, evaluate: bool, trial: Trial) -> Generator[Any, None, dict[str, Any]]:
        try:
            result = yield from training(trial.job, Folder(trial.folder), TrainOptions())
            run = Run.open(trial.folder)
            returns = [row["return"] for row in run.metrics() if row["return"] is not None]
            last = returns[-1 - len(returns) // 10 :]
            row = {key: getattr(result, key) for key in (*TOLD, "successes")}
            row["return"] = float(np.mean(last)) if last else None
            if evaluate:
                job, (player,) = find_players([trial.folder], None, None)
                episodes = yield from _evaluate(evaluated(job, player), job)
                row["evaluation_return"] = float(episodes.returns.mean())
                row["evaluation_success_rate"] = episodes.success_rate
        except Exception as error:  # One trial's failure is a row of the table.
            return failed(f"{type(error).__name__}: {error}")
        return row

    def close(self) -> None:
        pass


def _evaluate(evaluation: Evaluation, job: Job) -> Generator[None, None, Episodes]:
    """As `rlsys evaluate` does, but showing signs of life after each shard."""

    def play(greedy: bool | None, shards: Sequence[Shard]) -> Generator[None, None, Episodes]:
        parts = []
        for shard in shards:
            parts.append(worker.summarise(PlayRequest(0, greedy), shard))
            yield
        return Episodes.join(parts)

    with closing(Evaluator([evaluation])) as worker:
        if (greedy := evaluation.greedy) is None:
            trial = SamplingTrial(evaluation)
            for way, shards in trial.wanted():
                trial.add(way, (yield from play(way, shards)))
            greedy = trial.greedy
        episodes = yield from play(greedy, evaluation.shards(0, job.evaluation.scenarios))
    return episodes.checked(evaluation.rollout.non_finite, "the evaluation")


def failed(cause: str) -> dict[str, Any]:
    return {"error": cause}

"""One trial of a sweep: a whole run on one worker, and its row of the table."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlsys.commands.playing import evaluated, find_players
from rlsys.commands.train import TrainOptions, training
from rlsys.core.scenarios import Shard
from rlsys.job.schema import Job
from rlsys.sampling.action_choice import ActionChoice
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.evaluator import Evaluation, Evaluator, PlayRequest
from rlsys.store.folder import Folder
from rlsys.store.run import Run

#: What a row takes from a run's result as it is.
REPORTED = ("digest", "reproducible", "steps", "episodes")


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
            row = {key: getattr(result, key) for key in (*REPORTED, "successes")}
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

"""The rounds of a search as trials on workers, and the judging of its winner."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlsys.commands.sweep_trial import Scoring, Trial
from rlsys.commands.trial_folder import TrialFolder
from rlsys.core.errors import InputError, RunError
from rlsys.core.intervals import RATE, mean_interval, unpaired_interval
from rlsys.job.load import with_overrides
from rlsys.job.schema import Job
from rlsys.store.finding import TRIALS
from rlsys.store.folder import below
from rlsys.tuning.halving import Halving, Loss, rung_steps, waves
from rlsys.tuning.sampler import Point, propose
from rlsys.tuning.space import Space

#: Ranks trials that the metric cannot, as when no episode has ended yet.
_TIE_BREAK = "step_reward"


class Rounds:
    """Trains what each round asks for. A resume goes through them all, and finds most done."""

    def __init__(
        self,
        output: TrialFolder,
        base: Job,
        space: Space,
        metric: str,
        minimize: bool,
        planned: int,
        on_progress: Callable[[int, int], None] | None,
    ) -> None:
        self._output, self._base, self._space = output, base, space
        self._scoring, self._sign = Scoring(metric, [_TIE_BREAK], final=True), 1 if minimize else -1
        self._planned, self._on_progress = planned, on_progress
        self._points: list[Point] = []
        #: For each trial, its row at each rung.
        self._rows: dict[int, list[dict[str, Any]]] = {}

    def search(self, trials: int, drawn: list[list[Point]]) -> list[dict[str, Any]]:
        """Return a row for each trial, the best first.

        Args:
            drawn: The stored points of each wave, which another Optuna might not draw again.
        """
        halving = Halving()
        for wave, total in enumerate(waves(trials)):
            if wave == len(drawn):
                ranked = [self._points[trial] for trial in halving.ranking()]
                seed = self._base.seed, wave
                drawn.append(propose(self._space, ranked, total - len(ranked), seed))
            self._points += drawn[wave]
            halving.run_wave(len(drawn[wave]), total, total == trials, self._train)
        rows = [self._summary(trial) for trial in halving.ranking()]
        if (error := rows[0]["error"]) or rows[0]["scores"][-1] is None:
            # Nothing has been chosen by these rows, so a resume may try again.
            self._output.done.clear()
            drawn.clear()
            self._output.commit()
            raise RunError(
                f"Every trial failed, such as {rows[0]['run']} with {error}"
                if error
                else f"No trial has a value of {self._scoring.metric}, as when no episode ends. "
                "Train for more steps, or choose another --metric."
            )
        return rows

    def judge(self, best: Mapping[str, Any], seeds: int) -> dict[str, Any]:
        """Train the winner and the job as it is on seeds that the search has not seen."""
        metric, fresh = (
            self._scoring.metric,
            range(self._base.seed + 1, self._base.seed + seeds + 1),
        )
        sides: dict[str, Mapping[str, Any]] = {"best": best, "job": {}} if seeds else {}
        wanted = {
            f"{side}-seed{seed}": {**settings, "seed": seed}
            for side, settings in sides.items()
            for seed in fresh
        }
        rows = self._run(wanted, self._base.steps)
        bounds, judged, known = RATE if metric.endswith("success_rate") else None, {}, []
        for side in sides:
            scores = [rows[f"{side}-seed{seed}"].get(metric) for seed in fresh]
            known.append(own := np.array([score for score in scores if score is not None], float))
            mean = float(own.mean()) if len(own) else None
            spread = mean_interval(own, bounds=bounds)
            judged[side] = {"scores": scores, "mean": mean, "interval": spread}
        difference = interval = None
        if known and all(map(len, known)):
            difference, interval = (
                float(known[0].mean() - known[1].mean()),
                unpaired_interval(known[0], known[1]),
            )
        if not interval:
            verdict = "The winner's own score flatters it. Judge it with --resume and more --seeds."
        elif interval[0] <= 0 <= interval[1]:
            verdict = (
                "These seeds do not tell the winner from the job's own settings. Add --resume and "
                "more --seeds to narrow the interval."
            )
        else:
            word = "better" if self._sign * interval[0] < 0 else "worse"
            verdict = f"On fresh seeds, the winner is {word} than the job's own settings."
        if lost := len(rows) - sum(map(len, known)):
            verdict += f" {lost} of the {len(rows)} runs failed or have no score, and are left out."
        return {
            "judged": judged,
            "difference": difference,
            "interval": interval,
            "verdict": verdict,
        }

    def _settings(self, trial: int) -> dict[str, Any]:
        return {key: values.value(self._points[trial][key]) for key, values in self._space.items()}

    def _train(self, trials: Sequence[int], rung: int) -> dict[int, Loss]:
        wanted = {_name(trial): self._settings(trial) for trial in trials}
        rows = self._run(wanted, rung_steps(self._base.steps)[rung])
        for trial in trials:
            self._rows.setdefault(trial, []).append(rows[_name(trial)])
        return {trial: self._loss(rows[_name(trial)]) for trial in trials}

    def _loss(self, row: Mapping[str, Any]) -> Loss:
        if "error" in row:
            return None
        score, reward = row[self._scoring.metric], row[_TIE_BREAK]
        return score is None, self._sign * (score or 0), -(reward or 0)

    def _run(self, wanted: Mapping[str, Mapping[str, Any]], steps: int) -> dict[str, Any]:
        """Return the row of each named run at `steps`. A longer run resumes the shorter one."""
        done, trials = self._output.done, {}
        for name, settings in wanted.items():
            if (key := f"{name}@{steps}") not in done:
                folder = below(self._output.folder.location, f"{TRIALS}/{name}")
                try:
                    job = with_overrides(self._base, {**settings, "steps": steps})
                    trials[key] = Trial(name, job, folder)
                except InputError as error:  # The values do not go together.
                    done[key] = {"error": f"InputError: {error}"}
        if trials:
            self._output.commit()
            self._output.run(trials, self._scoring, self._tell)
        return {name: done[f"{name}@{steps}"] for name in wanted}

    def _tell(self) -> None:
        if self._on_progress:
            self._on_progress(min(len(self._output.done), self._planned - 1), self._planned)

    def _summary(self, trial: int) -> dict[str, Any]:
        rows = self._rows[trial]
        return {
            "trial": trial,
            "settings": self._settings(trial),
            "scores": [row.get(self._scoring.metric) for row in rows],
            "steps": max(row.get("steps", 0) for row in rows),
            "digest": rows[-1].get("digest"),
            "error": rows[-1].get("error"),
            "run": f"{TRIALS}/{_name(trial)}",
        }


def _name(trial: int) -> str:
    return f"trial-{trial:04d}"

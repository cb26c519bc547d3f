"""`rlsys tune` with the steps of 10 full runs, against Optuna's TPE with 30 whole runs.

Usage: python benchmarks/tuning/compare.py FOLDER [REPEATS]
Run it again with the same folder to go on where it stopped.
"""

import json
import logging
import sys
from pathlib import Path

import numpy as np
import optuna

import rlsys
from rlsys.analysis.sweeps import late_mean
from rlsys.core.intervals import unpaired_interval
from rlsys.store.run import Run
from rlsys.tuning.space import parse_space

SEARCH = {
    "algorithm.learning_rate": "log(1e-4,3e-2)",
    "algorithm.discount": "uniform(0.8,0.999)",
    "algorithm.gae_lambda": "uniform(0.7,1)",
    "algorithm.clip": "uniform(0.05,0.4)",
}
TRIALS = 30
#: The winners of both searches are scored on these, which neither has seen.
FRESH_SEEDS = range(1000, 1005)


def trained(job, settings, out):
    """Return the score that both searches maximise."""
    rlsys.train(job, settings, out=out, resume=True, workers=0)
    return late_mean(rlsys.read_metrics(out)["return"].drop_null().to_pylist())


def by_tpe(job, seed, out):
    kinds = {key: values.distribution() for key, values in parse_space(SEARCH).items()}
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    for number in range(TRIALS):
        trial = study.ask(kinds)
        study.tell(trial, trained(job, trial.params | {"seed": seed}, out / "runs" / str(number)))
    return study.best_params


def by_rlsys(job, seed, out):
    how = {"search": SEARCH, "trials": TRIALS, "seeds": 0, "resume": True, "workers": 0}
    return rlsys.tune(job, {"seed": seed}, out=out, **how)["best"]


def judged(job, settings, out):
    return np.mean([trained(job, settings | {"seed": s}, out / str(s)) for s in FRESH_SEEDS])


def main(root, repeats=3):
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    logging.getLogger("rlsys").setLevel(logging.ERROR)
    for job in sorted(Path(__file__).parent.glob("*.toml")):
        folder, scores = Path(root, job.stem), {}
        print(job.stem, "as it is:", judged(job, {}, folder / "own"), flush=True)
        for name, search in {"tune": by_rlsys, "tpe": by_tpe}.items():
            for seed in range(int(repeats)):
                best = search(job, seed, out := folder / f"{name}-{seed}")
                score = judged(job, best, folder / f"{name}-{seed}-judged")
                scores.setdefault(name, []).append(score)
                runs = [Run.open(run) for run in (out / "runs").iterdir()]
                row = {
                    "score": score,
                    "steps": sum(run.steps() for run in runs),
                    "simulator_steps": sum(run.content["simulator_steps"] for run in runs),
                }
                print(job.stem, name, seed, json.dumps(row | best), flush=True)
        ours, theirs = map(np.array, scores.values())
        difference = ours.mean() - theirs.mean()
        print(job.stem, "tune less tpe:", difference, unpaired_interval(ours, theirs), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

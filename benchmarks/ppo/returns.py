"""PPO's final returns: with its defaults, and as the standard preset beside Stable-Baselines3."""

import argparse
import json
import time
from pathlib import Path

from scipy.stats import ttest_ind

import rlsys

#: Each comparison's methods, its seeds, its evaluation, and its tasks with their steps.
SUITES = {
    "defaults": (
        ["default"],
        range(3),
        {},
        {"Pendulum-v1": 40_000, "CartPole-v1": 100_000, "Acrobot-v1": 200_000}
        | {"LunarLander-v3": 600_000, "Taxi": 1_000_000}
        | {"Hopper-v5": 1_000_000, "HalfCheetah-v5": 1_000_000},
    ),
    "standard": (
        ["standard", "sb3"],
        range(5),
        {"evaluation.actions": "greedy", "evaluation.scenarios": 10},
        {"CartPole-v1": 20_480, "Hopper-v5": 40_960},
    ),
}


def final_return(method: str, job: dict, out: Path) -> float:
    if method != "sb3":
        rlsys.train(job, {"algorithm.preset": method}, workers=0, out=out, resume=True)
        return rlsys.evaluate(out, workers=0)["return"]
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    model = stable_baselines3.PPO("MlpPolicy", job["env.id"], seed=job["seed"], device="cpu")
    model.learn(job["steps"])
    return rlsys.evaluate(lambda seen: model.predict(seen, deterministic=True)[0], job)["return"]


def measured(method: str, job: dict, folder: Path) -> dict:
    name = f"{job['env.id']}-{job['steps']}-{method}-{job['seed']}"
    if not (path := folder / f"{name}.json").exists():
        started = time.process_time()
        found = final_return(method, job, folder / name)
        path.write_text(json.dumps({"return": found, "cpu_s": time.process_time() - started}))
    return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("out", type=Path)
    parser.add_argument("tasks", nargs="*", help="ID=STEPS, in place of the suite's own")
    given = parser.parse_args()
    methods, seeds, evaluation, tasks = SUITES[given.suite]
    tasks = dict(task.split("=") for task in given.tasks) or tasks
    given.out.mkdir(parents=True, exist_ok=True)
    for env, steps in tasks.items():
        job, returns = {"env.id": env, "steps": int(steps), **evaluation}, []
        for method in methods:
            rows = [measured(method, {**job, "seed": seed}, given.out) for seed in seeds]
            returns.append([row["return"] for row in rows])
            shown, seconds = ", ".join(f"{each:.1f}" for each in returns[-1]), rows[-1]["cpu_s"]
            print(
                f"{env}, {steps} steps, {method}: {shown} ({seconds:.0f} CPU s a run)", flush=True
            )
        if len(returns) == 2:
            low, high = ttest_ind(*returns, equal_var=False).confidence_interval()
            print(f"  Welch's 95% interval of the difference: {low:.1f} to {high:.1f}", flush=True)


if __name__ == "__main__":
    main()

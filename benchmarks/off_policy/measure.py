"""The evaluation of sac and dqn. Each result is a file, and is not measured again."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import rlsys

#: The algorithm, the environment, the steps, the seeds, and the target of the median.
RETURNS = [
    ("sac", "Pendulum-v1", 5000, 3, -180),
    ("dqn", "CartPole-v1", 30_000, 3, 495),
    ("dqn", "LunarLander-v3", 150_000, 3, 240),
    ("sac", "Hopper-v5", 100_000, 3, 2750),
    ("sac", "Walker2d-v5", 100_000, 3, 3900),
    ("sac", "HalfCheetah-v5", 100_000, 3, 6200),
    ("sac", "Ant-v5", 100_000, 3, 2300),
    ("sac", "Humanoid-v5", 100_000, 3, 2600),
    ("sac", "highway_env:parking-v0", 100_000, 3, 0.9),
    ("sac", "gymnasium_robotics:PointMaze_UMaze-v3", 100_000, 3, 0.9),
    ("dqn", "ALE/Pong-v5", 500_000, 1, 0),
]
#: The algorithm, the environment, the steps over a tenth of which a peer's ε falls, and the return.
RACES = [
    ("dqn", "LunarLander-v3", 150_000, 200),
    ("sac", "HalfCheetah-v5", 100_000, 4000),
    ("sac", "Walker2d-v5", 100_000, 2500),
]
SMALL_BUFFERS = [("sac", "Pendulum-v1"), ("dqn", "CartPole-v1")]


def train(out, algorithm, env, steps, seed, workers=0, **keys):
    """Train in a new process. Return its result, with the CPU time of all its resumes."""
    keys = {"algorithm.name": algorithm, "steps": steps, "seed": seed, **keys}
    words = [sys.executable, "-m", "rlsys", "train", env, "--out", out, "--resume", "--json"]
    words += ["--workers", workers, *(w for k, v in keys.items() for w in ("--set", f"{k}={v}"))]
    clock, before = out.with_suffix(".cpu"), sum(os.times()[2:4])
    try:
        done = subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, check=True)
    finally:
        earlier = float(clock.read_text()) if clock.exists() else 0
        clock.write_text(str(cpu_s := earlier + sum(os.times()[2:4]) - before))
    return {**json.loads(done.stdout), "cpu_s": cpu_s}


def returns(given):
    def one(algorithm, env, steps, seed, out):
        found = train(out, algorithm, env, 1200 if given.tiny else steps, seed)
        # It is the largest of all processes so far, so measure Pong by itself or last.
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        played = rlsys.evaluate(out, scenarios=2 if given.tiny else None, workers=0)
        scores = {key: played.get(key) for key in ("return", "success_rate")}
        return scores | {"cpu_s": found["cpu_s"], "digest": found["digest"], "peak_bytes": peak}

    for algorithm, env, steps, seeds, target in chosen(RETURNS, given):
        runs = [
            once(given, f"{env}-{seed}", partial(one, algorithm, env, steps, seed))
            for seed in range(given.first_seed, given.first_seed + min(seeds, given.seeds))
        ]
        scores = [run["success_rate" if ":" in env else "return"] for run in runs]
        print(
            f"{algorithm} {env}: median {statistics.median(scores):.4g} of "
            f"{', '.join(f'{each:.4g}' for each in scores)}; target {target}; at most "
            f"{max(run['cpu_s'] for run in runs):.0f} CPU s and "
            f"{max(run['peak_bytes'] for run in runs) / 1e9:.1f} GB."
        )


def race(given):
    def one(algorithm, env, steps, target, seed, _):
        keys = {"algorithm.name": algorithm, "steps": steps, "evaluation.scenarios": 10}
        sizes = {"target": target, "limit": 3600, "margin": 4.5}
        sizes |= {"target": -1e9, "seconds": 0.1} if given.tiny else {}
        only = given.peers or "sb3-default,sb3-tuned,sbx-default,sbx-tuned"
        shared = {"only": only, "repeats": 1, "workers": given.workers}
        return rlsys.benchmark(env, keys | {"seed": seed}, race=True, **shared, **sizes)

    for row in chosen(RACES, given):
        for seed in range(given.first_seed, given.first_seed + given.seeds):
            found = once(given, f"race-{row[1]}-{seed}", partial(one, *row, seed))
            print(row[1], seed, found["runs"]["rlsys"][0]["seconds"], found["ratios"])


def speed(given):
    def one(algorithm, env, _):
        sizes = {"seconds": 1, "repeats": 1} if given.tiny else {"seconds": 5}
        shared = {"only": given.peers or "sb3,sbx", "workers": given.workers}
        return rlsys.benchmark(env, {"algorithm.name": algorithm}, **shared, **sizes)

    for algorithm, env, *_ in chosen(RACES[:2], given):
        (row,) = once(given, f"speed-{env}", partial(one, algorithm, env))["jobs"]
        print(env, {who: round(each["median"]) for who, each in row["steps_per_s"].items()})


def chaos(given):
    def one(algorithm, env, _):
        keys = {"algorithm.name": algorithm, "algorithm.buffer_size": 500, "rollout.shard_size": 3}
        keys["algorithm.learning_starts"] = 100
        return rlsys.benchmark(env, keys, chaos=2 if given.tiny else 50, workers=3)

    for algorithm, env in chosen(SMALL_BUFFERS, given):
        found = once(given, f"chaos-{env}", partial(one, algorithm, env))
        print(env, {key: found[key] for key in ("same_digest", "steps", "faults")})


def checkpoint(given):
    def one(rows, out):
        words = [sys.executable, Path(__file__).with_name("full_buffer.py"), out, str(rows)]
        first, resumed = (json.loads(subprocess.check_output(words)) for _ in range(2))
        return first | {key: resumed[key] for key in ("start_s", "start_cpu_s")}

    for rows in (10_000, 20_000 if given.tiny else 1_000_000):
        print(rows, once(given, f"checkpoint-{rows}", partial(one, rows)))


def chosen(rows, given):
    return [row for row in rows if not given.only or any(each in row[1] for each in given.only)]


def once(given, name, measure):
    folder = given.out / "".join(c if c.isalnum() else "-" for c in name + "-tiny" * given.tiny)
    if not (file := folder.with_suffix(".json")).exists():
        given.out.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({**measure(folder), "measured": time.strftime("%F")}, indent=1))
    return json.loads(file.read_text())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (returns, race, speed, chaos, checkpoint)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("only", nargs="*", help="Parts of the names of environments.")
    parser.add_argument("--out", type=Path, default=Path("results/off-policy"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2, help="For a race, or for speed.")
    parser.add_argument("--peers", help="As `rlsys bench --only`.")
    parser.add_argument("--tiny", action="store_true", help="Only try that it runs.")
    arguments = parser.parse_args()
    parts[arguments.part](arguments)

"""The CPU time of each command, on small and large work, as a Markdown table.

The arguments are environments' ids. The first is also measured on the command line.
"""

import logging
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium

import rlsys

ENVIRONMENTS = ("CliffWalking-v1", "MountainCar-v0", "Pusher-v5", "BipedalWalker-v3")
STEPS, LIMIT = 30_000, 200


def bare(name):
    env = gymnasium.make(name, max_episode_steps=LIMIT, disable_env_checker=True)
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(STEPS // 10)]

    def play():
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        return len(actions)

    return play


def act(run, name):
    policy, (observation, _) = rlsys.load_policy(run), gymnasium.make(name).reset(seed=0)
    return len([policy(observation) for _ in range(STEPS // 10)])


def work(name, folder):
    """Yield each row's name and function. One that is timed by the step returns its steps."""
    job, run, here = folder / "job.toml", folder / "run", {"workers": 0}
    job.write_text(f'steps = 1\n[env]\nid = "{name}"\noptions.max_episode_steps = {LIMIT}')

    def train(steps):
        return rlsys.train(job, {"steps": steps}, out=run, resume=True, **here).steps

    def evaluate(count):
        return count * rlsys.evaluate(run, scenarios=count, **here)["length"]

    def collect(count):
        return rlsys.collect(run, episodes=count, out=folder / str(count), **here)["steps"]

    many = STEPS // LIMIT
    yield "Gymnasium's own loop, with random actions, µs a step", bare(name)
    yield f"Train {STEPS:,} steps, µs a step", lambda: train(STEPS)
    yield f"Evaluate {many} episodes, µs a step", lambda: evaluate(many)
    yield f"Collect {many} episodes, µs a step", lambda: collect(many)
    episodes = rlsys.rollouts(run, episodes=many, **here)
    yield "`rollouts`, µs a step", lambda: sum(len(each.rewards) for each in episodes)
    stored = rlsys.read_episodes(folder / str(many))
    yield "`read_episodes`, µs a step", lambda: sum(len(each.rewards) for each in stored)
    yield "A loaded policy, µs a step", lambda: act(run, name)
    yield "Resume for one iteration, s", lambda: train(train(STEPS) + 1)
    yield "Evaluate 8 episodes, s", lambda: evaluate(8)
    yield "Collect 8 episodes, s", lambda: collect(8)
    yield "Compare on 8 scenarios, s", lambda: rlsys.compare(run, "random", scenarios=8, **here)
    yield "Verify a run, s", lambda: rlsys.verify(run, **here)
    yield "Sweep 3 short trials, s", lambda: rlsys.sweep(job, seeds=3, out=folder / "s", **here)
    yield "Check, s", lambda: rlsys.check(job, **here)
    yield "Report, s", lambda: rlsys.make_report([run], out=folder / "report.html")
    yield "Export, s", lambda: rlsys.export(run, out=folder / "policy.onnx")


def measure(name, folder):
    folder.mkdir()
    found = {}
    for row, function in work(name, folder):
        started = time.process_time()
        steps = function()
        seconds = time.process_time() - started
        found[row] = f"{1e6 * seconds / steps:.0f}" if "a step" in row else f"{seconds:.2f}"
    return found


def on_the_command_line(folder):
    run, job, here = folder / "run", folder / "job.toml", ("--workers", 0)
    commands = {
        "Evaluate 8 episodes, s": ("evaluate", run, "--scenarios", 8, *here),
        "Collect 8 episodes, s": ("collect", run, "--episodes", 8, "--out", folder / "c", *here),
        "Verify a run, s": ("verify", run, *here),
        "Check, s": ("check", job, *here),
        "Report, s": ("report", run, "--out", folder / "other.html"),
        "Export, s": ("export", run, "--out", folder / "other.onnx"),
    }
    found = {}
    for row, words in commands.items():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "rlsys", *map(str, words)]
        subprocess.run(command, check=True, capture_output=True)
        found[row] = f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.1f}"
    return found


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    names = sys.argv[1:] or ENVIRONMENTS
    with tempfile.TemporaryDirectory() as scratch:
        measure("CartPole-v1", Path(scratch, "imports"))
        columns = {f"`{n}`": measure(n, Path(scratch, str(at))) for at, n in enumerate(names)}
        columns["The first, on the command line"] = on_the_command_line(Path(scratch, "0"))
    print("| Work |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 1) + "|")
    for row in columns[f"`{names[0]}`"]:
        print(f"| {row} |", " | ".join(each.get(row, "") for each in columns.values()), "|")

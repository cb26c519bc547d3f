"""Wall time from launch to a good hover, for rlsys and for RLlib's tuned PPO.

Each contender is a fresh process that notes its weights and the time after every iteration. The
weights are judged apart from that time, on the same evaluation flights.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from rlsys.core.errors import RunError
from rlsys.job.load import load_job
from rlsys.job.schema import Job
from rlsys.policies.controller import Controller
from rlsys.policies.policy import Policy
from rlsys.policies.scripted import BatchFunction

TARGET_COST = 0.025
LIMIT_S = 300
_FLIGHTS, _FLIGHT_STEPS = 32, 600
#: The best of the settings that docs/performance.md lists.
TUNED_PPO = {
    "batch_steps": 1600,
    "minibatch_size": 200,
    "num_epochs": 8,
    "gamma": 0.95,
    "lr": [[0, 0.003], [80_000, 0.0005]],
    "noise": 0.05,
}

#: The steps so far, and the policy after them.
Progress = Iterator[tuple[int, Callable[[], Controller]]]


def run_race(
    name: str, overrides: Mapping[str, Any], *, repeats: int, rllib: bool, workers: int
) -> dict[str, Any]:
    from rlsys.bench.speed import hardware
    from rlsys.store.results import stamped

    first = load_job(name, overrides).seed
    results: dict[str, list[dict[str, Any]]] = {who: [] for who in ("rlsys", "rllib")[: 1 + rllib]}
    for seed in range(first, first + repeats):
        for who, runs in results.items():
            request = [who, name, {**overrides, "seed": seed}, workers, time.time()]
            done = subprocess.run(
                [sys.executable, "-m", "rlsys.bench.race"],
                input=json.dumps(request),
                capture_output=True,
                text=True,
            )
            if done.returncode:
                raise RunError(f"The race of {who} failed:\n{done.stderr[-3000:]}")
            runs.append({"seed": seed, **json.loads(done.stdout.splitlines()[-1])})
    return stamped(
        "race", {**hardware(workers), "job": name, "target_cost": TARGET_COST, "runs": results}
    )


def _ours(job: Job, workers: int) -> Progress:
    import tempfile

    from rlsys.commands.train import Options, training
    from rlsys.core.data import Parameters
    from rlsys.envs.recipe import EnvRecipe
    from rlsys.policies.spec import PolicySpec
    from rlsys.store.folder import Folder

    def controller(parameters: Parameters) -> Policy:
        policy = Policy(
            PolicySpec.of(job.policy, EnvRecipe.of(job.env, job.folder).build(), job.folder, False)
        )
        policy.load(parameters)
        return policy

    with tempfile.TemporaryDirectory(prefix="rlsys-race-") as scratch:
        for iteration in training(job, Folder(scratch), Options(workers)):
            yield iteration.state.steps, partial(controller, iteration.state.parameters)


def _theirs(job: Job, workers: int, settings: Mapping[str, Any] = TUNED_PPO) -> Progress:
    from rlsys.execution.connect import connect

    with connect(None, workers):
        import copy

        from rlsys.bench.rllib import greedy_actions, learner_module, steps_sampled, tuned_ppo

        scale = np.array(job.policy.input_scale or 1, np.float32)
        with closing(tuned_ppo(job, workers, **settings)) as algorithm:
            while True:
                steps = steps_sampled(algorithm.train())
                module = copy.deepcopy(learner_module(algorithm))
                act = partial(lambda net, seen: greedy_actions(net, seen * scale), module)
                yield steps, partial(BatchFunction, act)


def finish_time(job: Job, progress: Progress, launched: float) -> dict[str, Any]:
    """Return when the first policy that meets the target was there, with nulls if none was."""
    from rlsys.core.scenarios import Purpose, Shard
    from rlsys.envs.recipe import EnvRecipe
    from rlsys.rollout.play import roll_out

    scenarios = Shard(job.seed, Purpose.EVALUATE, 0, _FLIGHTS).scenarios()
    judging_s, judged_at, best, first_s = 0.0, 0.0, float("inf"), None
    for steps, controller in progress:
        elapsed = time.time() - launched - judging_s
        first_s = first_s or elapsed
        # Judging takes a while, so it is done each time that another 4% has passed.
        if elapsed >= 1.04 * judged_at:
            judged_at, env = elapsed, EnvRecipe.of(job.env, job.folder).build()
            flights = roll_out(env, controller(), scenarios, _FLIGHT_STEPS)
            best = min(best, -flights.returns.mean() / _FLIGHT_STEPS)
            judging_s = time.time() - launched - elapsed
        result = {"steps": steps, "cost": best, "first_iteration_s": first_s}
        if best <= TARGET_COST or elapsed > LIMIT_S:
            break
    return {"seconds": elapsed if best <= TARGET_COST else None, **result}


if __name__ == "__main__":
    _who, _name, _overrides, _workers, _launched = json.load(sys.stdin)
    _job = load_job(_name, _overrides)
    with closing((_ours if _who == "rlsys" else _theirs)(_job, _workers)) as _progress:  # type: ignore[type-var]
        _result = finish_time(_job, _progress, _launched)
    print(json.dumps(_result))

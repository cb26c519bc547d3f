"""Small runs in this process, with any algorithm."""

import random

import rlsys
from rlsys.sampling.places import unpack
from rlsys.store.run import Run

#: Iterations of about 200 steps of a five-step episode. Segments end in mid-episode.
SMALL = {
    "reinforce": {"rollout.episodes": 40, "rollout.shard_size": 20, "algorithm.learning_rate": 0.1},
    "ppo": {"rollout.lanes": 8, "rollout.shard_size": 4, "rollout.segment": 23},
}
SMALL["ppo"] |= {"algorithm.minibatch": 64, "algorithm.learning_rate": 0.01}
SMALL["ppo"] |= {"algorithm.first_segment": 0}

#: Kinds of runs whose lanes stop in mid-episode: an environment, the job's keys, and its options.
LANES = {"rollout.lanes": 4, "rollout.shard_size": 2, "rollout.segment": 7, "rollout.lag": 1}
LANES |= {"algorithm.epochs": 2, "algorithm.minibatch": 16, "runtime.keep_checkpoints": 9}
GRU = {"policy.body": "recurrent", "algorithm.sequence": 3}
INSTRUCTED = {"language.instruction": "go right, pick up the parcel, then go down"}
LOGGED = {"env.log_info": ["paid.level"]}
KINDS = {
    "no lag": ("Dial", {"rollout.lag": 0}, {"length": 17}),
    "three learners and a GRU": ("Dial", {**GRU, "algorithm.learners": 3}, {"length": 17}),
    "a CNN": ("Lamp", {}, {"length": 9}),
    "a module of the user's": ("Dial", {"policy.body": "toys:two_layers"}, {}),
    "a belief": ("rlsys/Tiger-v0", {"policy.belief": True, "rollout.horizon": 10}, {}),
    "language": ("rlsys/Courier-v0", {**INSTRUCTED, "rollout.horizon": 10}, {}),
    "global generators": ("Global", {}, {"length": 17}),
    "a restorable one": ("Saved", {}, {"length": 17}),
    "one copy to a process": ("OneWorld", GRU, {"length": 17}),
    "the helicopter": ("rlsys/Helicopter-v0", {"algorithm.drift": 0.5, "policy.noise": 0.1}, {}),
    "a curriculum": ("staged:Staged", {"env.curriculum": "staged:adapting", **LOGGED}, {}),
    "Hopper": ("Hopper-v5", {}, {}),
}


def train(
    out,
    env,
    algorithm,
    steps=2000,
    settings=None,
    *,
    workers=0,
    resume=False,
    on_iteration=None,
    **options,
):
    """`env` is an id, or the name of a quirk. The job's file lies beside `out`."""
    job = out.parent / "small.toml"
    job.write_text(
        f'[env]\nid = "{env if "-v" in env or ":" in env or env == "Taxi" else f"quirks:{env}-v0"}"'
    )
    keys = {"steps": steps, "algorithm.name": algorithm, "env.options": options}
    keys |= {"policy.hidden": [8], **SMALL.get(algorithm, {}), **(settings or {})}
    return rlsys.train(
        job, keys, workers=workers, out=out, resume=resume, on_iteration=on_iteration
    )


def value(run, scenarios=40):
    return rlsys.evaluate(run, scenarios=scenarios, workers=0)["return"]


def places(run):
    """Return the rows of the place at which each shard of a run's lanes stands."""
    return [unpack(place)["rows"] for place in Run.open(run).state().lanes["places"]]


def replayed(run):
    """Whether a run's lanes would be rebuilt from their actions."""
    return any(
        unpack(place)["actions"] is not None for place in Run.open(run).state().lanes["places"]
    )


def guess(observation):
    return random.randrange(2)

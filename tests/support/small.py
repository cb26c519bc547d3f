"""Small runs in this process, with any algorithm."""

import rlsys
from rlsys.sampling.places import unpack
from rlsys.store.run import Run

#: Iterations of about 200 steps of a five-step episode. Segments end in mid-episode.
SMALL = {
    "reinforce": {"rollout.episodes": 40, "rollout.shard_size": 20, "algorithm.learning_rate": 0.1},
    "ppo": {"rollout.lanes": 8, "rollout.shard_size": 4, "rollout.segment": 23},
}
SMALL["ppo"] |= {"algorithm.minibatch": 64, "algorithm.learning_rate": 0.01}


def train(out, env, algorithm, steps=2000, settings=None, *, workers=0, resume=False, **options):
    """`env` is an id, or the name of a quirk. The job's file lies beside `out`."""
    job = out.parent / "small.toml"
    job.write_text(f'[env]\nid = "{env if "-v" in env or env == "Taxi" else f"quirks:{env}-v0"}"')
    keys = {"steps": steps, "algorithm.name": algorithm, "env.options": options}
    keys |= {"policy.hidden": [8], **SMALL.get(algorithm, {}), **(settings or {})}
    return rlsys.train(job, keys, workers=workers, out=out, resume=resume)


def value(run, scenarios=40):
    return rlsys.evaluate(run, scenarios=scenarios, workers=0)["return"]


def places(run):
    """Return the rows of the place at which each shard of a run's lanes stands."""
    return [unpack(place)["rows"] for place in Run.open(run).state().lanes["places"]]

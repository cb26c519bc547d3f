"""Runs of a few steps, and what is asked of them."""

import rlsys
from rlsys.commands.verify import verify


def tiny(algorithm, **more):
    """Settings for iterations of a few steps."""
    if algorithm == "ppo":
        rollout = {"lanes": 4, "segment": 5, "shard_size": 2}
        tables = {"algorithm": {"name": "ppo", "epochs": 2}}
    else:
        rollout = {"episodes": 4, "shard_size": 2}
        tables = {"algorithm": {"name": algorithm}}
    return {
        "steps": 40,
        "runtime.checkpoint_every_s": 0,
        "rollout": rollout,
        "policy": {"hidden": [8]},
        **tables,
        **more,
    }


def job_for(algorithm):
    return "own-algorithm" if ":" in algorithm else "cartpole"


def play_again(env, policy, episode):
    """Return the actions of a loaded policy in the environment itself, and check the rewards."""
    policy.reset()
    (observation, _), actions = env.reset(seed=episode.seed), []
    for t, paid in enumerate(episode.rewards):
        mask = None if episode.action_masks is None else episode.action_masks[t]
        actions.append(policy(observation, mask=mask))
        observation, reward, *_ = env.step(actions[-1])
        assert abs(reward - paid) < 1e-5
    return actions


def replays(folder):
    found = verify(folder, workers=0)
    return found["ok"] and not found["notes"] and found["files"]


def resumes_alike(job, settings, folder):
    """Train whole and in two halves, and return the first run."""
    whole = rlsys.train(job, settings, workers=0, out=folder / "whole")
    rlsys.train(job, {**settings, "steps": 1}, workers=0, out=folder / "halves")
    resumed = rlsys.train(job, settings, workers=0, out=folder / "halves", resume=True)
    assert whole.iterations > 1
    assert whole.digest == resumed.digest
    assert whole.reproducible and resumed.reproducible
    return whole.run

"""RLlib's PPO and behaviour cloning on our environments and data, and the benchmarks."""

import json
import sys
from pathlib import Path

import forked_workers
import gymnasium
import numpy as np

import rlsys
from rlsys.job.load import load_job


def main(folder):
    import ray.data

    from rlsys.bench.rllib import (
        bc_config,
        greedy_actions,
        learner_module,
        ppo_config,
        steps_sampled,
    )
    from rlsys.language.wrapper import LanguageRewardWrapper

    gymnasium.register(
        "Guided-v0", lambda: LanguageRewardWrapper(gymnasium.make("rlsys/Montezuma-v0", task=7))
    )
    guided = {"env": {"id": "Guided-v0"}, "rollout.horizon": 10}
    for name, overrides in (("helicopter", {}), ("montezuma", {}), ("cartpole", guided)):
        job = load_job(name, {"rollout.episodes": 8, **overrides})
        config = ppo_config(job, 0, 160)
        # Nothing here has started Ray, and RLlib must not be the one to.
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        algorithm = config.build_algo()
        before = algorithm.get_module().get_state()
        before = {key: np.copy(weights) for key, weights in before.items()}
        result = algorithm.train()
        after = algorithm.get_module().get_state()
        assert steps_sampled(result) >= 160
        assert any(not np.array_equal(before[key], after[key]) for key in before)
        if overrides:  # The task itself pays nothing in ten steps.
            assert result["env_runners"]["episode_return_max"] > 0
        algorithm.stop()

    small = {"rollout.episodes": 8, "rollout.shard_size": 4, "rollout.horizon": 20}
    once = {"seconds": 0.1, "repeats": 1}
    speed = rlsys.benchmark("bench-hopper", small, workers=1, out=folder / "speed", **once)
    (folder / "speed.json").write_text(json.dumps(speed))
    sleep = folder / "job.toml"
    sleep.write_text('[env]\nid = "rlsys/Sleep-v0"\noptions.seconds = 0.02\n[rollout]\nsegment = 2')
    scaling = rlsys.benchmark(sleep, scaling=True, workers=2, seconds=0.1)
    (folder / "scaling.json").write_text(json.dumps(scaling))

    data = folder / "data"
    job = load_job("cartpole", {"env.id": "toys:Walk-v0"})
    rlsys.collect(
        "toys:towards_zero", "cartpole", {"env.id": job.env.id}, episodes=300, out=data, workers=0
    )
    assert ray.data.read_parquet(str(data)).sum("t") == 300 * sum(range(10))
    clone = bc_config(job, str(data)).build_algo()
    for _ in range(3):
        clone.train()
    module = learner_module(clone)
    cloned = greedy_actions(module, np.float32([[-1], [1]])).tolist()
    (folder / "cloned.json").write_text(json.dumps(cloned))
    clone.stop()


if __name__ == "__main__":
    forked_workers.install()
    main(Path(sys.argv[1]))

"""RLlib's multi-agent PPO on an MPE game, in one process, with the settings of rlsys's PPO.

The arguments are the game, the agents' steps, and the file that gets the curve.
"""

import json
import sys
import time
from importlib import import_module
from pathlib import Path

from rlsys.execution.connect import connect_for_good


def main(name, steps, file):
    connect_for_good()  # RLlib would start a stock Ray head.
    import torch
    from ray import tune
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.connectors.env_to_module import MeanStdFilter
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

    make = import_module(f"mpe2.{name}").parallel_env
    agents = make().possible_agents
    tune.register_env(name, lambda _: ParallelPettingZooEnv(make()))
    lanes, segment = 64, 64
    config = (
        PPOConfig()
        .environment(name)
        .multi_agent(
            policies={agent.split("_")[0] for agent in agents},
            policy_mapping_fn=lambda agent, *_, **__: agent.split("_")[0],
        )
        .env_runners(
            num_env_runners=0,
            num_envs_per_env_runner=lanes,
            env_to_module_connector=lambda *_: MeanStdFilter(multi_agent=True),
        )
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False))
        .training(
            train_batch_size_per_learner=lanes * segment,
            minibatch_size=256,
            num_epochs=8,
            lr=1e-3,
            gamma=0.99,
            lambda_=0.95,
            clip_param=0.2,
            use_kl_loss=False,
            grad_clip=1.0,
            vf_loss_coeff=0.25,
            vf_clip_param=1e9,
        )
        .debugging(seed=0, log_level="ERROR")
    )
    torch.set_num_threads(1)
    started, curve = time.process_time(), []
    algorithm = config.build_algo()
    while not curve or curve[-1][0] < steps:
        played = algorithm.train()["env_runners"]
        done = int(played["num_env_steps_sampled_lifetime"]) * len(agents)
        mean = float(played["episode_return_mean"]) / len(agents)
        curve.append((done, time.process_time() - started, mean))
        print(*curve[-1], file=sys.stderr, flush=True)
    Path(file).write_text(json.dumps(curve))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])

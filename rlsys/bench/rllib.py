"""The bridge to RLlib: its PPO on our jobs, and its behaviour cloning on our datasets.

Left to itself RLlib starts a stock head, which is not private, so the configurations start Ray.
"""

import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial
from time import perf_counter
from typing import Any

import gymnasium
import numpy as np
import psutil
import torch
from ray import tune
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from rlsys.core.data import Parameters
from rlsys.envs.batch import SingleEnv
from rlsys.envs.recipe import EnvRecipe
from rlsys.envs.spaces import is_image
from rlsys.execution.connect import connect_for_good
from rlsys.job.modules import search_beside
from rlsys.job.schema import Job
from rlsys.job.secrets import revealed
from rlsys.policies.encoders import CONVOLUTIONS
from rlsys.policies.network import Perceptron, unflatten
from rlsys.policies.policy import Policy
from rlsys.policies.spec import PolicySpec

# More environments to a runner are faster until about here.
_MAX_ENVS_PER_RUNNER = 64
_PIXEL_MINIBATCH = 128


def make_env(job: Job, _: Any = None) -> gymnasium.Env:
    """Make a job's environment as RLlib wants it: flat floats, or images with channels last."""
    search_beside(job.folder)
    options = revealed(job.env.options)
    env = gymnasium.make(job.env.id, disable_env_checker=True, **options)
    if isinstance(own := env.unwrapped, SingleEnv):
        # Our own training doesn't pay for the detailed info either.
        own.detail = False
        own.batch.horizon = job.rollout.horizon or own.batch.horizon
    elif job.rollout.horizon:
        env = gymnasium.wrappers.TimeLimit(env, job.rollout.horizon)
    space: Any = env.observation_space
    if is_image(space):
        order = (1, 2, 0) if space.shape[0] < space.shape[2] else (0, 1, 2)
        images = gymnasium.spaces.Box(0, 1, tuple(space.shape[axis] for axis in order), np.float32)
        return gymnasium.wrappers.TransformObservation(
            env, lambda image: image.transpose(order) * np.float32(1 / 255), images
        )
    if not isinstance(space, gymnasium.spaces.Box) or len(space.shape) != 1:
        env = gymnasium.wrappers.FlattenObservation(env)
    scale = np.array(job.policy.input_scale or 1, np.float32)
    if job.policy.input_scale or env.observation_space.dtype != np.float32:
        flat = gymnasium.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float32)
        env = gymnasium.wrappers.TransformObservation(env, lambda x: np.float32(x * scale), flat)
    return env


def ppo_config(job: Job, runners: int, batch_steps: int) -> PPOConfig:
    """PPO with the job's environment, network and batch, at one pass over each batch."""
    connect_for_good()
    name = f"rlsys-{abs(hash(job.model_dump_json()))}"
    tune.register_env(name, partial(make_env, job))
    with closing(EnvRecipe.of(job.env, job.folder).build()) as env:
        pixels = is_image(env.observation_space)
        actions = gymnasium.spaces.flatdim(env.action_space)
    # RLlib needs a hidden layer, so a linear policy gets a narrow one that doesn't bend.
    hidden, bend = (
        ([actions], "linear") if job.policy.body == "linear" else (job.policy.hidden, "tanh")
    )
    # One trunk for policy and value, as that is RLlib's cheapest.
    model = DefaultModelConfig(fcnet_hiddens=hidden, fcnet_activation=bend, vf_share_layers=True)
    if pixels:
        filters = [[channels, kernel, stride, "valid"] for channels, kernel, stride in CONVOLUTIONS]
        model = DefaultModelConfig(
            conv_filters=filters, head_fcnet_hiddens=hidden, vf_share_layers=True
        )
    envs = min(_MAX_ENVS_PER_RUNNER, max(8, job.rollout.episodes // max(1, runners)))
    return (
        PPOConfig()
        .environment(name, disable_env_checking=True)
        # They reserve nothing, so that they can wait beside our workers between their turns.
        .env_runners(
            num_env_runners=runners, num_envs_per_env_runner=envs, num_cpus_per_env_runner=0
        )
        .env_runners(sample_timeout_s=job.runtime.shard_timeout_s)
        .rl_module(model_config=model)
        .training(
            train_batch_size_per_learner=batch_steps,
            minibatch_size=min(batch_steps, _PIXEL_MINIBATCH) if pixels else batch_steps,
            num_epochs=1,
            gamma=job.algorithm.settings.get("discount", 0.99),
            use_kl_loss=False,
        )
        .debugging(seed=job.seed, log_level="ERROR")
    )


def bc_config(job: Job, dataset: str) -> BCConfig:
    """Behaviour cloning on a dataset of `rlsys collect`, which RLlib reads as it is."""
    connect_for_good()
    with closing(gymnasium.make(job.env.id, **revealed(job.env.options))) as env:
        spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    return (
        BCConfig()
        .environment(**spaces)
        .offline_data(
            input_=[dataset],
            dataset_num_iters_per_learner=10,
            map_batches_kwargs={"concurrency": 1, "num_cpus": 0},
            iter_batches_kwargs={"prefetch_batches": 1},
        )
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=job.policy.hidden))
        .training(train_batch_size_per_learner=256, lr=0.01)
        .debugging(seed=job.seed, log_level="ERROR")
    )


def greedy_actions(module: Any, observations: np.ndarray) -> np.ndarray:
    """Return the most likely actions of an RLlib module, for a batch of observations."""
    with torch.no_grad():
        outputs = module.forward_inference({"obs": torch.from_numpy(observations)})
    logits = outputs["action_dist_inputs"].numpy()
    space = module.action_space
    if isinstance(space, gymnasium.spaces.Discrete):
        return logits.argmax(axis=1)
    means = np.clip(logits[:, : space.shape[0]], -1, 1)
    return space.low + (means + 1) * (space.high - space.low) / 2


def learner_module(algorithm: Any) -> Any:
    return algorithm.learner_group._learner.module["default_policy"]


def _send_weights(algorithm: Any) -> None:
    algorithm.env_runner_group.sync_weights(
        from_worker_or_learner_group=algorithm.learner_group, inference_only=True
    )


def steps_sampled(result: dict[str, Any]) -> int:
    return int(result["env_runners"]["num_env_steps_sampled_lifetime"])


class Rival:
    """RLlib's PPO as a contender in the speed benchmark."""

    def __init__(
        self, job: Job, spec: PolicySpec, runners: int, ours: Callable[[], Parameters]
    ) -> None:
        self._policy, self._ours = Policy(spec), ours
        logging.getLogger("ray").setLevel(logging.ERROR)
        wanted = job.rollout.episodes * (job.rollout.horizon or 200)
        self._config = ppo_config(job, runners, min(wanted, 8192))
        # Its learner has all the cores while its runners wait.
        torch.set_num_threads(max(1, runners))
        self._algorithm = self._config.build_algo()
        self._last = self._algorithm.train()

    def train(self, seconds: float) -> float:
        self._adopt(self._ours())
        before, started = steps_sampled(self._last), perf_counter()
        while perf_counter() - started < seconds:
            self._last = self._algorithm.train()
        return (steps_sampled(self._last) - before) / (perf_counter() - started)

    def _adopt(self, parameters: Parameters) -> None:
        """Take a perceptron's weights, since episodes that end sooner would cost RLlib more."""
        policy = self._policy
        if not isinstance(policy.network, Perceptron) or policy.spec.belief:
            return
        policy.load(parameters)
        *parts, spread = unflatten(parameters.weights, policy.shapes).values()
        layers = list(zip(parts[::2], parts[1::2], strict=True))
        centre, gain = policy.standardisation
        layers[0] = gain[:, None] * parts[0], parts[1] - (centre * gain) @ parts[0]
        if len(layers) == 1:
            layers.append((np.eye(policy.head.width), np.zeros(policy.head.width)))
        matrix, bias = layers[-1]
        layers[-1] = np.pad(matrix, ((0, 0), (0, len(spread)))), np.concatenate([bias, spread])
        module = learner_module(self._algorithm)
        theirs = [*module.encoder.modules(), *module.pi.modules()]
        linear = [layer for layer in theirs if isinstance(layer, torch.nn.Linear)]
        with torch.no_grad():
            for layer, (matrix, bias) in zip(linear, layers, strict=True):
                layer.weight.copy_(torch.tensor(matrix.T))
                layer.bias.copy_(torch.tensor(bias))
        _send_weights(self._algorithm)

    def describe(self) -> dict[str, float]:
        sizes = self._algorithm.env_runner_group.foreach_env_runner(
            lambda _: psutil.Process().memory_info().rss,
            local_env_runner=not self._config.num_env_runners,
        )
        return {
            "envs_per_runner": self._config.num_envs_per_env_runner,
            "batch_steps": self._config.train_batch_size_per_learner,
            "episode_steps": self._last["env_runners"].get("episode_len_mean"),
            "runner_mib": max(sizes) / 2**20,
        }

    def close(self) -> None:
        self._algorithm.stop()


def tuned_ppo(job: Job, runners: int, batch_steps: int, noise: float, **training: Any) -> Any:
    """Build PPO for learning a hover, with our head start: zero output and little noise."""
    config = ppo_config(job, runners, batch_steps).training(grad_clip=1.0, lambda_=0.95, **training)
    # On the task's own reward, whose crash penalty its value function cannot fit, PPO never stops
    # crashing. So it gets a bounded reward that rises as the cost falls.
    tune.register_env(
        config.env,
        lambda _: gymnasium.wrappers.TransformReward(
            make_env(job), lambda r: 0.1 / (1 - 3 * float(r))
        ),
    )
    config.env_runners(num_envs_per_env_runner=min(_MAX_ENVS_PER_RUNNER, batch_steps // 100))
    config.rl_module(
        model_config=DefaultModelConfig(
            fcnet_hiddens=job.policy.hidden, vf_share_layers=False, free_log_std=True
        )
    )
    algorithm = config.build_algo()
    head = learner_module(algorithm).pi
    with torch.no_grad():
        for name, parameter in head.named_parameters():
            parameter.fill_(np.log(noise) if "log_std" in name else 0)
    _send_weights(algorithm)
    algorithm.close = algorithm.stop
    return algorithm

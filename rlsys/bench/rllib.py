"""The bridge to RLlib: its PPO on our jobs, and its behaviour cloning on our datasets.

Left to itself RLlib starts a stock head, which is not private, so the configurations start Ray.
"""

import logging
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import VectorizeMode, spaces
from gymnasium.wrappers import vector
from ray import tune
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from rlsys.bench.peers.envs import Vector, View
from rlsys.bench.peers.harness import Peer, Way
from rlsys.bench.peers.settings import Settings, one_pass
from rlsys.core.data import Parameters
from rlsys.execution.connect import connect_for_good
from rlsys.job.schema import Job
from rlsys.policies.encoders import CONVOLUTIONS
from rlsys.policies.network import Perceptron, unflatten
from rlsys.policies.policy import Policy


def ppo_config(job: Job, runners: int, batch_steps: int) -> PPOConfig:
    """PPO with the job's environment, network and batch, at one pass over each batch."""
    view = View(job, floats=True)
    return _config(job, view, one_pass(job, runners, batch_steps, view.images), runners)


def bc_config(job: Job, dataset: str) -> BCConfig:
    """Behaviour cloning on a dataset of `rlsys collect`. One of pictures must be unpacked."""
    connect_for_good()
    view = View(job)
    rows = spaces.flatten_space(view.given)
    return (
        BCConfig()
        .environment(observation_space=rows, action_space=view.actions)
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
    choices = module.get_inference_action_dist_cls().from_logits(outputs["action_dist_inputs"])
    best, space = choices.to_deterministic().sample().numpy(), module.action_space
    if not (isinstance(space, spaces.Box) and space.is_bounded()):
        return best
    return space.low + (best.clip(-1, 1) + 1) * (space.high - space.low) / 2


def learner_module(algorithm: Any) -> Any:
    (reply,) = algorithm.learner_group.foreach_learner(lambda one: one.module["default_policy"])
    return reply.get()


def steps_sampled(result: dict[str, Any]) -> int:
    return int(result["env_runners"]["num_env_steps_sampled_lifetime"])


class RLlib(Peer):
    """It plays in runners of its own, or in the process that learns."""

    def __init__(self, job: Job, settings: Settings, cores: int) -> None:
        logging.getLogger("ray").setLevel(logging.ERROR)
        self._job, self._settings, self._view = job, settings, View(job, floats=True)
        self.choices = {"runners": [0, min(cores, settings.lanes)], "threads": [1, cores]}
        #: By their counts of runners, with the steps that each has taken.
        self._algorithms: dict[int, Any] = {}
        self._steps: dict[int, int] = {}

    def use(self, way: Way) -> None:
        self._runners = runners = way["runners"]
        self.steps = self._steps.get(runners, 0)
        if runners not in self._algorithms:
            config = _config(self._job, self._view, self._settings, runners)
            self._algorithms[runners] = config.build_algo()
            self._start_like_us()
        torch.set_num_threads(way["threads"])

    def iterate(self) -> None:
        self.steps = self._steps[self._runners] = steps_sampled(self._algorithm.train())

    def greedy(self) -> Callable[[np.ndarray], np.ndarray]:
        module, mean, variance = learner_module(self._algorithm), 0, 1
        if self._settings.standardise and not self._view.images:
            found = self._algorithm.env_runner_group.foreach_env_runner(
                lambda runner: runner.env.env.obs_rms, local_env_runner=not self._runners
            )
            mean, variance = np.mean([(each.mean, each.var + 1e-8) for each in found], axis=0)
        return lambda rows: greedy_actions(module, (self._view(rows) - mean) / variance**0.5)

    def close(self) -> None:
        for algorithm in self._algorithms.values():
            algorithm.stop()

    def adopt(self, policy: Policy, parameters: Parameters) -> None:
        """Take a perceptron's weights, since episodes that end sooner would cost RLlib more."""
        if not isinstance(policy.network, Perceptron):
            return
        policy.load(parameters)
        *parts, spread = unflatten(parameters.weights, policy.shapes).values()
        layers = list(zip(parts[::2], parts[1::2], strict=True))
        centre, gain = policy.preprocessor.standardisation
        layers[0] = gain[:, None] * parts[0], parts[1] - (centre * gain) @ parts[0]
        if len(layers) == 1:
            layers.append((np.eye(policy.distribution.width), np.zeros(policy.distribution.width)))
        matrix, bias = layers[-1]
        layers[-1] = np.pad(matrix, ((0, 0), (0, len(spread)))), np.concatenate([bias, spread])
        module = learner_module(self._algorithm)
        with torch.no_grad():
            theirs = _dense(module.encoder) + _dense(module.pi)
            for layer, (matrix, bias) in zip(theirs, layers, strict=True):
                layer.weight.copy_(torch.tensor(matrix.T))
                layer.bias.copy_(torch.tensor(bias))
        self._send_weights()

    @property
    def _algorithm(self) -> Any:
        return self._algorithms[self._runners]

    def _start_like_us(self) -> None:
        head = learner_module(self._algorithm).pi
        with torch.no_grad():
            for parameter in _dense(head)[-1].parameters() if self._settings.quiet_start else ():
                parameter.zero_()
            if hasattr(head, "log_std"):
                head.log_std.fill_(np.log(self._settings.noise))
        self._send_weights()

    def _send_weights(self) -> None:
        self._algorithm.env_runner_group.sync_weights(
            from_worker_or_learner_group=self._algorithm.learner_group, inference_only=True
        )


def _dense(network: Any) -> list[torch.nn.Linear]:
    return [layer for layer in network.modules() if isinstance(layer, torch.nn.Linear)]


def _make_env(view: View, settings: Settings, context: Mapping[str, Any]) -> Any:
    if "num_envs" not in context:
        return view.one_copy()
    env: Any = Vector(view, context["num_envs"])
    if settings.reward:
        env = vector.TransformReward(env, settings.reward)
    if settings.scale_rewards:
        env = vector.NormalizeReward(env, settings.discount)
    # RLlib's own filter would go over the lanes one by one.
    return vector.NormalizeObservation(env) if settings.standardise and not view.images else env


def _config(job: Job, view: View, settings: Settings, runners: int) -> PPOConfig:
    connect_for_good()
    name = f"rlsys-{uuid.uuid4().hex}"
    tune.register_env(name, partial(_make_env, view, settings))
    nested = isinstance(view.actions, spaces.Dict | spaces.Tuple)
    # RLlib needs a hidden layer, so a linear policy gets a narrow one that doesn't bend.
    model = DefaultModelConfig(
        fcnet_hiddens=settings.hidden or [spaces.flatdim(view.actions)],
        fcnet_activation="relu" if settings.relu else "tanh" if settings.hidden else "linear",
        vf_share_layers=settings.shared or view.images,
        free_log_std=isinstance(view.actions, spaces.Box) and not settings.shared,
    )
    if view.images:
        model.conv_filters = [[*layer, "valid"] for layer in CONVOLUTIONS]
        model.head_fcnet_hiddens = settings.hidden
    rates = settings.rates
    return (
        PPOConfig()
        .environment(name, disable_env_checking=True)
        .env_runners(
            num_env_runners=runners,
            num_envs_per_env_runner=settings.lanes // max(1, runners),
            # They reserve nothing, so that they can wait beside our workers between their turns.
            num_cpus_per_env_runner=0,
            sample_timeout_s=job.runtime.shard_timeout_s,
            gym_env_vectorize_mode=VectorizeMode["SYNC" if nested else "VECTOR_ENTRY_POINT"],
        )
        .rl_module(model_config=model)
        .training(
            train_batch_size_per_learner=settings.batch,
            minibatch_size=settings.minibatch,
            num_epochs=settings.epochs,
            lr=[list(point) for point in rates] if len(rates) > 1 else rates[0][1],
            gamma=settings.discount,
            lambda_=settings.gae_lambda,
            clip_param=settings.clip,
            entropy_coeff=settings.entropy,
            vf_loss_coeff=settings.value_weight,
            # By default a value that is off by more than the root of 10 is not corrected at all.
            vf_clip_param=np.inf,
            grad_clip=settings.max_gradient_norm,
            use_kl_loss=False,
        )
        .debugging(seed=job.seed % 2**31, log_level="ERROR")
    )

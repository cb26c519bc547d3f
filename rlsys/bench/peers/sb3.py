"""Stable-Baselines3's PPO."""

import gc
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from rlsys.bench.peers.envs import View
from rlsys.bench.peers.harness import Peer, Way
from rlsys.bench.peers.settings import Settings
from rlsys.job.schema import Job
from rlsys.policies.encoders import convolutions


class SB3(Peer):
    """It steps its lanes in turn, or each in a process of its own."""

    algorithm: Any = stable_baselines3.PPO

    def __init__(self, job: Job, settings: Settings, cores: int) -> None:
        self.settings, self.view, self._seed = settings, View(job), job.seed % 2**31
        processes = [0, settings.lanes] if min(cores, settings.lanes) > 1 else [0]
        self.choices = {"threads": [1, cores], "processes": processes}
        self._model: Any = None
        self._env: Any = None
        self._processes: int | None = None

    def use(self, way: Way) -> None:
        if way["processes"] != self._processes:
            self.close()
            self._env, self._processes = self._lanes(way["processes"]), way["processes"]
            self._model = self._model or self._build()
            self._model.set_env(self._env)
            self._learn(0)  # This resets the lanes.
        torch.set_num_threads(way.get("threads", 1))

    def iterate(self) -> None:
        self._learn(1)

    def greedy(self) -> Callable[[np.ndarray], np.ndarray]:
        return lambda rows: self._model.predict(
            self._env.normalize_obs(self.view(rows)), deterministic=True
        )[0]

    def close(self) -> None:
        if self._env:
            self._env.close()

    def network(self) -> dict[str, Any]:
        """Return the policy's arguments that are this library's own."""
        relu = self.settings.relu or self.view.images
        own: dict[str, Any] = {"activation_fn": torch.nn.ReLU if relu else torch.nn.Tanh}
        return own | ({"features_extractor_class": _Convolutions} if self.view.images else {})

    def _learn(self, steps: int) -> None:
        self._model.learn(steps, log_interval=None, reset_num_timesteps=False)
        self.steps = self._model.num_timesteps

    def _lanes(self, processes: int) -> VecNormalize:
        settings, view = self.settings, self.view

        def make() -> gymnasium.Env:
            env, reward = view.one_copy(), settings.reward
            return gymnasium.wrappers.TransformReward(env, reward) if reward else env

        lanes: Any = _forked([make] * processes) if processes else None
        lanes = lanes or DummyVecEnv([make] * settings.lanes)
        lanes.seed(self._seed)
        return VecNormalize(
            lanes,
            norm_obs=settings.standardise and not view.images,
            norm_reward=settings.scale_rewards,
            gamma=settings.discount,
        )

    def _build(self) -> Any:
        settings, actions = self.settings, self.view.actions
        network = {"net_arch": settings.hidden, "ortho_init": settings.quiet_start}
        if self.view.images:  # The first hidden layer is shared with the critic.
            first, *rest = settings.hidden
            network |= {"net_arch": rest, "features_extractor_kwargs": {"features_dim": first}}
        if isinstance(actions, gymnasium.spaces.Box):
            reach = np.mean(actions.high - actions.low) / 2 if actions.is_bounded() else 1
            network["log_std_init"] = float(np.log(settings.noise * reach))
        counts, rates = np.transpose(settings.rates)
        model = self.algorithm(
            "CnnPolicy" if self.view.images else "MlpPolicy",
            self._env,
            learning_rate=lambda _: float(np.interp(self.steps, counts, rates)),
            n_steps=settings.batch // settings.lanes,
            batch_size=settings.minibatch,
            n_epochs=settings.epochs,
            gamma=settings.discount,
            gae_lambda=settings.gae_lambda,
            clip_range=settings.clip,
            ent_coef=settings.entropy,
            vf_coef=settings.value_weight,
            max_grad_norm=settings.max_gradient_norm,
            use_sde=bool(settings.noise_steps),
            sde_sample_freq=settings.noise_steps or -1,
            policy_kwargs=network | self.network(),
            seed=self._seed,
            device="cpu",
        )
        model.set_logger(Logger(None, []))
        return model


def _forked(makers: list[Callable[[], gymnasium.Env]]) -> SubprocVecEnv:
    """Any other start would import torch in each process, and run the caller's script again."""
    gc.freeze()  # The children must release none of Ray's or JAX's objects.
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return SubprocVecEnv(makers, "fork")
    finally:
        gc.unfreeze()


class _Convolutions(BaseFeaturesExtractor):
    def __init__(self, space: Any, features_dim: int) -> None:
        super().__init__(space, features_dim)
        layers, width = convolutions(*space.shape)
        dense = torch.nn.Flatten(), torch.nn.Linear(width, features_dim), torch.nn.ReLU()
        self.layers = layers.extend(dense)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images)

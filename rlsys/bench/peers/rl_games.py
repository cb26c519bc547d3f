"""The PPO of rl_games, on the CPU."""

import io
import shutil
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import SyncVectorEnv
from rl_games.common.ivecenv import IVecEnv
from rl_games.torch_runner import Runner

from rlsys.bench.peers.envs import View
from rlsys.bench.peers.harness import Peer, Way
from rlsys.bench.peers.settings import Settings
from rlsys.job.schema import Job
from rlsys.policies.encoders import CONVOLUTIONS


class RLGames(Peer):
    """A task of EnvPool is one pool, on one thread or several. Other lanes are stepped in turn."""

    def __init__(self, job: Job, settings: Settings, cores: int) -> None:
        self.settings, self.view, self._seed = settings, View(job), job.seed % 2**31
        module, _, task = job.env.id.rpartition(":")
        pooled = module == "envpool" and self.view.idle and not job.env.wrappers
        self._pool: Any = {"task_id": task, **job.env.options} if pooled else None
        self.choices = {"threads": [1, cores], **({"pool_threads": [1, cores]} if pooled else {})}
        if shutil.which("g++"):  # `torch.compile`, which rl_games uses by default, needs it.
            self.choices["compiled"] = [0, 1]
        self._logs = tempfile.TemporaryDirectory(prefix="rlsys-bench-")
        self._lanes = _Lanes()
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            (runner := Runner()).load_config(self._parameters())
            self._agent = runner.algo_factory.create(
                runner.algo_name, base_name="run", params=runner.params
            )
        self._agent.init_tensors()
        self._models = [self._agent.model]
        self._pool_threads: int | None = None

    def use(self, way: Way) -> None:
        if (threads := way.get("pool_threads", 0)) != self._pool_threads:
            self._lanes.close()
            self._lanes.vector, self._pool_threads = self._vector(threads), threads
            self._agent.obs = self._agent.env_reset()
        torch.set_num_threads(way["threads"])
        if compiles := way.get("compiled", 0) == len(self._models):
            self._models.append(torch.compile(self._models[0]))
        self._agent.model = self._models[way.get("compiled", 0)]
        if compiles and self.steps:  # This stands for the warming up of a new peer.
            self.iterate()

    def iterate(self) -> None:
        counts, rates = np.transpose(self.settings.rates)
        self._agent.last_lr = float(np.interp(self.steps, counts, rates))
        self._agent.update_epoch()
        self._agent.train_epoch()
        self.steps += self._agent.curr_frames

    def greedy(self) -> Callable[[np.ndarray], np.ndarray]:
        def actions(rows: np.ndarray) -> np.ndarray:
            agent, model = self._agent, self._models[0].eval()
            seen = agent._preproc_obs(agent.cast_obs(self.view(rows)))
            with torch.no_grad():
                found = model({"is_train": False, "prev_actions": None, "obs": seen})
            best = found["mus"] if "mus" in found else found["logits"].argmax(-1)
            return agent.preprocess_actions(best)

        return actions

    def close(self) -> None:
        self._lanes.close()
        self._agent.writer.close()
        self._logs.cleanup()

    def _vector(self, threads: int) -> Any:
        lanes = self.settings.lanes
        if self._pool is None:
            vector = SyncVectorEnv([self.view.one_copy] * lanes, copy=False)
            vector.reset(seed=self._seed)
            return vector
        import envpool

        with warnings.catch_warnings(action="ignore"):
            pool = envpool.make_gymnasium(
                **self._pool, num_envs=lanes, num_threads=threads, seed=self._seed
            )
            pool.reset()  # It warns of the precision of its spaces' bounds.
        return pool

    def _parameters(self) -> dict[str, Any]:
        settings, view = self.settings, self.view
        continuous = isinstance(view.actions, gymnasium.spaces.Box)
        activation = "relu" if settings.relu or view.images else "tanh"
        layer = {"activation": activation, "initializer": {"name": "default"}}
        noise = {
            "mu_activation": "None",
            "sigma_activation": "None",
            "mu_init": {"name": "default"},
            "sigma_init": {"name": "const_initializer", "val": float(np.log(settings.noise))},
            "fixed_sigma": True,
        }
        network = {
            "name": "actor_critic",
            "separate": not view.images,
            "space": {"continuous": noise} if continuous else {"discrete": {}},
            "mlp": {"units": settings.hidden, **layer},
        }
        if view.images:
            keys = "filters", "kernel_size", "strides", "padding"
            layers = [dict(zip(keys, (*each, 0), strict=True)) for each in CONVOLUTIONS]
            network["cnn"] = {"type": "conv2d", "permute_input": False, "convs": layers, **layer}
        bounded = continuous and view.actions.is_bounded()
        config = {
            "name": "peer",
            "env_name": "given",
            "env_info": {"observation_space": view.space, "action_space": view.actions},
            "vec_env": self._lanes,
            "device": "cpu",
            "train_dir": self._logs.name,
            "num_actors": settings.lanes,
            "horizon_length": settings.batch // settings.lanes,
            # It takes only a minibatch that divides the batch.
            "minibatch_size": next(
                size
                for size in range(min(settings.minibatch, settings.batch), settings.batch + 1)
                if settings.batch % size == 0
            ),
            "mini_epochs": settings.epochs,
            "learning_rate": settings.rates[0][1],
            "lr_schedule": None,
            "gamma": settings.discount,
            "tau": settings.gae_lambda,
            "e_clip": settings.clip,
            "clip_value": False,
            "clip_actions": bounded,
            "bounds_loss_coef": 0.0,
            "entropy_coef": settings.entropy,
            "critic_coef": 2 * settings.value_weight,  # It halves the critic's loss.
            "truncate_grads": True,
            "grad_norm": settings.max_gradient_norm,
            "normalize_advantage": True,
            "normalize_input": settings.standardise and not view.images,
            "normalize_value": settings.scale_rewards,
            "reward_shaper": {},
        }
        kinds = ("a2c_continuous", "continuous_a2c_logstd")
        algorithm, model = kinds if continuous else ("a2c_discrete", "discrete_a2c")
        return {
            "seed": self._seed,
            "torch_threads": 0,
            "algo": {"name": algorithm},
            "model": {"name": model},
            "network": network,
            "config": config,
        }


class _Lanes(IVecEnv):
    """As in rl_games's own adapter of EnvPool, the step that resets a lane counts as a step."""

    vector: Any = None

    def reset(self) -> np.ndarray:
        return self.vector.reset()[0]

    def step(self, actions: np.ndarray) -> Any:
        seen, rewards, ended, cut, _ = self.vector.step(actions)
        return seen, rewards, ended | cut, {"time_outs": cut}

    def close(self) -> None:
        if self.vector is not None:
            self.vector.close()

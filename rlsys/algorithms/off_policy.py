"""What off-policy algorithms share: the loop from played steps to replayed minibatches."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from rlsys.algorithms.interface import (
    Algorithm,
    AlgorithmConfig,
    Executor,
    LearnerState,
    Metrics,
    State,
)
from rlsys.algorithms.modules import PolicyModule
from rlsys.algorithms.optimizer import moving_average
from rlsys.algorithms.replay.buffer import ReplayBuffer
from rlsys.algorithms.replay.hindsight import Hindsight, compute_reward_of, has_goals
from rlsys.algorithms.replay.scales import RewardScales
from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.robust import robust_merge
from rlsys.core.scenarios import Stream, stream
from rlsys.policies.torch_networks import deterministic_on
from rlsys.sampling.batch import Batch
from rlsys.sampling.guide import Guidance
from rlsys.sampling.task import Task

_SB3 = "in Stable-Baselines3"
# Minibatches are drawn and normalised together, in about this many bytes, which stay in the cache.
_DRAWN_BYTES = 2**20
# A usual advantage, in units of the scaled return. A guide's standardised credit gets this size.
_ADVANTAGE = 0.1


class OffPolicyConfig(AlgorithmConfig):
    """The keys of every algorithm that learns from a replay buffer."""

    discount: float = Field(
        default=0.99, ge=0, le=1, description=f"Discount factor per step (`gamma` {_SB3})."
    )
    n_steps: int = Field(
        default=3,
        ge=1,
        le=1000,
        description=f"How many rewards an n-step target sums (`n_steps` {_SB3}).",
    )
    updates_per_step: float = Field(
        default=0.75,
        gt=0,
        le=1000,
        description="Update-to-data ratio: gradient steps for each environment step "
        f"(`gradient_steps` over `train_freq` {_SB3}).",
    )
    minibatch: int = Field(
        default=128, ge=1, le=2**20, description=f"Minibatch size, in steps (`batch_size` {_SB3})."
    )
    learning_rate: float = Field(default=1e-3, gt=0, description="Learning rate of AdamW.")
    tau: float = Field(
        default=0.02,
        gt=0,
        le=1,
        description="Polyak coefficient: how far a target network moves towards the trained one "
        f"with each gradient step (`tau` {_SB3}).",
    )
    buffer_size: int | None = Field(
        default=None,
        ge=1,
        description="Replay buffer size, in steps. By default 1,000,000, or as many as fit 4 GiB "
        f"(`buffer_size` {_SB3}).",
    )
    learning_starts: int = Field(
        default=1000,
        ge=0,
        description="Warm-up: the steps that the first policy plays before the first gradient "
        f"step. Demonstrated steps count (`learning_starts` {_SB3}).",
    )
    hindsight: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Hindsight experience replay: the share of replayed steps whose goal is "
        "replaced by one that was reached later. By default 0.8 if the environment has "
        f"`achieved_goal`, `desired_goal` and `compute_reward` (`HerReplayBuffer` {_SB3}).",
    )
    averaging: float = Field(
        default=0.03,
        ge=0,
        le=1,
        description="Weight averaging: the run's policy is a moving average of the trained one, "
        "over about this share of the steps so far. With 0 it is the latest.",
    )
    pretraining_updates: int = Field(
        default=2000,
        ge=0,
        description="With `--init-from` a dataset: the gradient steps on it before any play.",
    )
    imitation_updates: int = Field(
        default=10_000,
        ge=0,
        description="With `--init-from` a dataset: the gradient steps over which the weight of "
        "the behaviour cloning loss falls from 1 to 0.",
    )
    clip_rewards: bool = Field(
        default=False,
        description="Reward clipping: learn from the sign of each reward. Reported returns stay "
        "unclipped. It is on by default for Atari games.",
    )
    device: Literal["cpu", "cuda"] = Field(
        default="cpu",
        description=f"Where the networks are trained. Workers act on CPUs (`device` {_SB3}).",
    )


class Minibatch(NamedTuple):
    """N replayed steps, as tensors on the learner's device."""

    #: Normalised, for a `PolicyModule` or `Critics`: before the step, and up to n steps later.
    inputs: Tensor
    next_inputs: Tensor
    samples: Tensor
    #: The n-step target is rewards + discounts · (the value of `next_inputs`).
    rewards: Tensor
    discounts: Tensor
    #: None where every action is allowed.
    masks: Tensor | None
    next_masks: Tensor | None
    #: For each step, the weight of a loss that imitates its action. None where all are 0.
    imitation: Tensor | None


class OffPolicy(Algorithm):
    """Workers play segments while the learner stores the last ones, and replays minibatches.

    A subclass adds its networks to `new_learner`, and makes one gradient step in `update`.
    """

    Config: ClassVar[type[AlgorithmConfig]] = OffPolicyConfig
    off_policy = uses_lanes = lags = shapes = True

    def __init__(self, config: OffPolicyConfig, task: Task) -> None:
        super().__init__(config, task)
        if self.policy.network.hidden_width:
            raise InputError(
                'A replay buffer of single steps cannot train policy.body = "recurrent". Use '
                '"ppo", or stack frames with the wrapper FrameStackObservation.'
            )
        batch = task.rollout.lanes * task.rollout.segment
        if (config.buffer_size or batch) < batch:
            raise InputError(
                f"algorithm.buffer_size = {config.buffer_size} cannot hold one iteration's "
                f"{batch:,} steps. Raise it, or lower rollout.lanes or rollout.segment."
            )
        self._goal_env: Any = None

    @classmethod
    def defaults(cls, images: bool, atari: bool) -> dict[str, Any]:
        policy: dict[str, Any] = {"hidden": [128, 128], "layer_norm": True}
        rollout = {"lanes": 8, "shard_size": 8, "segment": 8, "lag": 1}
        algorithm: dict[str, Any] = {"clip_rewards": atari}
        if images:
            policy |= {"hidden": [256], "centre_images": True}
            algorithm |= {"minibatch": 32, "updates_per_step": 0.25, "learning_rate": 3e-4}
            rollout |= {"segment": 32}
        return {"policy": policy, "rollout": rollout, "algorithm": algorithm}

    @abstractmethod
    def update(self, learner: LearnerState, steps: Minibatch) -> Metrics:
        """In the learner: make one gradient step. An iteration logs its last step's metrics."""

    def exploration(self, steps: int) -> list[float] | None:
        """Return the action distribution's `schedule` after some steps, if it has one."""
        return None

    @property
    def gpus(self) -> float:
        return self.config.device == "cuda"

    def first_state(self, parameters: Parameters) -> State:
        return {"policy": parameters, "latest": self._exploring(parameters, 0), "steps": 0}

    def new_learner(self, parameters: Parameters) -> LearnerState:
        if self.config.device == "cuda" and not torch.cuda.is_available():
            raise InputError(
                'algorithm.device = "cuda", but the learner\'s torch finds no GPU. Install a build '
                "of torch with CUDA on a machine that has one, or remove the key."
            )
        learner = {
            "actor": PolicyModule(self.policy, parameters, self.config.device),
            "replay_buffer": ReplayBuffer(self.config.buffer_size),
            "scales": RewardScales(self.config.discount),
            #: The steps that were stored, and the gradient steps that were made and are due.
            "stored": 0,
            "updates": 0,
            "due": 0.0,
        }
        return learner | ({"hindsight": found} if (found := self.new_hindsight()) else {})

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        batch = on.sample(state["latest"])
        latest, steps, metrics = on.learn(
            self.learn, on.learner, state["latest"], batch, on.guidance
        )
        # The latest weights wander about the best ones, so their average plays better.
        total, body = state["steps"] + steps, slice(self.policy.body_size)
        policy = moving_average(state["policy"], latest, steps, self.config.averaging * total, body)
        return {**state, "policy": policy, "latest": latest, "steps": total}, metrics

    def learn(
        self, learner: LearnerState, latest: Parameters, batch: Batch, guidance: Guidance
    ) -> tuple[Parameters, int, Metrics]:
        """In the learner: store a batch, and make the gradient steps that are due for it."""
        config, actor, played = self.config, learner["actor"], int(batch.valid.sum())
        actor.load(self._store(learner, latest, batch))
        if learner["stored"] > config.learning_starts:
            learner["due"] += played * config.updates_per_step
        count, learner["due"] = divmod(learner["due"], 1)
        found = self._replay(learner, int(count), guidance)
        metrics = {k: v.float().mean() if isinstance(v, Tensor) else v for k, v in found.items()}
        metrics |= {"updates": learner["updates"], "buffer_steps": len(learner["replay_buffer"])}
        metrics["reward_scale"] = learner["scales"].of_returns
        return self._exploring(actor.learned(), learner["stored"]), played, metrics

    def pretrain(self, learner: LearnerState, first: Parameters, shown: Batch) -> Parameters:
        """In the learner: store demonstrations, and learn from them before any step is played."""
        learner["actor"].load(self._store(learner, first, shown, demonstrated=True))
        self._replay(learner, self.config.pretraining_updates, Guidance())
        return self._exploring(learner["actor"].learned(), learner["stored"])

    def _store(
        self, learner: LearnerState, latest: Parameters, batch: Batch, demonstrated: bool = False
    ) -> Parameters:
        """Add a batch to the buffer, and to the statistics that are returned."""
        if self.config.clip_rewards:
            batch = replace(batch, rewards=np.sign(batch.rewards))
        learner["replay_buffer"].add(batch, demonstrated)
        learner["scales"].add(batch)
        learner["stored"] += int(batch.valid.sum())
        if not batch.valid.any():
            return latest
        moments = self.policy.moments(batch.features, batch.at[batch.valid])
        if "hindsight" in learner:  # The network will see the new goals too.
            relabelled = learner["hindsight"].observe(batch)
            moments = robust_merge(moments, self.policy.moments(relabelled))
        return latest._replace(moments=robust_merge(latest.moments, moments))

    def new_hindsight(self) -> Hindsight | None:
        share, space = self.config.hindsight, self.task.policy.observation_space
        if share == 0 or not (self._compute_reward or share):
            return None
        if not self._compute_reward:
            raise InputError(
                "algorithm.hindsight needs a Dict observation with achieved_goal and desired_goal, "
                "and an environment with compute_reward(achieved_goal, desired_goal, info). Add "
                "them, or remove the key."
            )
        return Hindsight(space, self._compute_reward, share or 0.8)

    def close(self) -> None:
        super().close()
        vars(self).pop("_compute_reward", None)
        if self._goal_env:
            self._goal_env.close()
        self._goal_env = None

    @cached_property
    def _compute_reward(self) -> Callable[..., Any] | None:
        """The learner has a copy of the environment for it, which it never steps."""
        if not has_goals(self.task.policy.observation_space) or self.task.policy.belief:
            return None
        self._goal_env = self.task.env_factory.build(plain=True)
        return compute_reward_of(self._goal_env)

    def _exploring(self, parameters: Parameters, steps: int) -> Parameters:
        if (own := self.exploration(steps)) is None:
            return parameters
        body = parameters.weights[: self.policy.body_size]
        return parameters._replace(weights=np.concatenate([body, own], dtype=np.float32))

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        """A GPU has a random generator of its own, which is seeded from the CPU's."""
        if self.config.device == "cpu":
            yield
            return
        with deterministic_on(self.config.device), torch.random.fork_rng([0]):
            torch.cuda.manual_seed(int(torch.randint(2**31, ())))
            yield

    def _replay(self, learner: LearnerState, count: int, guidance: Guidance) -> Metrics:
        metrics: Metrics = {}
        with self._on_device():
            for steps in self._minibatches(learner, count, guidance):
                metrics = self.update(learner, steps)
                learner["updates"] += 1
        return metrics

    def _minibatches(
        self, learner: LearnerState, count: int, guidance: Guidance
    ) -> Iterator[Minibatch]:
        config, actor, scales = self.config, learner["actor"], learner["scales"]
        generator = stream(self.task.seed, Stream.LEARNER, learner["updates"])
        options = generator, config.discount, config.n_steps, learner.get("hindsight")
        size, buffer = config.minibatch, learner["replay_buffer"]
        together = max(1, _DRAWN_BYTES // (size * buffer.size_in_bytes(1)))
        limit = config.n_steps * scales.limit
        per_credit = _ADVANTAGE * guidance.weight / max(scales.of_credit, guidance.least_spread)

        def split(array: np.ndarray, needed: Any = True) -> Any:
            if not needed:
                return [None] * (len(array) // size)
            return torch.from_numpy(array).to(config.device).split(size)

        for done in range(0, count, together):
            drawn = buffer.sample(size * min(together, count - done), *options)
            rewards = drawn.rewards.clip(-limit, limit) / scales.of_returns
            rewards += per_credit * drawn.credit
            fading = max(0, 1 - (learner["updates"] + 1) / (config.imitation_updates + 1))
            imitation = np.float32(fading) * drawn.demonstrated
            yield from map(
                Minibatch,
                *(actor.inputs(each).split(size) for each in (drawn.features, drawn.next_features)),
                split(drawn.samples),
                split(rewards.astype(np.float32, copy=False)),
                split(drawn.discounts),
                split(drawn.masks, not drawn.masks.all()),
                split(drawn.next_masks, not drawn.next_masks.all()),
                split(imitation, imitation.any()),
            )

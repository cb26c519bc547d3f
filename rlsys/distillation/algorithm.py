"""DAgger (Ross et al., 2011): the student plays, and learns what its teacher would have done."""

from copy import copy
from typing import Any

import numpy as np
from pydantic import Field

from rlsys.algorithms import (
    Adam,
    Algorithm,
    AlgorithmConfig,
    Batch,
    Chunk,
    Executor,
    InputError,
    LearnerState,
    Metrics,
    Parameters,
    State,
    Stream,
    Task,
    clip_grad_norm,
    masked_logits,
    robust_merge,
    stream,
)
from rlsys.cloning.algorithm import Fit, cloning_gradient, least_noise, usual_learning_rate
from rlsys.cloning.demonstrations import samples_of
from rlsys.cloning.trust_region import ReferenceSteps
from rlsys.core.statistics import moments_of
from rlsys.distillation.teacher import LABEL
from rlsys.sampling.features import Frames

# Each minibatch's gradient is clipped to this many times the recent mean of such norms.
_CLIPPING = 3.0


class DistillationConfig(AlgorithmConfig):
    """Distillation: the policy learns the actions of the teacher that `--init-from` names."""

    minibatch: int = Field(default=128, ge=1, description="Minibatch size, in steps.")
    replay_ratio: float = Field(
        default=16.0, gt=0, description="Steps that are trained on for each step that is played."
    )
    buffer_mib: int = Field(
        default=256, ge=1, description="Replay buffer size, in MiB. The oldest steps leave first."
    )
    learning_rate: float | None = Field(
        default=None,
        gt=0,
        description="Initial learning rate of Adam. By default 0.01, and 0.002 for a torch body.",
    )
    decay_steps: int = Field(
        default=20_000,
        ge=1,
        description="Learning rate decay: the rate is divided by 1 + steps / decay_steps.",
    )
    sequence: int = Field(
        default=32,
        ge=1,
        description="Length of truncated backpropagation through time for a recurrent policy.",
    )
    teacher_share: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="Share of episodes that the teacher begins, for a random part of the time "
        "limit. In a long task the student then meets late states early. Training's returns "
        "include the teacher's steps.",
    )


class Distillation(Algorithm):
    Config = DistillationConfig
    config: DistillationConfig
    uses_lanes = True
    maximises, imitates = False, True

    def __init__(self, config: DistillationConfig, task: Task) -> None:
        super().__init__(config, task)
        if task.policy.config.distribution:
            raise InputError(
                "Distillation fits the built-in distribution. Remove policy.distribution."
            )
        if config.teacher_share and task.policy.belief:
            raise InputError(
                "A belief filter must know every action. Remove algorithm.teacher_share."
            )
        self._learning_rate = config.learning_rate or usual_learning_rate(self.policy)

    @classmethod
    def defaults(cls, images: bool, atari: bool) -> dict[str, Any]:
        rollout = {"lanes": 16, "shard_size": 8, "segment": 32}
        if not images:
            return {"policy": {"hidden": [64, 64]}, "rollout": rollout}
        own = {"replay_ratio": 2.0, "minibatch": 64, "learning_rate": 1e-3, "decay_steps": 200_000}
        policy = {"hidden": [256], "centre_images": True}
        return {"policy": policy, "rollout": rollout, "algorithm": own}

    def new_learner(self, parameters: Parameters) -> LearnerState:
        return {"optimizer": Adam(self.policy.body_size), "replay_buffer": [], "norm": 0.0}

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        batch = on.sample(state["policy"], info=True)
        return on.learn(self.update, on.learner, state, batch, on.steps)

    def update(
        self, learner: LearnerState, state: State, batch: Batch, steps: int
    ) -> tuple[State, Metrics]:
        """In the learner: add the batch to the replay buffer, and train on a sample of that."""
        config, policy, buffer = self.config, self.policy, learner["replay_buffer"]
        if not batch.valid.any():
            return state, {}
        buffer.append(Chunk(self._labelled(batch)))
        sizes = [sum(each.nbytes for each in c.data.values() if each is not None) for c in buffer]
        del buffer[
            : min(np.sum(np.cumsum(sizes[::-1]) > config.buffer_mib * 2**20), len(buffer) - 1)
        ]

        weights, moments = state["policy"]
        if moments.size:
            moments = robust_merge(moments, policy.moments(batch.features, batch.at[batch.valid]))
        policy.load(Parameters(weights, moments))
        distribution = copy(policy.distribution)
        distribution.weights = np.zeros_like(distribution.weights)  # A standard deviation of 1.
        body, optimizer, fit = weights[: policy.body_size], learner["optimizer"], Fit(policy)
        optimizer.flush_denormals()
        generator = stream(self.task.seed, Stream.LEARNER, optimizer.steps)
        learning_rate = self._learning_rate / (1 + steps / config.decay_steps)
        count = round(config.replay_ratio * batch.valid.sum() / config.minibatch)
        for chosen in [-1, *generator.integers(len(buffer), size=max(count - 1, 0))]:
            features, mask, hidden_states, samples, allowed = self._minibatch(
                buffer[chosen].data, batch.features, generator
            )
            if chosen == -1:  # The stored name of a trust region's steps, as in cloning.
                leash = ReferenceSteps.of(features, mask, allowed).to_bytes()
            policy.network.load(body)
            inputs = policy.inputs(features)
            outputs, backward = policy.network.differentiate(inputs, mask, hidden_states)
            logits = masked_logits(outputs, allowed)
            gradient = backward(cloning_gradient(distribution, logits, samples))
            limit = _CLIPPING * learner["norm"] or np.inf
            norm = float(min(clip_grad_norm(gradient, limit), limit))
            learner["norm"] += (norm - learner["norm"]) / min(optimizer.steps + 1, 100)
            body = optimizer.step(body, gradient, learning_rate)
            fit.add(distribution.mode(logits), samples)
        labels = buffer[-1].data["samples"][batch.valid.ravel()]
        spread = moments_of(labels.reshape(len(labels), -1)[:, fit.choices :])
        weights = np.concatenate([body, fit.log_noise(least_noise(spread))], dtype=np.float32)
        return {"policy": Parameters(weights, moments), "leash": leash}, fit.metrics()

    def _labelled(self, batch: Batch) -> dict[str, Any]:
        """Return a batch's steps as plain data, flat, with the teacher's actions as samples."""
        longest = self.config.sequence if batch.hidden_states.shape[1] else 1
        features, index = batch.features, None
        if isinstance(features, Frames):
            features, index = features.frames, features.index
        rows = np.ascontiguousarray(features[np.arange(len(features))])
        labels = batch.info.get(LABEL, batch.actions)  # `rlsys check` times it with no teacher.
        return {
            "features": rows.view(np.uint8) if rows.dtype.names else rows,
            "frames": index,
            "hidden_states": batch.hidden_states,
            "at": batch.at.ravel(),
            "samples": samples_of(np.concatenate(labels), self.policy),
            "masks": np.concatenate(batch.masks),
            "sequences": batch.sequences(longest),
        }

    def _minibatch(
        self, held: dict[str, Any], like: Any, generator: np.random.Generator
    ) -> tuple[Any, ...]:
        """Return whole sequences of one batch, packed by a mask. `like` is any batch's features."""
        sequences, features = held["sequences"], held["features"]
        wanted = -(-self.config.minibatch * sequences.shape[1] // (sequences >= 0).sum())
        chosen = sequences[:, generator.permutation(sequences.shape[1])[:wanted]]
        chosen = chosen[(chosen >= 0).any(axis=1)]
        steps = chosen[mask := chosen >= 0]
        if held["frames"] is not None:
            features = Frames(features, held["frames"])
        elif (dtype := like[:1].dtype).names:
            features = features.view(dtype)
        hidden_states = held["hidden_states"][held["at"][chosen[0]]]
        start = hidden_states if hidden_states.size else None
        return (
            features[held["at"][steps]],
            mask,
            start,
            held["samples"][steps],
            held["masks"][steps],
        )

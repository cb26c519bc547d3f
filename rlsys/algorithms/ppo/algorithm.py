"""PPO as in the paper: the loss, advantages, minibatches, gradient clipping and Adam.

What rlsys adds to it is in `additions.py`.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from rlsys.algorithms import (
    ActorCritic,
    Adam,
    Algorithm,
    Batch,
    Executor,
    Guidance,
    InputError,
    LearnerState,
    Metrics,
    Parameters,
    State,
    Stream,
    Task,
    clip_grad_norm,
    combine,
    deviation,
    gae,
    masked_logits,
    moments_of,
    robust_merge,
    standardising,
    stream,
)
from rlsys.algorithms.ppo import additions
from rlsys.algorithms.ppo.config import PPOConfig


class Coefficients(NamedTuple):
    """Of the loss, as they stand in one iteration."""

    clip: float
    value: float
    #: Of the entropy of discrete actions, and of continuous ones.
    entropy: float
    noise_entropy: float
    #: Of the two terms that `additions.py` describes.
    rare_actions: float
    bounds: float


class Samples(NamedTuple):
    """A batch's steps, flat."""

    #: Gives the network's inputs for some rows of the batch's features.
    inputs: Callable[[Any], np.ndarray]
    hidden_states: np.ndarray
    #: For each step, its row of those two.
    at: np.ndarray
    samples: np.ndarray
    masks: np.ndarray | None
    #: Under the policy that the update starts from.
    old_log_probabilities: np.ndarray
    advantages: np.ndarray
    #: In the units of the critic's outputs.
    targets: np.ndarray


def ppo_loss(
    ratios: Any, advantages: Any, value_errors: Any, entropies: Any, weights: Coefficients
) -> Any:
    """Equation 9 of Schulman et al. (2017), negated, for NumPy arrays or torch tensors.

    Args:
        ratios: Each action's probability over its old probability.
        entropies: The pair of the discrete actions' entropy and the continuous ones'.
    """
    unclipped = ratios * advantages
    clipped = ratios.clip(1 - weights.clip, 1 + weights.clip) * advantages
    surrogate = unclipped.clip(max=clipped)  # The lesser of the two.
    entropy = weights.entropy * entropies[0] + weights.noise_entropy * entropies[1]
    return (weights.value * value_errors**2 / 2 - surrogate - entropy).mean()


def surrogate_gradient(ratios: np.ndarray, advantages: np.ndarray, clip: float) -> np.ndarray:
    """The derivative of min(ratio · A, clip(ratio) · A) by the log-probability."""
    return ratios * advantages * (np.sign(advantages) * (ratios - 1) < clip)


class PPO(Algorithm):
    Config = PPOConfig
    config: PPOConfig
    uses_lanes = lags = shapes = True

    def __init__(self, config: PPOConfig, task: Task) -> None:
        super().__init__(config, task)
        if config.device != "cpu" and task.policy.config.body in ("linear", "mlp"):
            raise InputError(
                'algorithm.device = "cuda" is for torch bodies, and this policy runs faster on '
                "NumPy. Remove it, or choose another policy.body."
            )

    @classmethod
    def defaults(cls, images: bool, atari: bool) -> dict[str, Any]:
        return PPOConfig.defaults(images, atari)

    @property
    def gpus(self) -> float:
        return self.config.device == "cuda"

    def first_state(self, parameters: Parameters) -> State:
        # A run that began without drift never gains it, whatever its job holds.
        return {"policy": parameters, "drifts": self.config.drift > 0}

    def new_learner(self, parameters: Parameters) -> LearnerState:
        critic = self._models[0].initial_value(stream(self.task.seed, Stream.WEIGHTS, 1))
        return {
            "critic": critic,
            #: The critic's output v stands for the value centre + unit · v.
            "critic_scale": np.array([0.0, 1.0]),
            "optimizer": Adam(len(parameters.weights) + len(critic)),
            "learning_rate": self.config.learning_rate,
            "updates": 0,
        }

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        options = additions.sampling(self.config, self.task, on.steps, state["drifts"])
        batch = on.sample(state["policy"], **options)
        return on.learn(self.update, on.learner, state, batch, on.guidance, on.steps)

    def update(
        self, learner: LearnerState, state: State, batch: Batch, guidance: Guidance, steps: int
    ) -> tuple[State, Metrics]:
        """In the learner: make several epochs of minibatch updates over the batch."""
        if not batch.valid.any():
            return state, {}
        config, policy, size = self.config, self.policy, self.policy.size
        learner["updates"] += 1
        actor, moments = state["policy"]
        if moments.size:
            moments = robust_merge(moments, policy.moments(batch.features, batch.at[batch.valid]))
        policy.load(Parameters(actor, moments))
        weights = np.concatenate([actor, learner["critic"]])
        data, explained_variance = self._samples(learner, weights, batch, guidance)

        schedule = additions.Schedule(config, steps, state["drifts"])
        coefficients = Coefficients(
            schedule.clip,
            config.value_weight,
            config.entropy + config.shaping_entropy * guidance.exploration,
            config.noise_entropy,
            schedule.rare_actions,
            config.bound_weight,
        )
        rates = schedule.learning_rates(learner["learning_rate"], self._models[0].shared)
        each_rate = np.repeat(np.array(rates, np.float32), [size, len(weights) - size])
        sequences = batch.sequences(config.sequence if batch.hidden_states.shape[1] else 1)
        count = min(-(-int(batch.valid.sum()) // config.minibatch), sequences.shape[1])
        generator = stream(self.task.seed, Stream.LEARNER, learner["updates"])
        learner["optimizer"].flush_denormals()
        for _ in range(config.epochs):
            totals, norm = np.zeros(4), 0.0
            shuffled = sequences[:, generator.permutation(sequences.shape[1])]
            for minibatch in np.array_split(shuffled, count, axis=1):
                gradient, sums = self.gradient(data, coefficients, weights, minibatch)
                # With `clip_apart`, a large error of the critic's does not slow the actor.
                if config.clip_apart:
                    clip_grad_norm(gradient[size:], config.max_gradient_norm)
                clipped_part = gradient[:size] if config.clip_apart else gradient
                norm += clip_grad_norm(clipped_part, config.max_gradient_norm) / count
                weights = learner["optimizer"].step(weights, gradient, each_rate)
                totals += sums
            kl, clipped, entropy = (totals[1:] / totals[0]).tolist()
            if schedule.stops_early(kl):
                break

        learner["learning_rate"] = schedule.next_learning_rate(learner["learning_rate"], kl)
        learner["critic"] = weights[size:]
        metrics = {"kl": kl, "clipped": clipped, "entropy": entropy, "gradient_norm": norm}
        metrics |= {"explained_variance": explained_variance, "learning_rate": rates[0]}
        return {**state, "policy": Parameters(weights[:size], moments)}, metrics

    def _samples(
        self, learner: LearnerState, weights: np.ndarray, batch: Batch, guidance: Guidance
    ) -> tuple[Samples, float | None]:
        """Compute advantages and the critic's targets. Also return the explained variance."""
        config, policy, features, valid = self.config, self.policy, batch.features, batch.valid
        if isinstance(features, np.ndarray) and features.dtype != np.uint8:
            inputs: Any = policy.inputs(features).__getitem__
        else:  # Images stay bytes, and are scaled a minibatch at a time.
            inputs = lambda rows: policy.inputs(features[rows])  # noqa: E731
        model, (centre, unit) = self._models[0], learner["critic_scale"]
        model.load(weights[: policy.body_size], weights[policy.size :])
        logits, values = model.outputs(inputs, batch.hidden_states, config.minibatch)
        values = centre + unit * values.astype(float)

        rewards = batch.bonus + (np.sign(batch.rewards) if config.clip_rewards else batch.rewards)
        now, after = values[batch.at], values[batch.after]
        raw = gae(
            rewards, now, after, batch.terminated, batch.ended, config.discount, config.gae_lambda
        )
        targets = raw + now
        moments = moments_of(np.column_stack([raw[valid], batch.credit[valid], targets[valid]]))
        a, b, c = standardising(moments, guidance)

        at, samples = batch.at.ravel(), np.concatenate(batch.samples)
        masks = None if batch.masks.all() else np.concatenate(batch.masks)
        old = policy.distribution.log_probability(masked_logits(logits[at], masks), samples)
        advantages = (a * raw + b * batch.credit + c).ravel()
        advantages *= additions.lag_weights(old, batch.log_probabilities.ravel())
        if config.scale_critic:
            scale, updates = learner["critic_scale"], learner["updates"]
            learner["critic_scale"] = additions.critic_scale(scale, targets[valid], updates)
        centre, unit = learner["critic_scale"]
        targets = (targets.ravel() - centre) / unit
        error, _, spread = deviation(moments)
        learned = (each.astype(np.float32) for each in (advantages, targets))
        data = Samples(inputs, batch.hidden_states, at, samples, masks, old, *learned)
        return data, 1 - (error / spread) ** 2 if spread else None

    def gradient(
        self, data: Samples, coefficients: Coefficients, weights: np.ndarray, minibatch: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient of `ppo_loss`, and the sums of the steps, KL, clips and entropy.

        Args:
            weights: The policy's, and then the critic's.
            minibatch: [L, sequences] numbers of steps, with −1 after a sequence's end.
        """
        work = partial(self._summed_gradient, data, coefficients, weights)
        if self.config.learners == 1:
            gradient, sums = work(self._models[0], minibatch)
        else:  # Threads compute the fixed parts in any order, and the fixed tree sums them.
            parts = np.array_split(minibatch, self.config.learners, axis=1)
            found = self._threads.map(work, self._models, [part for part in parts if part.size])
            gradient, sums = combine(list(found))
        gradient *= -1 / int(sums[0])
        return gradient, sums

    def _summed_gradient(
        self,
        data: Samples,
        coefficients: Coefficients,
        weights: np.ndarray,
        model: ActorCritic,
        part: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Derived by hand, for speed, and summed over the steps with the objective's sign."""
        policy, distribution = self.policy, copy(self.policy.distribution)
        model.load(weights[: policy.body_size], weights[policy.size :])
        distribution.weights = weights[policy.body_size : policy.size]
        steps = part[present := part >= 0]
        samples, rows = data.samples[steps], data.at[steps]
        hidden_states = data.hidden_states[rows[: present.shape[1]]]
        logits, values, backward = model.differentiate(data.inputs(rows), present, hidden_states)
        if data.masks is not None:
            logits = masked_logits(logits, data.masks[steps])

        # Each pair of gradients is by the logits, and by the distribution's own weights.
        score = distribution.score(logits, samples)
        entropy, entropy_gradient = distribution.entropy(logits)
        new, old = distribution.log_probability(logits, samples), data.old_log_probabilities[steps]
        log_ratios = np.minimum(new - old, 20, dtype=np.float32)
        ratios = np.exp(log_ratios)
        by_log_probability = surrogate_gradient(ratios, data.advantages[steps], coefficients.clip)
        bonuses = coefficients.entropy * entropy_gradient[0]
        bonuses += distribution.exploration_gradient(
            logits, coefficients.rare_actions, coefficients.bounds
        )
        by_logits = by_log_probability[:, None] * score[0] + bonuses
        by_noise = by_log_probability @ score[1]
        by_noise += coefficients.noise_entropy * entropy_gradient[1].sum(axis=0)
        body, critic = backward(by_logits, coefficients.value * (data.targets[steps] - values))

        clipped = np.count_nonzero(np.abs(ratios - 1) > coefficients.clip)
        sums = np.array([len(steps), (ratios - 1 - log_ratios).sum(), clipped, entropy.sum()])
        return np.concatenate([body, by_noise, critic]), sums

    @cached_property
    def _models(self) -> list[ActorCritic]:
        return [ActorCritic(self.policy, self.config.device) for _ in range(self.config.learners)]

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.config.learners)

"""PPO as in the paper: the loss, advantages, minibatches, gradient clipping and Adam.

What rlsys adds to it is in `additions.py`.
"""

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial, reduce
from itertools import pairwise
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
    Parts,
    State,
    Stream,
    Task,
    clip_grad_norm,
    deviation,
    gae,
    masked_logits,
    merge_moments,
    moments_of,
    robust_merge,
    robust_moments,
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


class Minibatch(NamedTuple):
    #: The numbers of its steps, packed by the [L, sequences] mask.
    steps: np.ndarray
    present: np.ndarray


def minibatches(
    bounds: np.ndarray, sequences: np.ndarray, generator: np.random.Generator
) -> list[Minibatch]:
    """Shuffle [L, sequences] numbers of steps, with −1 after a sequence's end, and cut them up.

    Args:
        bounds: Ascending whole numbers from 0. The cuts lie in proportion to them.
    """
    shuffled = sequences[:, generator.permutation(sequences.shape[1])]
    present, ends = shuffled >= 0, bounds * sequences.shape[1] // bounds[-1]
    cuts = (np.s_[:, start:end] for start, end in pairwise(ends.tolist()))
    return [Minibatch(shuffled[cut][present[cut]], present[cut]) for cut in cuts]


def standardised_by_minibatch(
    data: list[Samples], shuffled: list[list[Minibatch]], parts: Parts
) -> list[Samples]:
    """Standardise each minibatch's advantages by their mean and sample standard deviation."""
    own = [
        [samples.advantages.take(minibatch.steps).astype(float) for minibatch in epoch]
        for samples, epoch in zip(data, shuffled, strict=True)
    ]
    sums = parts.sum([np.array([(a.size, a.sum()) for a in each]) for each in own])
    several = sums[:, 0] > 1
    means = several * sums[:, 1] / np.maximum(sums[:, 0], 1)
    centred = [list(map(np.subtract, each, means)) for each in own]
    squares = parts.sum([np.array([a @ a for a in each]) for each in centred])
    spreads = np.where(several, np.sqrt(squares / np.maximum(sums[:, 0] - 1, 1)) + 1e-8, 1)
    result = [samples._replace(advantages=samples.advantages.copy()) for samples in data]
    for samples, epoch, each in zip(result, shuffled, centred, strict=True):
        for minibatch, values, spread in zip(epoch, each, spreads, strict=True):
            samples.advantages[minibatch.steps] = values / spread
    return result


def epoch_totals(record: list[tuple[np.ndarray, np.ndarray]], clip: float) -> np.ndarray:
    """Return the sums of the KL estimates, the clipped steps and the entropies."""
    if not record:
        return np.zeros(3)
    log_ratios, entropies = (
        np.concatenate(each, dtype=float) for each in zip(*record, strict=True)
    )
    changes = np.expm1(log_ratios)
    return np.array([(changes - log_ratios).sum(), (abs(changes) > clip).sum(), entropies.sum()])


def latest_kl(records: list[list[Any]], minibatch: list[Minibatch], parts: Parts) -> float:
    """Return the sum of the KL estimates over the minibatch that each part has just recorded."""
    pairs = zip(records, minibatch, strict=True)
    return parts.sum([epoch_totals(record[-1:] if m.steps.size else [], 0) for record, m in pairs])[
        0
    ]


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
        self._built: list[ActorCritic] = []
        if config.device != "cpu" and task.policy.config.body in ("linear", "mlp"):
            raise InputError(
                'algorithm.device = "cuda" is for torch bodies, and this policy runs faster on '
                "NumPy. Remove it, or choose another policy.body."
            )

    @classmethod
    def defaults(cls, images: bool, atari: bool) -> dict[str, Any]:
        return PPOConfig.defaults(images, atari)

    @classmethod
    def presets(cls, given: Mapping[str, Any], images: bool, atari: bool) -> dict[str, Any]:
        return PPOConfig.presets(given, images, atari)

    @property
    def parts(self) -> int:
        return min(self.config.learners, self.task.rollout.lanes)

    @property
    def gpus(self) -> float:
        return self.config.device == "cuda"

    def first_state(self, parameters: Parameters) -> State:
        # A run that began without drift never gains it, whatever its job holds.
        return {"policy": parameters, "drifts": self.config.drift > 0}

    def new_learner(self, parameters: Parameters) -> LearnerState:
        critic = self._new_model("cpu").initial_value(stream(self.task.seed, Stream.WEIGHTS, 1))
        size = len(parameters.weights) + len(critic)
        return {
            "critic": critic,
            #: The critic's output v stands for the value centre + unit · v.
            "critic_scale": np.array([0.0, 1.0]),
            "optimizer": Adam(size, epsilon=self.config.adam_epsilon),
            "learning_rate": self.config.learning_rate,
            "updates": 0,
        }

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        options = additions.sampling(self.config, self.task, on.steps, state["drifts"])
        parts = on.split(on.sample(state["policy"], **options), self.parts)
        return on.learn(self.update, on.learner, state, parts, on.guidance, on.steps)

    def update(
        self, learner: LearnerState, state: State, parts: Parts, guidance: Guidance, steps: int
    ) -> tuple[State, Metrics]:
        """In each learner process: make several epochs of minibatch updates over the batch.

        Each part of the batch gives every minibatch a share of its steps.
        """
        config, policy, size, batches = self.config, self.policy, self.policy.size, parts.batches
        longest = config.sequence if batches[0].hidden_states.shape[1] else 1
        sequences = [batch.sequences(longest) for batch in batches]
        sizes = parts.gather([(int((each >= 0).sum()), each.shape[1]) for each in sequences])
        if not (valid := sum(each[0] for each in sizes)):
            return state, {}
        schedule = additions.Schedule(config, steps, valid, state["drifts"], learner.get("entropy"))
        count = min(-(-valid // config.minibatch), max(each[1] for each in sizes))
        bounds = np.arange(count + 1)
        if config.preset == "standard" and longest == 1:  # All are full but the last.
            bounds = np.append(bounds[:-1] * config.minibatch, valid)
        learner["updates"] += 1
        actor, moments = state["policy"]
        if moments.size:
            own = [policy.moments(batch.features, batch.at[batch.valid]) for batch in batches]
            moments = robust_merge(moments, reduce(robust_merge, parts.gather(own)))
        policy.load(Parameters(actor, moments))
        model = self._models(parts)[0]
        weights = model.to_device(np.concatenate([actor, learner["critic"]]))
        data, explained_variance = self._samples(learner, weights, parts, guidance)

        coefficients = Coefficients(
            schedule.clip,
            config.value_weight,
            schedule.entropy + config.shaping_entropy * guidance.exploration,
            schedule.noise_entropy,
            schedule.rare_actions,
            config.bound_weight,
        )
        rates = schedule.learning_rates(learner["learning_rate"], model.shared)
        each_rate = model.to_device(np.array(rates, np.float32).repeat([size, len(weights) - size]))
        generators = [
            stream(self.task.seed, Stream.LEARNER, learner["updates"], n) for n in parts.numbers
        ]
        learner["optimizer"].flush_denormals()
        for epoch in range(config.epochs):
            if schedule.refreshes(epoch):
                data = self._samples(learner, weights, parts, guidance, data)[0]
            shuffled = list(map(partial(minibatches, bounds), sequences, generators))
            by_minibatch = config.standardize == "minibatch"
            samples = standardised_by_minibatch(data, shuffled, parts) if by_minibatch else data
            lengths = parts.sum([np.array([m.steps.size for m in each]) for each in shuffled])
            records: list[list[Any]] = [[] for _ in batches]
            norm, seen, diverged = 0.0, 0, False
            for length, *minibatch in zip(lengths.tolist(), *shuffled, strict=True):
                of_part = partial(self.gradient, coefficients, weights, length)
                gradient = parts.sum(
                    parts.map(of_part, self._models(parts), samples, minibatch, records)
                )
                seen += length
                limit = schedule.minibatch_kl
                if diverged := limit > 0 and latest_kl(records, minibatch, parts) > limit * length:
                    break
                # With `clip_apart`, a large error of the critic's does not slow the actor.
                if config.clip_apart:
                    clip_grad_norm(gradient[size:], config.max_gradient_norm)
                clipped_part = gradient[:size] if config.clip_apart else gradient
                norm += clip_grad_norm(clipped_part, config.max_gradient_norm) / count
                weights = learner["optimizer"].step(weights, gradient, each_rate)
            totals = parts.sum([epoch_totals(record, schedule.clip) for record in records])
            kl, clipped, entropy = (totals / seen).tolist()
            if diverged or schedule.stops_early(kl):
                break

        learner["learning_rate"] = schedule.next_learning_rate(learner["learning_rate"], kl)
        learner["entropy"] = None if policy.distribution.normal_noise else entropy
        weights = model.to_host(weights)
        learner["critic"] = weights[size:]
        metrics = {"kl": kl, "clipped": clipped, "entropy": entropy, "gradient_norm": norm}
        metrics |= {"explained_variance": explained_variance, "learning_rate": rates[0]}
        return {**state, "policy": Parameters(weights[:size], moments)}, metrics

    def _samples(
        self,
        learner: LearnerState,
        weights: Any,
        parts: Parts,
        guidance: Guidance,
        earlier: list[Samples] | None = None,
    ) -> tuple[list[Samples], float | None]:
        """Compute advantages and the critic's targets. Also return the explained variance.

        Args:
            earlier: Those of this update, whose inputs, log-probabilities and scale are to stay.
        """
        config, (centre, unit) = self.config, learner["critic_scale"]

        def estimate(model: ActorCritic, batch: Batch, data: Samples | None) -> tuple[Any, ...]:
            model.load(weights)
            inputs = data.inputs if data else self._inputs(batch)
            size = -(-config.minibatch // parts.count)
            logits, values = model.outputs(inputs, batch.hidden_states, size)
            values = centre + unit * values.astype(float)
            rewards = np.sign(batch.rewards) if config.clip_rewards else batch.rewards
            now, after, ends = (
                values[batch.at],
                values[batch.after],
                (batch.terminated, batch.ended),
            )
            raw = gae(rewards + batch.bonus, now, after, *ends, config.discount, config.gae_lambda)
            if not data:
                at, samples = batch.at.ravel(), np.concatenate(batch.samples)
                masks = None if batch.masks.all() else np.concatenate(batch.masks)
                logits = np.asfortranarray(masked_logits(logits[at], masks))
                old = self.policy.distribution.log_probability(logits, samples).astype(np.float32)
                data = Samples(inputs, batch.hidden_states, at, samples, masks, old, raw, raw)
            columns = np.stack([raw, batch.credit, raw + now], -1)[batch.valid]
            data = data._replace(advantages=raw, targets=raw + now)
            return data, moments_of(columns), robust_moments(columns[:, 2:])

        none = [None] * len(parts.batches)
        found = parts.map(estimate, self._models(parts), parts.batches, earlier or none)
        everyone = parts.gather([each[1:] for each in found])
        moments = reduce(merge_moments, [each[0] for each in everyone])
        a, b, c = standardising(moments, guidance)
        if config.standardize != "batch":  # Only the credit's weight against the advantages stays.
            a, b, c = 1.0, b / (a or 1), 0.0
        if config.scale_critic and not earlier:
            targets, scale = reduce(robust_merge, [each[1] for each in everyone]), (centre, unit)
            learner["critic_scale"] = additions.critic_scale(
                np.array(scale), targets, learner["updates"]
            )
        centre, unit = learner["critic_scale"]

        def standardised(data: Samples, batch: Batch) -> Samples:
            advantages = (a * data.advantages + b * batch.credit + c).ravel()
            played = batch.log_probabilities.ravel()
            advantages *= additions.lag_weights(data.old_log_probabilities, played)
            targets = (data.targets.ravel() - centre) / unit
            return data._replace(advantages=advantages.astype("f"), targets=targets.astype("f"))

        error, _, spread = deviation(moments)
        samples = list(map(standardised, [each[0] for each in found], parts.batches))
        return samples, 1 - (error / spread) ** 2 if spread else None

    def gradient(
        self,
        coefficients: Coefficients,
        weights: Any,
        length: int,
        model: ActorCritic,
        data: Samples,
        minibatch: Minibatch,
        record: list[Any],
    ) -> Any:
        """Return one part's term of the gradient of `ppo_loss`, which is derived by hand for speed.

        Args:
            length: The number of steps in the minibatch, over all parts.
            record: Gets the steps' log-ratios and entropies.
        """
        steps, present = minibatch
        if not len(steps):
            return weights * 0
        distribution, rows = copy(self.policy.distribution), data.at.take(steps)
        distribution.weights = model.load(weights)
        recurrent = data.hidden_states.shape[1]
        hidden_states = data.hidden_states[rows[: present.shape[1]]] if recurrent else None
        logits, values, backward = model.differentiate(data.inputs(rows), present, hidden_states)
        if data.masks is not None:
            logits = masked_logits(logits, data.masks[steps])
        # Sums over a few actions are many times quicker where each action's column is contiguous.
        logits, samples = np.asfortranarray(logits), np.asfortranarray(data.samples.take(steps, 0))

        # Each pair of gradients is by the logits, and by the distribution's own weights.
        new, score, entropy, entropy_gradient, bonuses = distribution.terms(
            logits, samples, coefficients.rare_actions, coefficients.bounds
        )
        log_ratios = np.minimum(new - data.old_log_probabilities.take(steps), 20, dtype=np.float32)
        record.append((log_ratios, entropy))
        advantages = data.advantages.take(steps)
        by_log_probability = surrogate_gradient(np.exp(log_ratios), advantages, coefficients.clip)
        by_logits = by_log_probability[:, None] * score[0] + bonuses
        if coefficients.entropy:
            by_logits += coefficients.entropy * entropy_gradient[0]
        by_noise = by_log_probability @ score[1]
        by_noise += coefficients.noise_entropy * entropy_gradient[1].sum(axis=0)
        by_values = (values - data.targets.take(steps)) * (coefficients.value / length)
        return backward(by_logits / -length, by_noise / -length, by_values)

    def _inputs(self, batch: Batch) -> Callable[[Any], np.ndarray]:
        """Images and wide observations are scaled a minibatch at a time, to save memory."""
        features = batch.features
        if not isinstance(features, np.ndarray) or features.dtype == np.uint8:
            return lambda rows: self.policy.inputs(features[rows])
        inputs = self.policy.inputs(features)
        return lambda rows: inputs[rows] if isinstance(rows, slice) else inputs.take(rows, 0)

    def _models(self, parts: Parts) -> list[ActorCritic]:
        """Return one for each of this process's parts."""
        while len(self._built) < len(parts.batches):
            self._built.append(self._new_model(self.config.device))
        return self._built[: len(parts.batches)]

    def _new_model(self, device: str) -> ActorCritic:
        return ActorCritic(self.policy, device)

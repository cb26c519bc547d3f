"""Proximal policy optimisation (Schulman et al., 2017), on lanes."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from rlsys.algorithms.adam import adam_step
from rlsys.algorithms.interface import Algorithm, AlgorithmConfig, Executor, Metrics, State, Task
from rlsys.algorithms.returns import followed_scale, lane_advantages, standardising
from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Shard, Stream, stream
from rlsys.core.statistics import deviation, merge_moments, moments_of
from rlsys.core.tree import combine
from rlsys.policies.actor_critic import ActorCritic
from rlsys.policies.heads import restricted
from rlsys.policies.network import Perceptron, chunks
from rlsys.policies.policy import Policy
from rlsys.rollout.lanes import Lanes, LaneShard, Style
from rlsys.rollout.pool import Reply
from rlsys.rollout.segments import Segment, pieces
from rlsys.rollout.shaper import Guidance

# The step size moves by this factor when an update's KL is this far from its target.
_RATE_FACTOR, _KL_SLACK = 1.3, 1.5
# A sample counts for at most this much more because an older policy drew it.
_MOST_WEIGHT = 2.0
# How quickly the value's units follow its targets.
_SCALE_RATE = 0.05


class PPOConfig(AlgorithmConfig):
    """Several passes of clipped minibatch updates over each segment of the lanes."""

    discount: float = Field(default=0.99, ge=0, le=1, description="Discount per step.")
    gae_lambda: float = Field(
        default=0.95, ge=0, le=1, description="Under 1, trust the learned value more (GAE)."
    )
    epochs: int = Field(default=8, ge=1, le=1000, description="Passes over each iteration's steps.")
    minibatch: int = Field(default=256, ge=1, description="Steps for each step of Adam.")
    clip: float = Field(default=0.2, gt=0, description="How far a probability's ratio may gain.")
    learning_rate: float = Field(default=1e-3, ge=0, description="Adam's first step size.")
    target_kl: float = Field(
        default=0.02,
        ge=0,
        description="The step size adapts, up to 3 times the first, so that an iteration moves the "
        "policy about this far. 0 keeps it fixed.",
    )
    decay_steps: int | None = Field(
        default=None,
        ge=1,
        description="That target, or a fixed step size, is divided by 1 + steps / decay_steps.",
    )
    max_gradient_norm: float = Field(default=1.0, gt=0, description="Longer ones are shortened.")
    value_weight: float = Field(default=0.5, ge=0, description="Of the value's loss.")
    entropy: float = Field(default=0.0, ge=0, description="Weight of the entropy bonus.")
    shaping_entropy: float = Field(
        default=0.06,
        ge=0,
        description="More entropy bonus for each unit of `language.scale` until the task pays.",
    )
    drift: float = Field(
        default=0.0,
        ge=0,
        lt=1,
        description="The share of continuous actions' noise that is correlated in time, at first.",
    )
    drift_steps: float = Field(default=20.0, ge=1, description="For how many steps it is.")
    drift_fade_steps: int = Field(
        default=100_000, ge=1, description="The share falls to nothing over so many steps."
    )
    clip_rewards: bool = Field(
        default=False, description="Learn from the sign of each reward. Reports keep the score."
    )
    sequence: int = Field(
        default=32, ge=1, description="Steps over which a recurrent policy is differentiated."
    )
    learners: int = Field(
        default=1,
        ge=1,
        le=256,
        description="Parts of each minibatch, which are differentiated side by side and summed.",
    )
    device: Literal["cpu", "cuda"] = Field(
        default="cpu", description="Where a torch body learns. Workers always play on CPUs."
    )


class Samples(NamedTuple):
    """An iteration's steps, flat, as the minibatches need them."""

    look: Callable[[np.ndarray], np.ndarray]
    memory: np.ndarray
    #: The row of `look` and `memory` for each step.
    at: np.ndarray
    samples: np.ndarray
    #: Log-probabilities under the policy that this update starts from.
    before: np.ndarray
    #: Standardised, and weighted for having been drawn by an older policy.
    advantages: np.ndarray
    #: In the value's own units.
    targets: np.ndarray
    #: Which outputs the action masks allowed, or None if they all were.
    allowed: np.ndarray | None = None


def clipped_slopes(ratios: np.ndarray, advantages: np.ndarray, clip: float) -> np.ndarray:
    """The derivative of min(ratio · A, clip(ratio) · A) by the log-probability."""
    return np.where(np.sign(advantages) * (ratios - 1) < clip, ratios * advantages, 0)


def adapted_rate(rate: float, kl: float, target: float, first: float) -> float:
    factor = _RATE_FACTOR ** ((kl < target / _KL_SLACK) - (kl > target * _KL_SLACK))
    return min(max(rate * factor, first / 100), 3 * first)


class PPO(Algorithm):
    Config = PPOConfig
    config: PPOConfig
    lags = shapes = True

    def __init__(self, config: PPOConfig, task: Task) -> None:
        super().__init__(config, task)
        #: A worker's simulators, by their first lane, with the segment that they last played.
        self._lanes: dict[int, tuple[Lanes, int]] = {}
        if config.device != "cpu" and isinstance(self.policy.network, Perceptron):
            raise InputError(
                'algorithm.device = "cuda" is for torch bodies, and this policy runs faster on '
                "NumPy. Remove it, or choose another policy.body."
            )

    @classmethod
    def defaults(cls, images: bool, atari: bool) -> dict[str, Any]:
        if not images:
            return {"policy": {"hidden": [64, 64]}, "rollout": {"shard_size": 16, "lag": 1}}
        own = {"epochs": 3, "learning_rate": 5e-4, "entropy": 0.01, "clip_rewards": atari}
        rollout = {"lanes": 16, "shard_size": 8, "lag": 1}
        return {"policy": {"hidden": [256]}, "rollout": rollout, "algorithm": own}

    @property
    def gpus(self) -> float:
        return self.config.device == "cuda"

    def first_state(self, parameters: Parameters) -> State:
        value = ActorCritic(self.policy).initial_value(stream(self.task.seed, Stream.WEIGHTS, 1))
        return {
            "policy": parameters,
            "value_weights": value,
            "value_scale": np.array([0.0, 1.0]),
            "averages": np.zeros((2, len(parameters.weights) + len(value)), np.float32),
            "learning_rate": self.config.learning_rate,
            "updates": 0,
            "adam_steps": 0,
            "places": [None] * len(self.shards(0)),
            "waiting": None,
        }

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        places, newest, lag = state.pop("places"), state["policy"], self.task.rollout.lag
        # With a lag, this segment is played by what was newest an iteration ago.
        played = state.pop("waiting") or newest
        segments = on.map(self.segment, played, self._at(places), sticky=True)
        places = on.notes(segments)
        if lag:
            on.ahead(self.segment, newest, self._at(places), sticky=True)
        state, metrics = on.learn(self.update, state, segments, on.guidance, on.steps)
        return {**state, "places": places, "waiting": newest if lag else None}, metrics

    def shards(self, iteration: int) -> list[LaneShard]:
        lanes, size = self.task.rollout.lanes, self.task.rollout.shard_size
        return [LaneShard(first, min(size, lanes - first)) for first in range(0, lanes, size)]

    def episodes_of(self, iteration: int) -> Sequence[Shard]:
        raise InputError(
            "This run's training episodes span several iterations' policies, so no checkpoint can "
            'play one again. Drop --training, and add --set evaluation.actions="sampled".'
        )

    def player(self, state: State) -> Parameters:
        return state["waiting"] or state["policy"]

    def segment(self, parameters: Parameters, shard: LaneShard) -> Reply:
        """On a worker: play on. The samples stay here, and the driver hears the new place."""
        task, config = self.task, self.config
        number = shard.place["segments"] if shard.place else 0
        for first in [first for first, (_, last) in self._lanes.items() if last < number - 2]:
            self._lanes.pop(first)[0].env.close()  # They have moved to another worker.
        if shard.first in self._lanes:
            lanes = self._lanes[shard.first][0]
        else:
            lanes = Lanes(
                task.recipe.build(), Policy(task.policy, greedy=False), task.seed, task.rollout
            )
        self._lanes[shard.first] = lanes, number
        lanes.policy.load(parameters)
        faded = number * task.rollout.lanes * task.rollout.segment / config.drift_fade_steps
        style = Style(
            task.shaper, config.discount, config.drift * max(0, 1 - faded), config.drift_steps
        )
        segment, place, self.tally = lanes.play(shard, style)
        return Reply(segment, place)

    def update(
        self, state: State, segments: list[Segment], guidance: Guidance, steps_before: int
    ) -> tuple[State, Metrics]:
        """In the learner: judge the steps, then make several passes over them."""
        config, segment = self.config, Segment.join(segments)
        if not segment.kept.any():
            return state, {}
        state["updates"] += 1
        weights = np.concatenate([state["policy"].weights, state["value_weights"]])
        data, moments, explained = self._judged(state, weights, segment, guidance)
        recurrent = segment.memory.shape[1] > 0
        sequences = pieces(segment.ended, config.sequence if recurrent else 1)
        sequences = sequences[:, segment.kept.ravel()[sequences[0]]]
        count = min(-(-int(segment.kept.sum()) // config.minibatch), sequences.shape[1])
        decay = 1 + steps_before / config.decay_steps if config.decay_steps else 1
        rate = state["learning_rate"] / (1 if config.target_kl else decay)
        entropy = config.entropy + config.shaping_entropy * guidance.exploration
        generator = stream(self.task.seed, Stream.LEARNER, state["updates"])
        for _ in range(config.epochs):
            totals = np.zeros(5)
            for batch in np.array_split(generator.permutation(sequences, axis=1), count, axis=1):
                gradient, sums = self._summed(
                    partial(self._gradient, data, weights, entropy), batch
                )
                gradient /= np.float32(sums[0])
                norm = self._shorten(gradient)
                state["adam_steps"] += 1
                weights, state["averages"] = adam_step(
                    weights, gradient, state["averages"], state["adam_steps"], rate, 0.9
                )
                totals += [*sums, norm * sums[0]]
        kl, clipped, spread, norm = (totals[1:] / totals[0]).tolist()
        if config.target_kl:
            state["learning_rate"] = adapted_rate(
                rate, kl, config.target_kl / decay, config.learning_rate
            )
        state["policy"] = Parameters(weights[: self.policy.size], moments)
        state["value_weights"] = weights[self.policy.size :]
        metrics = {"kl": kl, "clipped": clipped, "entropy": spread, "explained_variance": explained}
        return state, {**metrics, "gradient_norm": norm, "learning_rate": rate}

    def close(self) -> None:
        super().close()
        for lanes, _ in self._lanes.values():
            lanes.env.close()

    def _at(self, places: list[Any]) -> list[LaneShard]:
        return [
            LaneShard(s.first, s.count, place)
            for s, place in zip(self.shards(0), places, strict=True)
        ]

    def _judged(
        self, state: State, weights: np.ndarray, segment: Segment, guidance: Guidance
    ) -> tuple[Samples, np.ndarray, float | None]:
        """Return the samples, the inputs' new moments, and the variance that the value explains."""
        config, policy, features, kept = self.config, self.policy, segment.features, segment.kept
        moments = state["policy"].moments
        if moments.size:
            moments = merge_moments(moments, policy.moments(features[segment.at[kept]]))
        policy.load(Parameters(weights[: policy.size], moments))
        if isinstance(features, np.ndarray) and features.dtype != np.uint8:
            look: Any = policy.inputs(features).__getitem__
        else:  # Images stay bytes, and are scaled a minibatch at a time.
            look = lambda rows: policy.inputs(features[rows])  # noqa: E731
        model = self._models[0]
        model.load(weights[: policy.body_size], weights[policy.size :])
        parts = []
        for rows in chunks(len(features), config.minibatch):
            memory = segment.memory[rows]
            parts.append(
                model.differentiate(look(rows), np.ones((1, len(memory)), bool), memory)[:2]
            )
        outputs, values = map(np.concatenate, zip(*parts, strict=True))
        values = state["value_scale"][0] + state["value_scale"][1] * values.astype(float)
        rewards = np.sign(segment.rewards) if config.clip_rewards else segment.rewards
        following = np.where(segment.terminated, 0, values[segment.after])
        advantages = lane_advantages(
            rewards + segment.bonus,
            values[segment.at],
            following,
            segment.ended,
            config.discount,
            config.gae_lambda,
        )
        targets = advantages + values[segment.at]
        found = moments_of(np.column_stack([advantages[kept], segment.credit[kept], targets[kept]]))
        spread, (a, b, c) = deviation(found), standardising(found, guidance)
        rate = max(_SCALE_RATE, 1 / state["updates"])
        centre, unit = state["value_scale"] = followed_scale(
            state["value_scale"], found[1, 2], spread[2], rate
        )
        at, samples = segment.at.ravel(), np.concatenate(segment.samples)
        allowed = None if segment.allowed.all() else np.concatenate(segment.allowed)
        before = policy.head.log_probability(restricted(outputs[at], allowed), samples)
        staleness = np.exp(
            np.minimum(before - segment.log_probabilities.ravel(), np.log(_MOST_WEIGHT))
        )
        advantages = staleness * (a * advantages + b * segment.credit + c).ravel()
        targets = (targets.ravel() - centre) / unit
        data = Samples(
            look, segment.memory, at, samples, before, np.float32(advantages), np.float32(targets)
        )
        data = data._replace(allowed=allowed)
        return data, moments, 1 - (spread[0] / spread[2]) ** 2 if spread[2] else None

    def _summed(self, part: Callable[..., Any], batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sum a minibatch's fixed parts by the tree. Threads compute them, in any order."""
        if self.config.learners == 1:
            return part(self._models[0], batch)
        parts = [each for each in np.array_split(batch, self.config.learners, axis=1) if each.size]
        return combine(list(self._threads.map(part, self._models, parts)))

    def _gradient(
        self,
        data: Samples,
        weights: np.ndarray,
        bonus: float,
        model: ActorCritic,
        batch: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the summed gradient of some sequences, and their steps, KL, clips and entropy."""
        config, policy, head = self.config, self.policy, copy(self.policy.head)
        model.load(weights[: policy.body_size], weights[policy.size :])
        head.weights = weights[policy.body_size : policy.size]
        steps = batch[mask := batch >= 0]
        samples, memory = data.samples[steps], data.memory[data.at[batch[0]]]
        outputs, values, backward = model.differentiate(data.look(data.at[steps]), mask, memory)
        if data.allowed is not None:
            outputs = restricted(outputs, data.allowed[steps])
        change = np.minimum(head.log_probability(outputs, samples) - data.before[steps], 20)
        ratios = np.exp(change)
        slopes = np.float32(clipped_slopes(ratios, data.advantages[steps], config.clip))
        (by_outputs, by_head), (entropy, spreading) = (
            head.score(outputs, samples),
            head.entropy(outputs),
        )
        by_outputs, by_head = slopes[:, None] * by_outputs, slopes @ by_head
        if bonus:
            by_outputs, by_head = (
                by_outputs + bonus * spreading[0],
                by_head + bonus * spreading[1].sum(0),
            )
        body, value = backward(by_outputs, config.value_weight * (data.targets[steps] - values))
        clipped = np.count_nonzero(np.abs(ratios - 1) > config.clip)
        sums = np.array([len(steps), (ratios - 1 - change).sum(), clipped, entropy.sum()])
        return np.concatenate([body, by_head, value]), sums

    def _shorten(self, gradient: np.ndarray) -> float:
        """Limit the lengths of the policy's and the value's gradients. Return the first."""
        norms = []
        for part in np.split(gradient, [self.policy.size]):
            norms.append(float(np.sqrt(part @ part)))
            if norms[-1] > self.config.max_gradient_norm:
                part *= self.config.max_gradient_norm / norms[-1]
        return norms[0]

    @cached_property
    def _models(self) -> list[ActorCritic]:
        return [ActorCritic(self.policy, self.config.device) for _ in range(self.config.learners)]

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.config.learners)

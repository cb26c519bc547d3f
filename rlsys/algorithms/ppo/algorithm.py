"""One iteration of PPO: workers play a segment while the learner goes over the one before."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import numpy as np

from rlsys.algorithms.advantages import followed_scale
from rlsys.algorithms.interface import Executor, Metrics, State, Task
from rlsys.algorithms.on_lanes import OnLanes
from rlsys.algorithms.optimizer import adam_step
from rlsys.algorithms.ppo.config import PPOConfig
from rlsys.algorithms.ppo.loss import Objective
from rlsys.algorithms.ppo.samples import judge
from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.robust import robust_merge, robust_moments
from rlsys.core.scenarios import Stream, stream
from rlsys.core.statistics import deviation
from rlsys.core.tree import combine
from rlsys.language.alternating import after_turn, heeded_in, in_turn
from rlsys.policies.actor_critic import ActorCritic
from rlsys.policies.network import Perceptron
from rlsys.sampling.batch import Segment, pieces
from rlsys.sampling.guide import Guidance
from rlsys.sampling.lanes import Style

# The step size moves by this factor when an update's KL is this far from its target.
_RATE_FACTOR, _KL_SLACK = 1.3, 1.5
# No further pass is made after one whose KL is so many times the target.
_KL_LIMIT = 2.0
# A new policy gains more from many small updates. So segments start this short, and grow to the
# job's length, each adding one part in so many to the steps so far.
_FIRST_SEGMENT, _GROWTH = 32, 8
# How quickly the value's units follow its targets.
_SCALE_RATE = 0.05
# The steps by which boldness, and the floor under rare actions, are halved.
_BOLD_STEPS, _RARE_STEPS = 30_000, 150_000


def adapted_rate(rate: float, kl: float, target: float, first: float) -> float:
    factor = _RATE_FACTOR ** ((kl < target / _KL_SLACK) - (kl > target * _KL_SLACK))
    return min(max(rate * factor, first / 100), 3 * first)


def shorten(gradient: np.ndarray, longest: float) -> float:
    """Limit a gradient's length in place, and return what that was."""
    norm = float(gradient @ gradient) ** 0.5
    if norm > longest:
        gradient *= longest / norm
    return norm


class PPO(OnLanes):
    Config = PPOConfig
    config: PPOConfig
    shapes = True

    def __init__(self, config: PPOConfig, task: Task) -> None:
        super().__init__(config, task)
        if config.device != "cpu" and isinstance(self.policy.network, Perceptron):
            raise InputError(
                'algorithm.device = "cuda" is for torch bodies, and this policy runs faster on '
                "NumPy. Remove it, or choose another policy.body."
            )

    @classmethod
    def defaults(cls, images: bool, atari: bool) -> dict[str, Any]:
        if not images:
            return {"policy": {"hidden": [64, 64]}, "rollout": {"shard_size": 32, "lag": 1}}
        own = {"epochs": 3, "learning_rate": 3e-4, "entropy": 0.01, "rare_actions": 0.0}
        # An Atari game's network costs more than its emulator, so a second thread pays.
        own |= {"clip_rewards": atari, "learners": 1 + atari}
        rollout = {"lanes": 16, "shard_size": 8, "lag": 1}
        return {
            "policy": {"hidden": [256], "centre_images": True},
            "rollout": rollout,
            "algorithm": own,
        }

    @property
    def gpus(self) -> float:
        return self.config.device == "cuda"

    def first_state(self, parameters: Parameters) -> State:
        value = ActorCritic(self.policy).initial_value(stream(self.task.seed, Stream.WEIGHTS, 1))
        return {
            **super().first_state(parameters),
            "value_weights": value,
            "value_scale": np.array([0.0, 1.0]),
            "averages": np.zeros((2, len(parameters.weights) + len(value)), np.float32),
            "learning_rate": self.config.learning_rate,
            "updates": 0,
            "adam_steps": 0,
            # A run that began without drift never gains it, whatever its job holds.
            "seeking": self.config.drift > 0,
            "first": parameters if self.task.shaper else None,
        }

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        config, rollout = self.config, self.task.rollout
        state, guidance = in_turn(state), heeded_in(state, on.guidance)
        drift = state["seeking"] * config.drift * max(0, 1 - on.steps / config.seeking_steps)
        length = min(max(on.steps // (_GROWTH * rollout.lanes), _FIRST_SEGMENT), rollout.segment)
        segments, lanes = self.play_on(state, (state["policy"], drift, length), on)
        state, metrics = on.learn(self.update, state, segments, guidance, on.steps)
        return after_turn(self, state | lanes, guidance), metrics

    def player(self, state: State) -> Parameters:
        return super().player(in_turn(state))

    def style(self, *given: Any) -> Style:
        (drift, length), config = given, self.config
        return Style(length, self.task.shaper, config.discount, drift, config.drift_steps)

    def update(
        self, state: State, segments: list[Segment], guidance: Guidance, steps: int
    ) -> tuple[State, Metrics]:
        """In the learner: judge the steps, make several passes over them, and adapt the rate."""
        config, policy, segment = self.config, self.policy, Segment.join(segments)
        if not segment.kept.any():
            return state, {}
        state["updates"] += 1
        body, moments = state["policy"]
        if moments.size:
            seen = policy.moments(segment.features, segment.at[segment.kept])
            moments = robust_merge(moments, seen)
        policy.load(Parameters(body, moments))
        model = self._models[0]
        model.load(body[: policy.body_size], state["value_weights"])
        data, found = judge(segment, policy, model, state["value_scale"], config, guidance)
        spread, follows = deviation(found), max(_SCALE_RATE, 1 / state["updates"])
        targets = robust_moments(data.targets[segment.kept.ravel(), None])
        state["value_scale"] = followed_scale(state["value_scale"], targets, follows)
        centre, unit = state["value_scale"]

        # A policy that has yet to see its goal would only hurry to stand still.
        bold = 1 if state["seeking"] else 1 + config.boldness / (1 + steps / _BOLD_STEPS)
        decay = 1 + steps / config.decay_steps if config.decay_steps else 1
        rate = state["learning_rate"] if config.target_kl else config.learning_rate / decay
        # The policy's KL says nothing of how fast a value with a network of its own may learn.
        rates = rate, rate if model.shared else config.learning_rate / decay
        objective = Objective(
            policy,
            data._replace(targets=((data.targets - centre) / unit).astype(np.float32)),
            config.clip * bold**0.5,
            config.value_weight,
            config.entropy + config.shaping_entropy * guidance.exploration,
            config.noise_entropy,
            config.rare_actions / (1 + (steps / _RARE_STEPS) ** 2),
        )
        target = config.target_kl * bold / decay
        weights, metrics = self._climb(state, objective, segment, rates, target)
        if target:
            state["learning_rate"] = adapted_rate(rate, metrics["kl"], target, config.learning_rate)
        state["policy"] = Parameters(weights[: policy.size], moments)
        state["value_weights"] = weights[policy.size :]
        explained = 1 - (spread[0] / spread[2]) ** 2 if spread[2] else None
        return state, {**metrics, "explained_variance": explained, "learning_rate": rate}

    def _climb(
        self,
        state: State,
        objective: Objective,
        segment: Segment,
        rates: tuple[float, float],
        target: float,
    ) -> tuple[np.ndarray, Metrics]:
        """Return the policy's and the value's new weights, and the means of the last pass."""
        config, size = self.config, self.policy.size
        weights = np.concatenate([state["policy"].weights, state["value_weights"]])
        each_rate = np.repeat(np.array(rates, np.float32), [size, len(weights) - size])
        sequences = pieces(segment.ended, config.sequence if segment.memory.shape[1] else 1)
        sequences = sequences[:, segment.kept.ravel()[sequences[0]]]
        count = min(-(-int(segment.kept.sum()) // config.minibatch), sequences.shape[1])
        generator = stream(self.task.seed, Stream.LEARNER, state["updates"])
        # The average of an unused weight would decay into numbers that are slow to compute with.
        state["averages"][np.abs(state["averages"]) < 1e-30] = 0
        for _ in range(config.epochs):
            totals, norm = np.zeros(4), 0.0
            shuffled = sequences[:, generator.permutation(sequences.shape[1])]
            for batch in np.array_split(shuffled, count, axis=1):
                gradient, sums = self._summed(objective, weights, batch)
                gradient *= 1 / int(sums[0])
                shorten(gradient[size:], config.max_gradient_norm)
                norm += shorten(gradient[:size], config.max_gradient_norm) / count
                totals += sums
                state["adam_steps"] += 1
                weights, state["averages"] = adam_step(
                    weights, gradient, state["averages"], state["adam_steps"], each_rate, 0.9
                )
            kl, clipped, entropy = (totals[1:] / totals[0]).tolist()
            if 0 < _KL_LIMIT * target < kl:
                break
        return weights, {"kl": kl, "clipped": clipped, "entropy": entropy, "gradient_norm": norm}

    def _summed(
        self, objective: Objective, weights: np.ndarray, batch: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sum a minibatch's fixed parts by the tree. Threads compute them, in any order."""
        if self.config.learners == 1:
            return objective.gradient(weights, self._models[0], batch)
        parts = [each for each in np.array_split(batch, self.config.learners, axis=1) if each.size]
        work = partial(objective.gradient, weights)
        return combine(list(self._threads.map(work, self._models, parts)))

    @cached_property
    def _models(self) -> list[ActorCritic]:
        return [ActorCritic(self.policy, self.config.device) for _ in range(self.config.learners)]

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.config.learners)

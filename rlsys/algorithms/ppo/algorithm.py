"""One iteration of PPO: workers play a segment while the learner goes over the one before."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import numpy as np

from rlsys.algorithms.adam import adam_step
from rlsys.algorithms.interface import Algorithm, Executor, Metrics, State, Task
from rlsys.algorithms.ppo.config import PPOConfig
from rlsys.algorithms.ppo.loss import Objective
from rlsys.algorithms.ppo.samples import judge, pays_for_standing_still
from rlsys.algorithms.returns import followed_scale
from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Shard, Stream, stream
from rlsys.core.statistics import deviation, merge_moments
from rlsys.core.tree import combine
from rlsys.policies.actor_critic import ActorCritic
from rlsys.policies.network import Perceptron
from rlsys.policies.policy import Policy
from rlsys.rollout.lanes import Lanes, LaneShard, Style
from rlsys.rollout.pool import Reply
from rlsys.rollout.segments import Segment, pieces
from rlsys.rollout.shaper import Guidance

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
            return {"policy": {"hidden": [64, 64]}, "rollout": {"shard_size": 32, "lag": 1}}
        own = {"epochs": 3, "learning_rate": 3e-4, "entropy": 0.01, "rare_actions": 0.0}
        own |= {"clip_rewards": atari}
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
            "policy": parameters,
            "value_weights": value,
            "value_scale": np.array([0.0, 1.0]),
            "averages": np.zeros((2, len(parameters.weights) + len(value)), np.float32),
            "learning_rate": self.config.learning_rate,
            "updates": 0,
            "adam_steps": 0,
            "seeking": False,
            "places": [None] * len(self.shards(0)),
            "waiting": None,
        }

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        config, rollout, lag = self.config, self.task.rollout, self.task.rollout.lag
        drift = state["seeking"] * config.drift * max(0, 1 - on.steps / config.seeking_steps)
        length = min(max(on.steps // (_GROWTH * rollout.lanes), _FIRST_SEGMENT), rollout.segment)
        newest = state["policy"], drift, length
        # With a lag, this segment is played by what was newest an iteration ago.
        played = state.pop("waiting") or newest
        segments = on.map(self.segment, played, self._at(state.pop("places")), sticky=True)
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
        return state["waiting"][0] if state["waiting"] else state["policy"]

    def segment(self, shared: tuple[Parameters, float, int], shard: LaneShard) -> Reply:
        """On a worker: play on. The samples stay here, and the driver hears the new place."""
        (parameters, drift, length), lanes, config = shared, self._lanes_of(shard), self.config
        lanes.policy.load(parameters)
        style = Style(length, self.task.shaper, config.discount, drift, config.drift_steps)
        segment, place, self.tally = lanes.play(shard, style)
        return Reply(segment, place)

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
            seen = policy.moments(segment.features[segment.at[segment.kept]])
            moments = merge_moments(moments, seen)
        policy.load(Parameters(body, moments))
        model = self._models[0]
        model.load(body[: policy.body_size], state["value_weights"])
        data, found = judge(segment, policy, model, state["value_scale"], config, guidance)
        spread, follows = deviation(found), max(_SCALE_RATE, 1 / state["updates"])
        state["value_scale"] = followed_scale(state["value_scale"], found[1, 2], spread[2], follows)
        centre, unit = state["value_scale"]

        if state["updates"] == 1 and config.drift and not policy.head.chooses:
            pushes = segment.samples[segment.kept].clip(-1, 1)
            state["seeking"] = pays_for_standing_still(segment.rewards[segment.kept], pushes)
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

    def close(self) -> None:
        super().close()
        for lanes, _ in self._lanes.values():
            lanes.env.close()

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

    def _at(self, places: list[Any]) -> list[LaneShard]:
        pairs = zip(self.shards(0), places, strict=True)
        return [LaneShard(shard.first, shard.count, place) for shard, place in pairs]

    def _lanes_of(self, shard: LaneShard) -> Lanes:
        task, number = self.task, shard.place["segments"] if shard.place else 0
        for first in [first for first, (_, last) in self._lanes.items() if last < number - 2]:
            self._lanes.pop(first)[0].env.close()  # They have moved to another worker.
        if shard.first in self._lanes:
            lanes = self._lanes[shard.first][0]
        else:
            policy = Policy(task.policy, greedy=False)
            lanes = Lanes(self.new_env(), policy, task.seed, task.rollout)
        self._lanes[shard.first] = lanes, number
        return lanes

    @cached_property
    def _models(self) -> list[ActorCritic]:
        return [ActorCritic(self.policy, self.config.device) for _ in range(self.config.learners)]

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.config.learners)

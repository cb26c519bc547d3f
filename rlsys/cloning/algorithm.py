"""Behaviour cloning: make a dataset's actions likely, in passes that hold only a part of it."""

import logging
from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from rlsys.algorithms import (
    Adam,
    Algorithm,
    AlgorithmConfig,
    Executor,
    InputError,
    LearnerState,
    Metrics,
    Parameters,
    Policy,
    Shard,
    State,
    Stream,
    Task,
    deviation,
    masked_logits,
    merge_moments,
    moments_of,
    robust_merge,
    stream,
)
from rlsys.cloning.demonstrations import Demonstration, as_played, demonstrations
from rlsys.cloning.trust_region import ReferenceSteps
from rlsys.core.statistics import no_moments
from rlsys.envs.actions import Actions
from rlsys.policies.distributions import Gaussian
from rlsys.policies.network import Perceptron
from rlsys.store.folder import without_secrets

logger = logging.getLogger("rlsys")

#: How much of a dataset is held, and shuffled, at a time.
POOL_BYTES = 128 * 2**20
# Statistics with this count no longer move, whichever algorithm adds to them.
_FROZEN = 1e30
# Demonstrations stay closer to their mean than a learner will, whose inputs must not be clipped.
_ROOM = 4
# What is left to explore with: a share of the demonstrated actions' spread, and of a uniform
# probability. More noise would let the trust region pass large changes of a quiet action.
_LEAST_NOISE, _RARE_ACTIONS = 0.3, 0.01
_FEWEST_SEQUENCES, _FEWEST_PASSES, _MOST_PASSES = 4, 2, 500


class CloningConfig(AlgorithmConfig):
    """Behaviour cloning. An iteration is one epoch, and then episodes that measure the clone."""

    dataset: str = Field(
        default="",
        description="Demonstrations: a dataset or a CSV or Parquet table, as a URI or a path from "
        "the current folder, or `minari:ID`.",
    )
    minibatch: int = Field(
        default=128,
        ge=1,
        description="Minibatch size, in steps (`batch_size` in Stable-Baselines3).",
    )
    learning_rate: float | None = Field(
        default=None,
        gt=0,
        description="Initial learning rate of Adam. By default 0.01, and 0.002 for a torch body.",
    )
    updates: int | None = Field(
        default=None,
        ge=1,
        description="Learning rate decay: the gradient steps over which the rate falls to 1/65. By "
        "default 10,000, and 1,500 for a torch body.",
    )
    sequence: int = Field(
        default=256,
        ge=1,
        description="Length of truncated backpropagation through time for a recurrent policy.",
    )


class Steps(NamedTuple):
    features: np.ndarray
    #: The action distribution's samples that give the demonstrated actions.
    samples: np.ndarray
    allowed: np.ndarray
    #: Whether each begins a sequence, with an empty hidden state.
    starts: np.ndarray


def cloning_loss(log_probabilities: Any, exploration_bonuses: Any) -> Any:
    """The demonstrated actions' negative log-likelihood (Pomerleau, 1991), less a small bonus.

    Continuous actions have a deviation of 1 in it, so their part is half the squared error.

    Args:
        exploration_bonuses: For each step, what a distribution's `exploration_gradient` is the
            derivative of. It keeps options possible that were never demonstrated.
    """
    return -(log_probabilities + exploration_bonuses).mean()


def cloning_gradient(distribution: Any, logits: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """The derivative of `cloning_loss` by the network's outputs."""
    ascent = distribution.score(logits, samples)[0]
    if not isinstance(distribution, Gaussian):
        ascent += distribution.exploration_gradient(logits, _RARE_ACTIONS)
    return (-ascent / len(logits)).astype(np.float32)


def usual_learning_rate(policy: Policy) -> float:
    return 0.01 if isinstance(policy.network, Perceptron) else 0.002


def least_noise(spread: np.ndarray) -> np.ndarray:
    """Args: `spread` has the moments of the continuous samples that are to be imitated."""
    return _LEAST_NOISE * _or(deviation(spread), 0.1)


class Fit:
    """How closely the most likely actions of some minibatches matched those to be imitated."""

    def __init__(self, policy: Policy) -> None:
        self._config, self.choices = (
            policy.spec.config,
            len(Actions(policy.spec.action_space).options),
        )
        self._steps, self._agreed, self._squares = 0, 0, np.zeros(len(policy.distribution.weights))

    def add(self, modes: np.ndarray, samples: np.ndarray) -> None:
        errors = (modes - samples).reshape(len(samples), -1)
        self._steps += len(samples)
        self._agreed += int((errors[:, : self.choices] == 0).sum())
        self._squares += (errors[:, self.choices :] ** 2).sum(axis=0)

    def log_noise(self, least: np.ndarray) -> np.ndarray:
        """A policy that learns its noise is left with as much as its errors."""
        noise = np.full(len(self._squares), self._config.noise)
        if self._config.learn_noise:
            noise = np.minimum(noise, np.maximum(np.sqrt(self._squares / self._steps), least))
        return np.log(noise)

    def metrics(self) -> Metrics:
        found = {"agreement": self._agreed / self._steps / self.choices} if self.choices else {}
        if len(self._squares):
            found["action_error"] = np.sqrt(self._squares.mean() / self._steps)
        return found


class Cloning(Algorithm):
    Config = CloningConfig
    config: CloningConfig
    maximises, imitates = False, True

    def __init__(self, config: CloningConfig, task: Task) -> None:
        super().__init__(config, task)
        if not config.dataset:
            raise InputError("Cloning needs demonstrations. Name them in algorithm.dataset.")
        if task.policy.config.distribution:
            raise InputError("Cloning fits the built-in distribution. Remove policy.distribution.")
        #: What looks wrong in the demonstrations, once `first_state` has read them.
        self.doubts: list[str] = []
        #: A dataset that fits one pool is read only once.
        self._whole: Steps | None = None
        quick = isinstance(self.policy.network, Perceptron)
        self._learning_rate = config.learning_rate or usual_learning_rate(self.policy)
        self._updates = config.updates or (10_000 if quick else 1500)

    def first_state(self, parameters: Parameters) -> State:
        """Read the dataset through, for the statistics of its observations and actions."""
        policy, seen, spread = self.policy, no_moments(parameters.moments.shape[1]), None
        choices = Fit(policy).choices
        for pool in self._pools(self._doubt):
            seen = robust_merge(seen, policy.moments(pool.features))
            drawn = moments_of(pool.samples.reshape(len(pool.samples), -1)[:, choices:])
            spread = drawn if spread is None else merge_moments(spread, drawn)
        if spread is None:
            raise InputError(f"{without_secrets(self.config.dataset)} has no steps. Collect some.")
        variances = (_ROOM * _or(deviation(seen), 1)) ** 2
        frozen = np.stack([np.full_like(variances, _FROZEN), seen[1], _FROZEN * variances])
        return {
            "policy": Parameters(parameters.weights, frozen),
            "least_noise": least_noise(spread),
            "passes": 0,
        }

    def new_learner(self, parameters: Parameters) -> LearnerState:
        return {"optimizer": Adam(self.policy.body_size)}

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        state, metrics = on.learn(self.update, on.learner, state)
        on.map(self.measure, state["policy"], self.shards(on.iteration))
        return state, metrics

    def clone(self, parameters: Parameters) -> tuple[State, Metrics]:
        """Make all the passes here and now, without playing."""
        learner = self.new_learner(parameters)
        state, metrics = self.update(learner, self.first_state(parameters))
        while state["passes"] < (
            _MOST_PASSES if learner["optimizer"].steps < self._updates else _FEWEST_PASSES
        ):
            state, metrics = self.update(learner, state)
        return state, metrics

    def measure(self, parameters: Parameters, shard: Shard) -> None:
        self.play(parameters, shard)

    def update(self, learner: LearnerState, state: State) -> tuple[State, Metrics]:
        """In the learner: make one pass, and leave the policy as much noise as its errors."""
        policy, distribution, fit = self.policy, copy(self.policy.distribution), Fit(self.policy)
        policy.load(state["policy"])
        distribution.weights = np.zeros_like(distribution.weights)  # A standard deviation of 1.
        body, optimizer = state["policy"].weights[: policy.body_size], learner["optimizer"]
        optimizer.flush_denormals()
        generator = stream(self.task.seed, Stream.LEARNER, state["passes"])
        for pool, rows, mask in self._batches(generator):
            features, samples, allowed = pool.features[rows], pool.samples[rows], pool.allowed[rows]
            if "leash" not in state:  # The stored name of the trust region's steps.
                state["leash"] = ReferenceSteps.of(features, mask, allowed).to_bytes()
            policy.network.load(body)
            outputs, backward = policy.network.differentiate(policy.inputs(features), mask)
            logits = masked_logits(outputs, allowed)
            gradient = backward(cloning_gradient(distribution, logits, samples))
            learning_rate = self._learning_rate / (1 + (4 * optimizer.steps / self._updates) ** 3)
            body = optimizer.step(body, gradient, learning_rate)
            fit.add(distribution.mode(logits), samples)
        weights = np.concatenate([body, fit.log_noise(state["least_noise"])], dtype=np.float32)
        state["policy"] = state["policy"]._replace(weights=weights)
        return {**state, "passes": state["passes"] + 1}, fit.metrics()

    def _doubt(self, doubt: str) -> None:
        logger.warning(doubt)
        self.doubts.append(doubt)

    def _batches(
        self, generator: np.random.Generator
    ) -> Iterator[tuple[Steps, np.ndarray, np.ndarray]]:
        """Yield the rows of each minibatch in their pool, and the mask by which they are packed."""
        for pool in self._pools():
            starts = np.flatnonzero(pool.starts)
            lengths = np.diff(starts, append=len(pool.starts))
            wanted = self.config.minibatch * len(starts) // len(pool.starts)
            count = -(-len(starts) // max(wanted, _FEWEST_SEQUENCES))
            for chosen in np.array_split(generator.permutation(len(starts)), count):
                t = np.arange(lengths[chosen].max())[:, None]
                mask = t < lengths[chosen]
                yield pool, (starts[chosen] + t)[mask], mask

    def _pools(self, warn: Callable[[str], None] = lambda _: None) -> Iterator[Steps]:
        if self._whole:
            yield self._whole
            return
        spec, size, pools = self.task.policy, 0, 0
        held: list[Steps] = []
        spaces = spec.observation_space, spec.action_space
        remembers = bool(spec.belief or self.policy.network.hidden_state.shape[1])
        for each in demonstrations(self.config.dataset, *spaces, remembers, warn):
            if size >= POOL_BYTES:
                pool, held, size, pools = _joined(held), [], 0, pools + 1
                yield pool
            held.append(self._steps(each))
            size += sum(part.nbytes for part in held[-1])
        if held:
            pool, held = _joined(held), []
            self._whole = None if pools else pool
            yield pool

    def _steps(self, shown: Demonstration) -> Steps:
        policy, count = self.policy, len(shown.actions)
        features, samples, allowed = as_played(shown, policy, self.task.env_factory.masks)
        longest = self.config.sequence if policy.network.hidden_state.shape[1] else 1
        return Steps(features[:-1], samples, allowed, np.arange(count) % longest == 0)


def _or(spread: np.ndarray, otherwise: float) -> np.ndarray:
    """What never varied in the demonstrations may yet do so."""
    return np.where(spread > 1e-7, spread, otherwise)


def _joined(parts: list[Steps]) -> Steps:
    return Steps(*map(np.concatenate, zip(*parts, strict=True)))

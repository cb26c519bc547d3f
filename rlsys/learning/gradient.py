"""The REINFORCE gradient of one shard (Williams, 1992), as sums that the learner can scale."""

from dataclasses import dataclass, replace
from time import perf_counter
from typing import Self

import numpy as np

from rlsys.core.discounting import discounted_sums
from rlsys.core.moments import deviation, merge_moments, moments_of, no_moments
from rlsys.job.schema import AlgorithmConfig
from rlsys.learning.returns import less_mean_of_others, value_advantages
from rlsys.learning.setup import Setup
from rlsys.learning.shaping import shaping_terms
from rlsys.learning.tally import Tally
from rlsys.policies.policy import Policy
from rlsys.rollout.play import Rollout
from rlsys.store.checkpoint import Snapshot


@dataclass(frozen=True)
class Gradient:
    #: [4, P]: Σ ∇log π weighted by the task's advantage, by the shaping credit and by 1, and
    #: Σ ∇entropy. Where the worker can already weigh these, [1, P] holds their blend.
    sums: np.ndarray
    #: The products of each shard's sums with each other, from which the variance follows.
    gram: np.ndarray
    #: The learned value's gradient, if there is one.
    value: np.ndarray
    #: Moments of the task's advantage, the shaping credit and the value's target, over steps.
    moments: np.ndarray
    tally: Tally

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.sums + other.sums,
            self.gram + other.gram,
            self.value + other.value,
            merge_moments(self.moments, other.moments),
            self.tally.merge(other.tally),
        )


def standardizing(config: AlgorithmConfig) -> str:
    return "none" if config.estimator == "textbook" else config.standardize


def learns_value(config: AlgorithmConfig) -> bool:
    return config.baseline == "value" and config.estimator != "textbook"


def blend(setup: Setup, moments: np.ndarray, snapshot: Snapshot) -> np.ndarray:
    """Return the factors of the four sums, for an advantage of z(task) + weight · z(credit)."""
    config, shaping_weight = setup.job.algorithm, float(snapshot.shaping_weight)
    entropy = config.entropy + config.shaping_entropy * float(snapshot.exploration)
    if standardizing(config) == "none":
        return np.array([1, shaping_weight, 0, entropy])
    spread = np.maximum(
        deviation(moments)[:2], [0, setup.language.notable_change if setup.language else 0]
    )
    # Advantages that differ by rounding alone must not be blown up into a signal.
    scales = np.where(spread > 1e-8, np.array([1, shaping_weight]) / np.maximum(spread, 1e-8), 0)
    return np.array([*scales, -(scales @ moments[1, :2]), entropy])


class Estimator:
    """Turns the episodes that a policy played into its gradient."""

    def __init__(self, setup: Setup, policy: Policy) -> None:
        self._setup = setup
        self._config = setup.job.algorithm
        self._policy = policy
        self._value = policy.build_network(1) if learns_value(self._config) else None

    def __call__(self, snapshot: Snapshot, played: Rollout) -> Gradient:
        rollout = played.without_faults()
        if not rollout.scenarios:
            return self._nothing(snapshot, played)
        with np.errstate(all="ignore"):
            gradient, advantages = self._estimate(snapshot, played, rollout)
            sizes = gradient.gram, gradient.value, gradient.moments, gradient.tally.outcomes
            if all(np.isfinite(array).all() for array in (*sizes, gradient.tally.inputs)):
                return gradient
        # Blame the episode with the wildest numbers, and see whether the rest do without it.
        wildness = rollout.totals(np.abs(rollout.rewards)) + rollout.totals(np.abs(advantages))
        worst = rollout.scenarios[int(np.nan_to_num(wildness, nan=np.inf).argmax())]
        faults = {**played.faults, played.scenarios.index(worst): "non-finite gradient"}
        played = replace(played, faults=faults)
        if self._setup.job.rollout.non_finite == "stop" or len(faults) > 8:
            return self._nothing(snapshot, played)
        return self(snapshot, played)

    def _nothing(self, snapshot: Snapshot, played: Rollout) -> Gradient:
        count = 4 if standardizing(self._config) == "batch" else 1
        none_kept = replace(played, faults=dict.fromkeys(range(len(played.scenarios)), ""))
        return Gradient(
            np.zeros((count, len(snapshot.weights)), np.float32),
            np.zeros((count, count)),
            np.zeros_like(snapshot.value_weights),
            no_moments(3),
            Tally.of(played, none_kept.without_faults(), np.zeros_like(snapshot.moments)),
        )

    def _estimate(
        self, snapshot: Snapshot, played: Rollout, rollout: Rollout
    ) -> tuple[Gradient, np.ndarray]:
        started = perf_counter()
        rewards, credit, shaping_counts = self._shape(rollout)
        shaped = perf_counter()
        mask, acted_on = rollout.mask, rollout.acted_on
        features = self._policy.features(rollout.observations, rollout.decision.actions, mask)
        inputs = self._policy.inputs(features)
        value_gradient, targets = np.zeros(0, np.float32), np.zeros(len(credit))
        if self._value:
            advantages, targets, value_gradient = self._with_value(
                snapshot, rollout, rewards, inputs
            )
        else:
            advantages = self._without_value(rewards, mask)[mask]
        moments = moments_of(np.column_stack([advantages, credit, targets]))
        factors = blend(self._setup, moments, snapshot)
        sums, entropy = self._sums(rollout, inputs[acted_on], advantages, credit, factors)
        precise = sums.astype(float)
        tally = Tally.of(played, rollout, self._policy.moments(features))
        tally.counts.update(shaping_counts, entropy=entropy)
        tally.seconds.update(language=shaped - started, gradient=perf_counter() - shaped)
        return Gradient(sums, precise @ precise.T, value_gradient, moments, tally), advantages

    def _shape(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray, dict[str, float]]:
        """Return the [T, B] rewards to learn from, the packed shaping credit, and its sums."""
        rewards, credit = rollout.padded(rollout.rewards), np.zeros(len(rollout.rewards))
        language, config = self._setup.language, self._setup.job.language
        if language is None or config is None:
            return rewards, credit, {}
        potentials = language.potentials(*rollout.language_inputs())
        added, immediate = shaping_terms(
            config, potentials, rewards, rollout.mask, self._config.discount
        )
        counts = {
            "potential": float(potentials[-1].sum()),
            "shaping": float((potentials[-1] - potentials[0]).sum()),
        }
        if immediate is not None:
            credit = immediate[rollout.mask]
        return rewards if added is None else rewards + added, credit, counts

    def _without_value(self, rewards: np.ndarray, mask: np.ndarray) -> np.ndarray:
        if self._config.estimator == "textbook":
            return np.broadcast_to(rewards.sum(axis=0), mask.shape)
        returns = discounted_sums(rewards, self._config.discount)
        return less_mean_of_others(returns, mask) if self._config.baseline == "mean" else returns

    def _with_value(
        self, snapshot: Snapshot, rollout: Rollout, rewards: np.ndarray, inputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return packed advantages and targets, and the gradient that brings the value to them."""
        assert self._value
        self._value.load(snapshot.value_weights.copy())
        mask, observed, (centre, scale) = rollout.mask, rollout.observed, snapshot.value_scale
        values = np.zeros(observed.shape)
        values[observed] = centre + scale * self._value.outputs(inputs, observed)[:, 0]
        config = self._config
        advantages = value_advantages(
            rewards, values, mask, rollout.terminated, config.discount, config.gae_lambda
        )[mask]
        slope = np.zeros((len(inputs), 1), np.float32)
        # Clipped, so that one crash doesn't swamp Adam's averages for hundreds of iterations.
        slope[rollout.acted_on, 0] = np.clip(advantages / scale, -10, 10)
        gradient = self._value.gradients(inputs, observed, [slope])[0]
        return advantages, advantages + values[:-1][mask], gradient

    def _sums(
        self,
        rollout: Rollout,
        inputs: np.ndarray,
        advantages: np.ndarray,
        credit: np.ndarray,
        factors: np.ndarray,
    ) -> tuple[np.ndarray, float]:
        policy, (_, outputs, samples) = self._policy, rollout.decision
        assert outputs is not None and samples is not None
        score = np.hstack(policy.head.score(outputs, samples))
        entropy, entropy_slopes = policy.head.entropy(outputs)
        bonus = np.hstack(entropy_slopes)
        if standardizing(self._config) == "batch":
            task, shaping = (
                weights[:, None].astype(np.float32) for weights in (advantages, credit)
            )
            slopes = [task * score, shaping * score, score, bonus * bool(factors[3])]
        else:
            weights = factors[0] * advantages + factors[1] * credit + factors[2]
            slopes = [(weights[:, None] * score + factors[3] * bonus).astype(np.float32)]
        width, sums = policy.head.width, np.zeros((len(slopes), policy.size), np.float32)
        for row, slope in zip(sums, slopes, strict=True):
            row[policy.body_size :] = np.einsum("ij->j", slope[:, width:])
        by_outputs = [np.ascontiguousarray(slope[:, :width]) for slope in slopes]
        if used := [index for index, slope in enumerate(by_outputs) if slope.any()]:
            sums[used, : policy.body_size] = policy.network.gradients(
                inputs, rollout.mask, [by_outputs[index] for index in used]
            )
        return sums, float(entropy.sum(dtype=float))

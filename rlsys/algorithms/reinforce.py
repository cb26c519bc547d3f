"""REINFORCE (Williams, 1992). Workers return sums of gradients, which the learner only scales."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from rlsys.algorithms import (
    Adam,
    Algorithm,
    AlgorithmConfig,
    Executor,
    Guidance,
    LearnerState,
    Metrics,
    Parameters,
    Rollout,
    Shard,
    State,
    Stream,
    deviation,
    discounted_sums,
    followed_scale,
    gae,
    less_mean_of_others,
    merge_moments,
    moments_of,
    robust_merge,
    robust_moments,
    standardising,
    stream,
)

# How quickly the critic's units follow its targets, which shrink a millionfold as a
# helicopter stops crashing.
_SCALE_RATE = 0.2


class ReinforceConfig(AlgorithmConfig):
    """One step of Adam for each batch of whole episodes."""

    estimator: Literal["returns-to-go", "textbook"] = Field(
        default="returns-to-go",
        description="Gradient estimator. `returns-to-go` weights each action by the rewards after "
        "it. `textbook` is (Σ ∇log π)(Σ R), with no discount, baseline or standardising.",
    )
    discount: float = Field(
        default=0.99,
        ge=0,
        le=1,
        description="Discount factor per step (`gamma` in Stable-Baselines3).",
    )
    baseline: Literal["mean", "value", "none"] = Field(
        default="mean",
        description="Baseline that is subtracted from returns. `mean` is the per-step mean of the "
        "shard's other episodes, or in a shard of one that of the last iteration. `value` is a "
        "critic, which bootstraps at time limits.",
    )
    gae_lambda: float = Field(
        default=1.0,
        ge=0,
        le=1,
        description="The λ of generalised advantage estimation, with the `value` baseline. Lower "
        "values trust the critic more (`gae_lambda` in Stable-Baselines3).",
    )
    standardize: Literal["batch", "shard", "none"] = Field(
        default="batch",
        description="Advantage normalisation: over the iteration, over each shard, or none. "
        "`shard` needs one backward pass where `batch` needs up to four. With a shard of one "
        "episode, `shard` means `batch` (`normalize_advantage` in Stable-Baselines3).",
    )
    entropy: float = Field(
        default=0.01, ge=0, description="Entropy coefficient (`ent_coef` in Stable-Baselines3)."
    )
    shaping_entropy: float = Field(
        default=0.06,
        ge=0,
        description="With a language reward, `entropy` is raised by this times `language.scale`, "
        "which fades as episodes begin to succeed.",
    )
    learning_rate: float = Field(
        default=0.01,
        ge=0,
        description="Adam's learning rate for the policy (`learning_rate` in Stable-Baselines3).",
    )
    momentum: float = Field(
        default=0.9, ge=0, lt=1, description="Adam's β₁, the decay rate of its first moment."
    )
    value_learning_rate: float = Field(
        default=0.01,
        ge=0,
        description="Adam's learning rate for the critic of the `value` baseline.",
    )
    decay_steps: int | None = Field(
        default=None,
        ge=1,
        description="Learning rate decay: both learning rates are divided by "
        "1 + steps / decay_steps. There is no decay by default.",
    )


@dataclass(frozen=True)
class Gradient:
    #: [4, P]: Σ ∇log π weighted by the task's advantage, by the shaping credit and by 1, and
    #: Σ ∇entropy. Where the worker can already weigh these, [1, P] holds their blend.
    sums: np.ndarray
    #: The products of each shard's sums with each other, from which the variance follows.
    gram: np.ndarray
    #: The critic's gradient, if there is one.
    value: np.ndarray
    #: The counts of shards and episodes, and the sum of the entropy.
    totals: np.ndarray
    #: Moments over steps: of the advantage, the credit and the return, and of the policy's inputs.
    moments: np.ndarray
    inputs: np.ndarray
    #: Moments of the critic's targets without their outliers, if there is a critic.
    targets: np.ndarray
    #: Where a shard may be a single episode: the sum of returns and their count, for each step.
    by_step: list[Any]

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.sums + other.sums,
            self.gram + other.gram,
            self.value + other.value,
            self.totals + other.totals,
            merge_moments(self.moments, other.moments),
            robust_merge(self.inputs, other.inputs),
            robust_merge(self.targets, other.targets),
            [a + b for a, b in zip_longest(self.by_step, other.by_step, fillvalue=0)],
        )

    @property
    def finite(self) -> bool:
        return all(np.isfinite(a).all() for a in (self.gram, self.value, self.moments, self.inputs))


def reinforce_loss(
    log_probabilities: Any, advantages: Any, entropies: Any, entropy_coefficient: float
) -> Any:
    """The surrogate whose gradient is REINFORCE's (Williams, 1992), with an entropy bonus.

    `Reinforce.mean_gradient` returns the negated gradient, which workers derive by hand.
    """
    return -(log_probabilities * advantages + entropy_coefficient * entropies).mean()


class Reinforce(Algorithm):
    Config = ReinforceConfig
    config: ReinforceConfig
    lags = shapes = True

    def first_state(self, parameters: Parameters) -> State:
        value = np.zeros(0, np.float32)
        if self._critic:
            value = self._critic.initial(stream(self.task.seed, Stream.WEIGHTS, 1))
        # Workers need the critic, so its weights go with the policy.
        scale = np.array([0.0, 1.0])
        return {"policy": parameters, "value_weights": value, "value_scale": scale, "waiting": None}

    def new_learner(self, parameters: Parameters) -> LearnerState:
        sizes = len(parameters.weights), len(self.first_state(parameters)["value_weights"])
        actor, critic = (Adam(size, self.config.momentum, float) for size in sizes)
        return {"optimizer": actor, "critic_optimizer": critic}

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        guidance = on.guidance
        newest = {
            key: state.get(key) for key in ("policy", "value_weights", "value_scale", "usual")
        }
        newest |= {"shaping_weight": guidance.weight, "exploration": guidance.exploration}
        # With a lag, this iteration is played by what was newest an iteration ago.
        played = state["waiting"] or newest
        weighting = _guidance_of(played, guidance)
        gradients = on.map(self.gradient, (played, weighting), self.shards(on.iteration))
        if self.task.rollout.lag:
            on.ahead(
                self.gradient,
                (newest, _guidance_of(newest, guidance)),
                self.shards(on.iteration + 1),
            )
        total = on.reduce(gradients)
        state, metrics = on.learn(self.update, on.learner, state, total, weighting, on.steps)
        return {**state, "waiting": newest if self.task.rollout.lag else None}, metrics

    def player(self, state: State) -> Parameters:
        return (state["waiting"] or state)["policy"]

    def gradient(self, shared: tuple[State, Guidance], shard: Shard) -> Gradient | None:
        """On a worker: play a shard, and sum its gradient."""
        self.policy.load(shared[0]["policy"])
        played, found = self.sampler.roll_out(self.policy, shard.scenarios()), None
        while (kept := played.without_faults()).scenarios:
            rollout, shaping = self.sampler.shape(kept)
            with np.errstate(all="ignore"):
                found = self._estimate(shared[0], shared[1], rollout, shard.count == 1)
            if found.finite:
                self.sampler.add(shaping)
                break
            # Blame the episode with the wildest numbers, and see whether the rest do without it.
            worst = kept.scenarios[int(kept.totals(np.abs(kept.rewards)).argmax())]
            faults = {**played.faults, played.scenarios.index(worst): "non-finite gradient"}
            played, found = replace(played, faults=faults), None
            if self.task.rollout.non_finite == "stop":
                break
        self.sampler.count(played)
        return found

    def update(
        self,
        learner: LearnerState,
        state: State,
        total: Gradient,
        guidance: Guidance,
        steps_before: int,
    ) -> tuple[State, Metrics]:
        """In the learner: take one step."""
        config, steps = self.config, total.moments[0, 0]
        gradient, variance = self.mean_gradient(total, guidance)
        decay = 1 + steps_before / config.decay_steps if config.decay_steps else 1
        weights, moments = state["policy"]
        weights = learner["optimizer"].step(weights, -gradient, config.learning_rate / decay)
        state["policy"] = Parameters(weights, robust_merge(moments, total.inputs))
        state["usual"] = np.array([returns / n for returns, n in total.by_step])
        metrics = {
            "entropy": total.totals[2] / steps,
            "gradient_norm": np.sqrt(gradient @ gradient),
            "gradient_variance": variance,
            "learning_rate": config.learning_rate / decay,
        }
        if self._critic:
            state["value_weights"] = learner["critic_optimizer"].step(
                state["value_weights"], -total.value / steps, config.value_learning_rate / decay
            )
            mean, spread = total.moments[1], deviation(total.moments)
            rate = 1 / learner["optimizer"].steps
            state["value_scale"] = followed_scale(
                state["value_scale"], total.targets, max(_SCALE_RATE, rate)
            )
            metrics["value_error"] = np.hypot(spread[0], mean[0])
        return state, metrics

    def mean_gradient(self, total: Gradient, guidance: Guidance) -> tuple[np.ndarray, float | None]:
        """Return the gradient, and its variance as estimated from the spread between shards."""
        shards, episodes, _ = total.totals
        factors = self._factors(total.moments, guidance) if self._over == "batch" else np.ones(1)
        samples = episodes if self._over == "none" else total.moments[0, 0]
        gradient = factors @ total.sums / samples
        if shards < 2:
            return gradient, None
        spread = factors @ total.gram @ factors / samples**2 - gradient @ gradient / shards
        return gradient, max(0.0, float(spread * shards / (shards - 1)))

    def _estimate(
        self, state: State, guidance: Guidance, rollout: Rollout, alone: bool
    ) -> Gradient:
        policy, mask, (actions, outputs, samples) = self.policy, rollout.mask, rollout.decision
        assert outputs is not None and samples is not None
        features = policy.features(rollout.observations, actions, mask)
        inputs, rewards = policy.inputs(features), rollout.padded(rollout.rewards + rollout.bonus)
        value, by_step = np.zeros(0, np.float32), []
        if self._critic:
            advantages, returns, value = self._with_critic(state, rollout, rewards, inputs)
        else:
            to_go = self._returns(rewards)
            advantages, returns = self._less_baseline(to_go, mask, state, alone)[mask], to_go[mask]
            if self._has_single:
                by_step = list(np.column_stack([to_go.sum(axis=1), mask.sum(axis=1)])[mask.any(1)])
        moments = moments_of(np.column_stack([advantages, rollout.credit, returns]))
        a, b, c, d = self._factors(moments, guidance)
        score = np.hstack(policy.distribution.score(outputs, samples))
        entropy, entropy_gradients = policy.distribution.entropy(outputs)
        bonus = np.hstack(entropy_gradients)
        if self._over == "batch":
            task, shaping = (w[:, None].astype(np.float32) for w in (advantages, rollout.credit))
            by_outputs = [task * score, shaping * score, score, bonus * bool(d)]
        else:
            weights = a * advantages + b * rollout.credit + c
            by_outputs = [(weights[:, None] * score + d * bonus).astype(np.float32)]
        sums = policy.gradients(inputs[rollout.acted_on], mask, by_outputs)
        precise, totals = sums.astype(float), [1, mask.shape[1], entropy.sum(dtype=float)]
        seen = policy.moments(features)
        targets = robust_moments(returns[:, None]) if self._critic else np.zeros((3, 0))
        return Gradient(
            sums, precise @ precise.T, value, np.array(totals), moments, seen, targets, by_step
        )

    def _returns(self, rewards: np.ndarray) -> np.ndarray:
        """G[t] = r[t] + discount · G[t + 1], or in the textbook Σ r on every step."""
        if self.config.estimator == "textbook":
            return np.broadcast_to(rewards.sum(axis=0), rewards.shape)
        return discounted_sums(rewards, self.config.discount)

    def _less_baseline(
        self, returns: np.ndarray, mask: np.ndarray, state: State, alone: bool
    ) -> np.ndarray:
        """A[t] = G[t] − the mean G[t] of other episodes."""
        if self.config.estimator == "textbook" or self.config.baseline == "none":
            return returns
        if not alone or state.get("usual") is None:
            return less_mean_of_others(returns, mask)
        return returns - np.pad(state["usual"], (0, len(returns)))[: len(returns), None]

    def _with_critic(
        self, state: State, rollout: Rollout, rewards: np.ndarray, inputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return packed advantages and targets, and the gradient that brings the critic to them."""
        assert self._critic
        self._critic.load(state["value_weights"])
        mask, observed, (centre, scale) = rollout.mask, rollout.observed, state["value_scale"]
        values = np.zeros(observed.shape)
        values[observed] = centre + scale * self._critic.outputs(inputs, observed)[:, 0]
        last = np.arange(1, len(mask) + 1)[:, None] == rollout.lengths
        terminated, ended, config = last & rollout.terminated, last | ~mask, self.config
        advantages = gae(
            rewards, values[:-1], values[1:], terminated, ended, config.discount, config.gae_lambda
        )[mask]
        by_values = np.zeros((len(inputs), 1), np.float32)
        # Clipped, so that one crash doesn't swamp Adam's moments for hundreds of iterations.
        by_values[rollout.acted_on, 0] = np.clip(advantages / scale, -10, 10)
        gradient = self._critic.gradients(inputs, observed, [by_values])[0]
        return advantages, advantages + values[:-1][mask], gradient

    def _factors(self, moments: np.ndarray, guidance: Guidance) -> np.ndarray:
        """Return the weights of the advantage, the credit, a constant and the entropy."""
        entropy = self.config.entropy + self.config.shaping_entropy * guidance.exploration
        if self._over == "none":
            return np.array([1, guidance.weight, 0, entropy])
        return np.append(standardising(moments, guidance), entropy)

    @cached_property
    def _has_single(self) -> bool:
        return self.shards(0)[-1].count == 1

    @cached_property
    def _over(self) -> str:
        """Over what advantages are standardised. One episode's own mean would erase its signal."""
        if self.config.estimator == "textbook" or self.config.standardize == "none":
            return "none"
        return "batch" if self._has_single else self.config.standardize

    @cached_property
    def _critic(self) -> Any:
        learns = self.config.baseline == "value" and self.config.estimator != "textbook"
        return self.policy.build_network(1, "critic") if learns else None


def _guidance_of(played: State, guidance: Guidance) -> Guidance:
    """The guidance as it was when the policy that plays was made."""
    return Guidance(float(played["shaping_weight"]), float(played["exploration"]), guidance[2])

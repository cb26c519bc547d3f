"""REINFORCE's side of the learner: from an iteration's gradient sums to new weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from rlsys.core.moments import deviation, merge_moments
from rlsys.core.scenarios import Purpose, Stream, split, stream
from rlsys.job.language import LanguageConfig
from rlsys.learning.adam import adam_step
from rlsys.learning.gradient import Gradient, blend, learns_value, standardizing
from rlsys.learning.setup import Setup
from rlsys.learning.shaping import exploration, initial_fade, next_fade, shaping_weight
from rlsys.policies.policy import Policy
from rlsys.policies.spec import Parameters
from rlsys.rollout.pool import Work
from rlsys.store.checkpoint import Snapshot, State

# How quickly the learned value's units follow its targets, which shrink a millionfold as a
# helicopter stops crashing.
_SCALE_RATE = 0.2


def batch_gradient(setup: Setup, snapshot: Snapshot, total: Gradient) -> tuple[np.ndarray, Any]:
    """Return the gradient, and its variance as estimated from the spread between shards."""
    config, counts = setup.job.algorithm, total.tally.counts
    factors = np.ones(1)
    if standardizing(config) == "batch":
        factors = blend(setup, total.moments, snapshot)
    samples = total.tally.kept if standardizing(config) == "none" else total.moments[0, 0]
    gradient = factors @ total.sums / samples
    if (shards := counts["shards"]) < 2:
        return gradient, None
    spread = factors @ total.gram @ factors / samples**2 - gradient @ gradient / shards
    return gradient, max(0.0, float(spread * shards / (shards - 1)))


def _faded(snapshot: Snapshot, config: LanguageConfig, fade: dict[str, float]) -> Snapshot:
    return snapshot._replace(
        shaping_weight=np.array(shaping_weight(config, fade)),
        exploration=np.array(exploration(config, fade)),
    )


class Reinforce:
    def __init__(self, setup: Setup, state: State) -> None:
        self._setup = setup

    @staticmethod
    def first_state(setup: Setup, policy: Policy, parameters: Parameters) -> State:
        job, snapshot = setup.job, Snapshot(*parameters)
        if learns_value(job.algorithm):
            weights = policy.build_network(1).initial(stream(job.seed, Stream.WEIGHTS, 1))
            snapshot = snapshot._replace(value_weights=weights, value_scale=np.array([0.0, 1.0]))
        fade = initial_fade() if setup.language else {}
        if job.language and fade:
            snapshot = _faded(snapshot, job.language, fade)
        averages = {
            "policy": np.zeros((2, len(snapshot.weights))),
            "value": np.zeros((2, len(snapshot.value_weights))),
        }
        return State((snapshot,) * (1 + job.rollout.lag), averages, fade)

    @staticmethod
    def work(setup: Setup, snapshot: Snapshot, iteration: int) -> Work:
        job, episodes = setup.job, setup.job.rollout.episodes
        shards = split(
            job.seed, Purpose.TRAIN, iteration * episodes, episodes, job.rollout.shard_size
        )
        return Work("gradient", snapshot, shards, f"iteration {iteration + 1}")

    def update(self, state: State, total: Gradient) -> tuple[State, dict[str, Any]]:
        config, played, latest = self._setup.job.algorithm, state.snapshots[0], state.snapshots[-1]
        gradient, variance = batch_gradient(self._setup, played, total)
        decay = 1 + state.steps / config.decay_steps if config.decay_steps else 1
        count, averages, steps = state.updates + 1, dict(state.arrays), total.moments[0, 0]
        weights, averages["policy"] = adam_step(
            latest.weights,
            gradient,
            averages["policy"],
            count,
            config.learning_rate / decay,
            config.momentum,
        )
        snapshot = latest._replace(
            weights=weights, moments=merge_moments(latest.moments, total.tally.inputs)
        )
        metrics = {
            "entropy": total.tally.counts["entropy"] / steps,
            "gradient_norm": float(np.sqrt(gradient @ gradient)),
            "gradient_variance": variance,
            "learning_rate": config.learning_rate / decay,
        }
        if learns_value(config):
            value_weights, averages["value"] = adam_step(
                latest.value_weights,
                total.value / steps,
                averages["value"],
                count,
                config.value_learning_rate / decay,
                config.momentum,
            )
            spread = deviation(total.moments)
            seen = np.array([total.moments[1, 2], max(spread[2], 1e-6)])
            scale = latest.value_scale + max(_SCALE_RATE, 1 / count) * (seen - latest.value_scale)
            snapshot = snapshot._replace(value_weights=value_weights, value_scale=scale)
            metrics["value_error"] = float(np.hypot(spread[0], total.moments[1, 0]))
        fade = state.values
        if language := self._setup.language and self._setup.job.language:
            counts, kept = total.tally.counts, total.tally.kept
            fade = next_fade(
                language,
                fade,
                steps=int(steps),
                episodes=kept,
                successes=int(counts.get("successes", 0)),
                rewarded=int(counts["rewarded"]),
                potential=counts["potential"] / kept,
            )
            snapshot = _faded(snapshot, language, fade)
            metrics["shaping"] = counts["shaping"] / kept
            metrics["shaping_weight"] = float(played.shaping_weight)
        return replace(state.followed_by(snapshot), arrays=averages, values=fade), metrics

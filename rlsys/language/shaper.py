"""LEARN as a `Shaper`: from a language potential to a learning signal, and its fading."""

from dataclasses import dataclass

import numpy as np

from rlsys.core.statistics import discounted_sums, less_mean_of_others
from rlsys.job.language import LanguageConfig
from rlsys.language.history import History
from rlsys.language.reward import LanguageReward
from rlsys.rollout.shaper import Guidance, Shaping, Stretch
from rlsys.rollout.tally import Tally

# Running means forget with this time constant, in steps.
_MEMORY_STEPS = 1500
# The mean potential must beat its record by this much to count as progress, and not as luck.
_PROGRESS = 0.01


def shaping_terms(
    config: LanguageConfig, potentials: np.ndarray, stretch: Stretch, discount: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bonus and the credit, from [T + 1, B] potentials. One of them is all zeros.

    The published term is scale · (γ·φ[t+1] − φ[t]) (Goyal et al., 2019). In a Monte-Carlo return
    it telescopes, so that no action stands out. Immediate credit instead sums the changes of φ
    with a short discount, less the mean of that sum in the shard's other episodes at that step.
    """
    mask, nothing = stretch.mask, np.zeros(stretch.mask.shape)
    if config.credit == "published":
        added = config.scale * (discount * potentials[1:] - potentials[:-1])
        return np.where(mask, added, 0.0), nothing
    credit = np.where(mask, np.diff(potentials, axis=0), 0.0)
    # An ending that the task pays for is not held against the policy, whatever else it led to.
    last = np.arange(1, len(mask) + 1)[:, None] == mask.sum(axis=0)
    paid = (stretch.rewards > 0) & last & stretch.ended
    credit[paid] = np.maximum(credit[paid], 0)
    return nothing, less_mean_of_others(discounted_sums(credit, config.credit_discount), mask)


@dataclass(frozen=True)
class LanguageShaper:
    reward: LanguageReward
    config: LanguageConfig

    def shape(self, stretch: Stretch, discount: float) -> Shaping:
        actions, events, mask, _, ended, carry = stretch
        before = np.zeros((1, len(ended))) if carry is None else carry.T
        history = History(mask.sum(axis=0)).resumed(before[1:])
        potentials = np.vstack([before[:1], self.reward.advance(actions, events, mask, history)])
        bonus, credit = shaping_terms(self.config, potentials, stretch, discount)
        counts = {"potential": float(potentials[-1, ended].sum())}
        return Shaping(bonus, credit, counts, np.column_stack([potentials[-1], *history.to_carry]))

    def first_state(self) -> dict[str, float]:
        return {"success": 0.0, "potential": 0.0, "record": 0.0, "stalled": 0.0, "seen": 0.0}

    def guidance(self, state: dict[str, float]) -> Guidance:
        """Both fall as the task starts to pay. The weight also falls when it leads nowhere new,
        while exploration outlasts such a stall, and so frees a policy that was misled.
        """
        config = self.config
        exploration = 0.0 if config.credit == "published" else config.scale * (1 - state["success"])
        stalled = state["stalled"] / config.patience
        weight = exploration * 0.5 ** (stalled * stalled)
        return Guidance(weight, exploration, self.reward.notable_change)

    def update(
        self, state: dict[str, float], tally: Tally
    ) -> tuple[dict[str, float], dict[str, float]]:
        counts, metrics = tally.counts, {"shaping_weight": self.guidance(state).weight}
        if not tally.kept:
            return state, metrics
        steps, potential = counts["steps"], counts.get("potential", 0) / tally.kept
        rate = float(-np.expm1(-steps / _MEMORY_STEPS))
        paid = counts.get("successes", counts["rewarded"]) / tally.kept
        # The mean starts at the first value, because a potential may lie anywhere.
        first = state["seen"] == 0
        mean = potential if first else state["potential"] + rate * (potential - state["potential"])
        improved = first or mean > state["record"] + _PROGRESS
        return {
            "success": state["success"] + rate * (paid - state["success"]),
            "potential": mean,
            "record": mean if improved else state["record"],
            "stalled": 0.0 if improved else state["stalled"] + steps,
            "seen": state["seen"] + steps,
        }, {"shaping": potential, **metrics}

"""LEARN as a `Guide`: from a language potential to a learning signal, and its fading."""

from dataclasses import dataclass

import numpy as np

from rlsys.core.statistics import discounted_sums, less_mean_of_others
from rlsys.job.language import LanguageConfig
from rlsys.language.history import History
from rlsys.language.reward import LanguageReward
from rlsys.sampling.guide import Guidance, Guide, Shaping, Stretch
from rlsys.sampling.statistics import EpisodeStatistics

# Running means forget with this time constant, in steps or in episodes, whichever is longer.
_MEMORY_STEPS, _MEMORY_EPISODES = 1500, 9
# The mean potential must beat its record by this much to count as progress, and not as noise.
_PROGRESS = 0.03
# However long episodes are, patience lasts for a least number of them, and more for each lane.
# A lane's episode spans many updates, so its end says little about the newest policy.
_PATIENT_EPISODES, _PER_LANE = 48, 24
# In units of patience: how long the guided learner may stall in its first turn, how many times as
# long in each further one, and how long the unguided learner may go unpaid.
_TURN, _LONGER, _REST = 0.45, 3.0, 1.0
# The guided learner may go unpaid for this many times as long as it may stall.
_UNPAID = 2.5
# A guided learner that succeeds this often keeps its turn. Less may be noise.
_SUCCEEDING = 0.1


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
class LanguageShaper(Guide):
    reward: LanguageReward
    config: LanguageConfig
    credits = True

    def shape(self, stretch: Stretch, discount: float) -> Shaping:
        actions, events, mask, _, ended, carry = stretch
        before = np.zeros((1, len(ended))) if carry is None else carry.T
        history = History(mask.sum(axis=0)).resumed(before[1:])
        potentials = np.vstack([before[:1], self.reward.advance(actions, events, mask, history)])
        learned = potentials
        if (curiosity := self.config.curiosity) and self.config.credit == "immediate":
            covered = self.reward.ground_covered(actions, events, mask, history)
            learned = potentials + curiosity * covered
        bonus, credit = shaping_terms(self.config, learned, stretch, discount)
        if self.config.credit == "published" and not self.reward.as_in_paper:
            # An episode's first step pays nothing, or one liked action and a quick end would pay.
            bonus *= history.sum(mask.astype(float)) > 1
        counts = {"potential": float(potentials[-1, ended].sum()), "going": float((~ended).sum())}
        return Shaping(bonus, credit, counts, np.column_stack([potentials[-1], *history.to_carry]))

    def first_state(self) -> dict[str, float]:
        """The span "quiet" counts the steps of this turn since the task taught anything."""
        means = "success", "potential", "record", "usual"
        spans = "stalled", "quiet", "unjudged", "seen"
        return dict.fromkeys((*means, *spans, "turns", "lanes"), 0.0)

    def guidance(self, state: dict[str, float]) -> Guidance:
        """Both fall as the task starts to pay. The weight also falls when it leads nowhere new,
        while exploration outlasts such a stall, and so frees a policy that was misled.
        """
        config, unguided = self.config, state.get("turns", 0) % 2 == 1
        exploration = 0.0 if config.credit == "published" else config.scale * (1 - state["success"])
        quiet = min(state.get("quiet", 0), state["stalled"])
        stalled = (state["stalled"] - quiet) / config.patience
        is_off = unguided or self.reward.is_empty
        weight = 0.0 if is_off else exploration * 0.5 ** (stalled * stalled)
        overtaken = unguided and state["success"] > _SUCCEEDING
        return Guidance(weight, exploration, self.reward.notable_change, unguided, overtaken)

    def update(
        self, state: dict[str, float], statistics: EpisodeStatistics
    ) -> tuple[dict[str, float], dict[str, float]]:
        now, counts, patience = self.guidance(state), statistics.counts, self.config.patience
        metrics, state = {"shaping_weight": now.weight}, self.first_state() | state
        state["lanes"] = max(state["lanes"], counts.get("going", 0))
        state["unjudged"] += counts["steps"]
        if not statistics.kept:
            return state, metrics
        played, state["unjudged"] = state["unjudged"], 0.0
        fewest = _PATIENT_EPISODES + _PER_LANE * state["lanes"]
        steps = min(played, statistics.kept * patience / fewest)
        potential = counts.get("potential", 0) / statistics.kept
        rate = float(-np.expm1(-min(played / _MEMORY_STEPS, statistics.kept / _MEMORY_EPISODES)))
        paid = counts.get("successes", counts["rewarded"]) / statistics.kept
        usual, spread = statistics.outcomes[1:, 0].tolist()
        first = state["seen"] == 0
        state["success"] += rate * (paid - state["success"])
        if paid:
            taught = now.aside or state["success"] > _SUCCEEDING
        else:  # Failures that differ in their returns teach something too.
            taught = bool(spread) or (usual != state["usual"] and not first)
            state["usual"] = usual
        state["quiet"] = 0.0 if taught else state["quiet"] + steps
        state["seen"] += steps
        if not now.aside:
            # The mean starts at the first value, because a potential may lie anywhere.
            state["potential"] += (1 if first else rate) * (potential - state["potential"])
            state["stalled"] += steps
            if first or state["potential"] > state["record"] + _PROGRESS:
                state["record"], state["stalled"] = state["potential"], 0.0
        if self._turn_is_over(state, now.aside):
            state |= {"turns": state["turns"] + 1, "quiet": 0.0, "stalled": 0.0}
        return state, {"shaping": potential, **metrics}

    def _turn_is_over(self, state: dict[str, float], unguided: bool) -> bool:
        """A learner keeps its turn for as long as the task's own reward teaches it anything."""
        config = self.config
        if unguided:
            return state["quiet"] > _REST * config.patience
        allowed = _TURN * _LONGER ** (state["turns"] // 2) * config.patience
        # Words can also lead on and on, to where nothing pays.
        unpaid = state["quiet"] > _UNPAID * allowed and state["success"] < _SUCCEEDING**2
        stalled = min(state["quiet"], state["stalled"]) > allowed
        return config.credit == "immediate" and not self.reward.is_empty and (stalled or unpaid)

"""From a language potential to a learning signal, and the fading of that signal."""

import numpy as np

from rlsys.core.discounting import discounted_sums
from rlsys.job.language import LanguageConfig
from rlsys.learning.returns import less_mean_of_others

# Running means forget with this time constant, in steps.
_MEMORY_STEPS = 1500
# The mean potential must beat its record by this much to count as progress, and not as luck.
_PROGRESS = 0.01


def shaping_terms(
    config: LanguageConfig,
    potentials: np.ndarray,
    rewards: np.ndarray,
    mask: np.ndarray,
    discount: float,
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return (what to add to the task reward, the shaping advantage). One of them is None.

    The published term is scale · (γ·φ[t+1] − φ[t]) (Goyal et al., 2019). In a Monte-Carlo return
    it telescopes, so that no action stands out. Immediate credit instead sums the changes of φ
    with a short discount, less the mean of that sum in the shard's other episodes at that step.

    Args:
        potentials: [T + 1, B] float. Row 0 is before the first step.
        rewards: [T, B], the task's.
        mask: [T, B] bool, True on real steps.

    Returns:
        [T, B] float, zero on padding.
    """
    if config.credit == "published":
        added = config.scale * (discount * potentials[1:] - potentials[:-1])
        return np.where(mask, added, 0.0), None
    credit = np.where(mask, np.diff(potentials, axis=0), 0.0)
    # An ending that the task pays for is not held against the policy, whatever else it led to.
    paid = (rewards > 0) & (np.arange(1, len(mask) + 1)[:, None] == mask.sum(axis=0))
    credit[paid] = np.maximum(credit[paid], 0)
    return None, less_mean_of_others(discounted_sums(credit, config.credit_discount), mask)


def initial_fade() -> dict[str, float]:
    return {"success": 0.0, "potential": 0.0, "record": 0.0, "stalled": 0.0, "seen": 0.0}


def next_fade(
    config: LanguageConfig,
    fade: dict[str, float],
    *,
    steps: int,
    episodes: int,
    successes: int,
    rewarded: int,
    potential: float,
) -> dict[str, float]:
    """Fold in one iteration's totals.

    Args:
        rewarded: Episodes with a positive task return.
        potential: The mean potential at the end of an episode.
    """
    if episodes == 0:
        return fade
    seen = fade["seen"] + steps
    rate = float(-np.expm1(-steps / _MEMORY_STEPS))
    paid = max(successes, rewarded) / episodes
    # The mean starts at the first value, because a potential may lie anywhere.
    first = fade["seen"] == 0
    mean = potential if first else fade["potential"] + rate * (potential - fade["potential"])
    improved = first or mean > fade["record"] + _PROGRESS
    return {
        "success": fade["success"] + rate * (paid - fade["success"]),
        "potential": mean,
        "record": mean if improved else fade["record"],
        "stalled": 0.0 if improved else fade["stalled"] + steps,
        "seen": seen,
    }


def exploration(config: LanguageConfig, fade: dict[str, float]) -> float:
    """Return the weight of the entropy that comes with immediate credit.

    It falls as the task starts to pay. It outlasts a stall, and so frees a policy that was misled.
    """
    return 0.0 if config.credit == "published" else config.scale * (1.0 - fade["success"])


def shaping_weight(config: LanguageConfig, fade: dict[str, float]) -> float:
    """Return the weight of immediate credit, which also falls when it leads nowhere new."""
    stalled = fade["stalled"] / config.patience
    return exploration(config, fade) * 0.5 ** (stalled * stalled)

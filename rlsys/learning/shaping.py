"""From a language potential to a learning signal, and the fading of that signal."""

import numpy as np

from rlsys.job.language import LanguageConfig
from rlsys.learning.returns import discounted_sums, less_mean_of_others

# Running means forget with this time constant, in steps.
_MEMORY_STEPS = 1500
# The mean potential must beat its record by this much to count as progress, and not as luck.
_PROGRESS = 0.01


def shaping_terms(
    config: LanguageConfig, potentials: np.ndarray, mask: np.ndarray, discount: float
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return (what to add to the task reward, the shaping advantage). One of them is None.

    The published term is scale · (γ·φ[t+1] − φ[t]) (Goyal et al., 2019). In a Monte-Carlo return
    it telescopes, so that no action stands out. Immediate credit instead sums the changes of φ
    with a short discount, less the mean of that sum in the shard's other episodes at that step.

    Args:
        potentials: [T + 1, B] float. Row 0 is before the first step.
        mask: [T, B] bool, True on real steps.

    Returns:
        [T, B] float, zero on padding.
    """
    if config.credit == "published":
        added = config.scale * (discount * potentials[1:] - potentials[:-1])
        return np.where(mask, added, 0.0), None
    credit = np.where(mask, np.diff(potentials, axis=0), 0.0)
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


def shaping_weight(config: LanguageConfig, fade: dict[str, float]) -> float:
    """Return the weight of immediate credit.

    It falls as the task starts to pay, and when following the instruction leads nowhere new.
    """
    if config.credit == "published":
        return 0.0
    stalled = fade["stalled"] / config.patience
    return config.scale * (1.0 - fade["success"]) * 0.5 ** (stalled * stalled)

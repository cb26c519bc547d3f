"""What points from a diagnosis to its remedy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlsys.analysis.sources import Traces
from rlsys.sampling.episodes import Episodes

# Gymnasium's MuJoCo tasks name their reward terms so, and so does the helicopter.
_TERM = "reward_"


def reward_terms(policy: Episodes, expert: Episodes) -> list[dict[str, Any]]:
    """Return both players' mean of each reward term, with the policy's greatest gain first."""
    terms = [
        {
            "term": key.removeprefix(_TERM),
            "policy": float(policy.totals[key].mean()),
            "expert": float(expert.totals[key].mean()),
        }
        for key in sorted(policy.totals.keys() & expert.totals.keys())
        if key.startswith(_TERM)
    ]
    return sorted(terms, key=lambda term: float(term["expert"]) - float(term["policy"]))


def where_they_part(simulated: Traces, real: Traces, names: Sequence[str]) -> dict[str, Any] | None:
    """Find the first step at which an observation's mean and spread are a deviation apart.

    Return None if the observations stay alike, as they do when only the measure differs.
    """
    usual = (
        np.maximum(simulated.observations.std(axis=0), 1e-3 * real.observations.std(axis=0)) + 1e-12
    )
    for t in np.intersect1d(simulated.t, real.t).tolist():
        ours, theirs = (
            trace.observations[trace.t == t].astype(float) for trace in (simulated, real)
        )
        means, spreads = (
            ours.mean(axis=0) - theirs.mean(axis=0),
            ours.std(axis=0) - theirs.std(axis=0),
        )
        gaps = (np.abs(means) + np.abs(spreads)) / usual
        if gaps.max() > 1:
            widest = [i for i in np.argsort(-gaps)[:3].tolist() if gaps[i] > 0.5]
            return {
                "step": t + 1,
                "observations": [
                    {
                        "name": names[i] if names else f"observation {i}",
                        "deviations": float(gaps[i]),
                    }
                    for i in widest
                ],
            }
    return None

"""Two policies on the same scenarios. Shared noise cancels, so far fewer episodes are needed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlsys.analysis.evaluate import EvaluationPool
from rlsys.core.errors import RunError
from rlsys.core.intervals import paired_interval, unpaired_interval
from rlsys.sampling.episodes import Episodes

_SHOWN = 5


def compare_in(evaluators: EvaluationPool, count: int) -> dict[str, Any]:
    """Play both evaluations on `count` scenarios."""
    a, b = (evaluators.episodes(which, 0, count) for which in (0, 1))
    sides = {"a": evaluators.summarise(0, a), "b": evaluators.summarise(1, b)}
    warnings = [warning for side in sides.values() for warning in side["warnings"]]
    found = compare(a, b, evaluators.evaluations[0].env_factory.log_info)
    first, second = (
        (side["digest"] or evaluation.player.name, side["actions"])
        for side, evaluation in zip(sides.values(), evaluators.evaluations, strict=True)
    )
    # Two policies that tie so far may differ elsewhere, but one cannot differ from itself.
    if first == second and np.array_equal(a.returns, b.returns):
        for each in (found, *found["info"].values()):
            each["interval"] = (0.0, 0.0)
    return {**found, **sides, "warnings": list(dict.fromkeys(warnings))}


def compare(a: Episodes, b: Episodes, log_info: Sequence[str] = ()) -> dict[str, Any]:
    scenarios, in_a, in_b = np.intersect1d(a.scenarios, b.scenarios, return_indices=True)
    if len(scenarios) < 2:
        raise RunError("Too few scenarios are finite for both policies. Raise --scenarios.")
    first, second = a.returns[in_a], b.returns[in_b]
    differences = first - second
    apart, together = first.var() + second.var(), differences.var()
    # Unpaired, an interval as narrow needs this many times the episodes.
    factor = float(apart / together) if together > 1e-12 * apart else None
    widest = np.argsort(-np.abs(differences), kind="stable")[:_SHOWN]
    of_a, of_b = a.logged(log_info), b.logged(log_info)
    infos = {name: (of_a[name][in_a], of_b[name][in_b]) for name in of_a}
    return {
        "difference": float(differences.mean()),
        "interval": paired_interval(first, second),
        "unpaired_interval": unpaired_interval(first, second),
        "info": {
            name: {"difference": float((x - y).mean()), "interval": paired_interval(x, y)}
            for name, (x, y) in infos.items()
        },
        "scenarios": len(scenarios),
        "variance_ratio": factor,
        "episodes_saved": factor and max(0, round(2 * len(scenarios) * (factor - 1))),
        "largest_differences": [
            {"scenario": int(scenarios[i]), "a": float(first[i]), "b": float(second[i])}
            for i in widest
        ],
    }

"""What the trials of a sweep come to, setting by setting."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlsys.analysis.bootstrap import interquartile_mean, stratified_interval


def summarise(
    rows: Sequence[Mapping[str, Any]], metric: str, keys: Sequence[str], across: Sequence[str]
) -> list[dict[str, Any]]:
    """Return the interquartile mean of each setting's runs, with its interval."""
    groups: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        strata = groups[json.dumps({key: row[key] for key in keys})]
        if row[metric] is not None:
            strata[json.dumps([row[key] for key in across])].append(row[metric])
    summary = []
    for settings, strata in groups.items():
        scores = [np.array(runs, float) for runs in strata.values()]
        summary.append(
            {
                "settings": json.loads(settings),
                "runs": sum(map(len, scores)),
                "iqm": float(interquartile_mean(np.concatenate(scores))) if scores else None,
                "interval": stratified_interval(scores)
                if any(len(s) > 1 for s in scores)
                else None,
            }
        )
    return summary

"""The counts that every shard of training reports, whatever the algorithm."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rlsys.core.moments import merge_moments, moments_of
from rlsys.core.tree import add
from rlsys.rollout.play import Rollout


@dataclass(frozen=True)
class Tally:
    #: Sums, by name. "steps" and "episodes" include what was dropped.
    counts: dict[str, float]
    #: Moments of the kept episodes' returns and lengths.
    outcomes: np.ndarray
    #: Moments of the policy's inputs.
    inputs: np.ndarray
    seconds: dict[str, float]
    #: The first non-finite quantity, with its scenario.
    fault: str | None

    @classmethod
    def of(cls, played: Rollout, kept: Rollout, inputs: np.ndarray) -> Self:
        returns = kept.returns
        counts: dict[str, float] = {
            "shards": 1,
            "steps": len(played.rewards),
            "episodes": len(played.scenarios),
            "dropped": len(played.scenarios) - len(kept.scenarios),
            "rewarded": int((returns > 0).sum()),
        }
        if kept.successes is not None:
            counts["successes"] = int(kept.successes.sum())
        outcomes = moments_of(np.column_stack([returns, kept.lengths]))
        return cls(counts, outcomes, inputs, dict(played.seconds), played.first_fault())

    def merge(self, other: Self) -> Self:
        return type(self)(
            add(self.counts, other.counts),
            merge_moments(self.outcomes, other.outcomes),
            merge_moments(self.inputs, other.inputs),
            add(self.seconds, other.seconds),
            self.fault or other.fault,
        )

    @property
    def kept(self) -> int:
        return int(self.outcomes[0, 0])

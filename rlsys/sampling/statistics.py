"""The counts that every shard of training reports, whatever the algorithm."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from rlsys.core.reduction import merge
from rlsys.core.statistics import merge_moments, moments_of, no_moments
from rlsys.sampling.witness import Witness


@dataclass(frozen=True)
class EpisodeStatistics:
    #: Sums, by name. "steps" and "episodes" include what was dropped.
    counts: dict[str, float] = field(default_factory=dict)
    #: Moments of the returns and lengths of the episodes that ended and were kept.
    outcomes: np.ndarray = field(default_factory=lambda: no_moments(2))
    seconds: dict[str, float] = field(default_factory=dict, compare=False)
    #: The first non-finite quantity, with its scenario.
    fault: str | None = None
    #: Why the same bits are not promised any more, if this shard is the cause.
    broken: str | None = None
    #: From an environment that has played other episodes before.
    witness: Witness | None = field(default=None, compare=False)

    @classmethod
    def of(cls, returns: np.ndarray, lengths: np.ndarray, successes: np.ndarray | None) -> Self:
        """Count episodes that ended and were kept."""
        counts: dict[str, float] = {"episodes": len(returns), "rewarded": int((returns > 0).sum())}
        if successes is not None:
            counts["successes"] = int(successes.sum())
        return cls(counts, moments_of(np.column_stack([returns, lengths])))

    @classmethod
    def of_steps(cls, rewards: np.ndarray, at_limit: np.ndarray, masked: bool) -> Self:
        """Sum the rewards of steps that were kept, and those on which a time limit fell."""
        with np.errstate(over="ignore"):
            sums = {
                "rewards": len(rewards),
                "reward_sum": float(rewards.sum()),
                "reward_sizes": float(np.abs(rewards).sum()),
                "reward_squares": float(np.square(rewards).sum()),
                "truncated_sizes": float(np.abs(at_limit).sum()),
            }
        return cls(sums | {"masked": masked})

    def merge(self, other: Self) -> Self:
        outcomes = other.outcomes if other.kept else self.outcomes
        return type(self)(
            merge(self.counts, other.counts),
            merge_moments(self.outcomes, outcomes) if self.kept and other.kept else outcomes,
            merge(self.seconds, other.seconds),
            self.fault or other.fault,
            self.broken or other.broken,
            self.witness or other.witness,
        )

    def __deepcopy__(self, _: object) -> Self:
        """Nothing changes these in place, and the driver reads them for every shard."""
        return self

    @property
    def kept(self) -> int:
        return int(self.outcomes[0, 0])

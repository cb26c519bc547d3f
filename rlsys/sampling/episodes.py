"""Playing shards to measure a policy: what is kept of each episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rlsys.core.errors import RunError
from rlsys.job.env import info_metric
from rlsys.sampling.rollout import Rollout


def non_finite(fault: str, where: str) -> RunError:
    return RunError(
        f"Stopped by a {fault}, in {where}. Fix its cause, or set "
        'rollout.non_finite = "drop" to leave such episodes out and count them.'
    )


def mean_over(values: np.ndarray, chosen: Any) -> np.ndarray:
    """Return the mean of each game's chosen [games, agents] values, or 0 where it has none."""
    chosen = chosen & ~np.isnan(values)
    return np.where(chosen, values, 0).sum(axis=1) / np.maximum(chosen.sum(axis=1), 1)


@dataclass(frozen=True)
class Episodes:
    """One entry for each scenario, in order. Of several agents, it is their mean."""

    scenarios: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    #: Sums of `info` entries over each episode, with "is_success" that of its last step.
    totals: dict[str, np.ndarray]
    dropped: int = 0
    fault: str | None = None
    #: How many met the limit that an environment without one is given.
    cut: int = 0
    #: Of a game: [scenarios, agents] returns, which are NaN for an agent that took no part.
    by_agent: np.ndarray | None = None

    @classmethod
    def of(cls, played: Rollout, scored: Any = True) -> Self:
        """Args: `scored` flags the agents that a game's means are over, or says so by scenario."""
        rollout = played.without_faults()
        totals = {
            key: rollout.totals(rows)
            for key, rows in rollout.info.items()
            if rows.ndim == 1 and rows.dtype != object
        }
        if rollout.successes is not None:
            totals["is_success"] = rollout.successes.astype(float)
        indices = np.array([scenario.index for scenario in rollout.scenarios], int)
        returns, lengths, agents, by_agent = rollout.returns, rollout.lengths, played.agents, None
        if agents > 1:
            indices, lengths = indices[::agents], lengths.reshape(-1, agents).max(axis=1)
            present = ((rollout.moves > 0) | (returns != 0)).reshape(-1, agents)
            by_agent = np.where(present, returns.reshape(-1, agents), np.nan)
            counted = present & (scored(indices) if callable(scored) else scored)
            returns = mean_over(returns.reshape(-1, agents), counted)
            totals = {k: mean_over(each.reshape(-1, agents), counted) for k, each in totals.items()}
        faults = len(played.faults) // agents, played.first_fault()
        return cls(indices, returns, lengths, totals, *faults, rollout.cut, by_agent)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        keys = sorted({key for part in parts for key in part.totals})
        by_agent = [part.by_agent for part in parts if part.by_agent is not None]
        return cls(
            np.concatenate([part.scenarios for part in parts]),
            np.concatenate([part.returns for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            {
                key: np.concatenate([p.totals.get(key, np.zeros(len(p.returns))) for p in parts])
                for key in keys
            },
            sum(part.dropped for part in parts),
            next((part.fault for part in parts if part.fault), None),
            sum(part.cut for part in parts),
            np.concatenate(by_agent) if by_agent else None,
        )

    def checked(self, on_non_finite: str, where: str) -> Self:
        """Stop at a non-finite episode, unless the job drops them and enough are left."""
        if self.fault and on_non_finite == "stop":
            raise non_finite(self.fault, where)
        if self.dropped and len(self.returns) < 2:
            cause = self.fault or "the environment raised"
            raise RunError(f"Too few episodes of {where} are left ({cause}). Fix the cause.")
        return self

    def logged(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Return each episode's sums of the entries of `env.log_info`, by their metrics' names."""
        nothing = np.zeros(len(self.returns))
        return {info_metric(name): self.totals.get(name, nothing) for name in names}

    @property
    def success_rate(self) -> float | None:
        return float(self.totals["is_success"].mean()) if "is_success" in self.totals else None

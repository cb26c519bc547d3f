"""Reward scaling, by which one learning rate and one temperature suit rewards of any size."""

from typing import Any

import numpy as np

from rlsys.sampling.batch import Batch

# The largest return so far is at most this many units. Without that, a rare reward would be huge.
_LARGEST_RETURN = 5.0
# Until it has come this often, a reward counts as at most this many times the usual largest ones.
_OFTEN, _OUTLIER = 16, 100.0


class RewardScales:
    """Running sizes of the discounted sums of past rewards, and of a guide's credit.

    This is the scaling of SimbaV2 (Lee et al., 2025), with the root mean square in place of the
    standard deviation, so that a constant reward has a size too.
    """

    def __init__(self, discount: float) -> None:
        self._discount = discount
        #: Each lane's discounted sum, and over all steps their count, two sums of squares, a peak.
        self._state: dict[str, Any] = dict.fromkeys(
            ("lanes", "steps", "returns", "credit", "largest"), 0.0
        )
        #: The sizes of the largest rewards so far.
        self._state["rewards"] = np.zeros(0)

    @property
    def limit(self) -> float:
        """The size at which rewards are clipped, so that one glitch cannot drown all others."""
        return _OUTLIER * float(self._state["rewards"].min(initial=np.inf))

    @property
    def of_returns(self) -> float:
        return max(self._root_mean("returns"), self._state["largest"] / _LARGEST_RETURN) or 1.0

    @property
    def of_credit(self) -> float:
        return self._root_mean("credit") or 1.0

    def add(self, batch: Batch) -> None:
        state, sums = self._state, np.where(batch.valid, batch.rewards + batch.bonus, 0)
        state["rewards"] = np.sort(np.append(state["rewards"], np.abs(sums[sums != 0])))[-_OFTEN:]
        sums = sums.clip(-self.limit, self.limit)
        for row, going in zip(sums, batch.valid & ~batch.ended, strict=True):
            row += self._discount * state["lanes"]
            state["lanes"] = row * going
        state["steps"] += int(batch.valid.sum())
        state["returns"] += float(np.square(sums[batch.valid]).sum())
        state["credit"] += float(np.square(batch.credit[batch.valid]).sum())
        state["largest"] = float(np.abs(sums[batch.valid]).max(initial=state["largest"]))

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = state

    def _root_mean(self, name: str) -> float:
        return (self._state[name] / max(self._state["steps"], 1)) ** 0.5

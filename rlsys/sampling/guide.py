"""Guidance for learning, which is kept apart from the task's own reward."""

from typing import NamedTuple, Protocol

import numpy as np

from rlsys.sampling.statistics import EpisodeStatistics


class Stretch(NamedTuple):
    """Steps of B episodes, as [T, B, ...] arrays that are zero after an episode's last."""

    actions: np.ndarray
    events: np.ndarray | None
    mask: np.ndarray
    rewards: np.ndarray
    #: [B], whether each episode ended with its last step here.
    ended: np.ndarray
    #: [B, K] from the stretch before, with zeros for a new episode. None if all are new.
    carry: np.ndarray | None = None


class Shaping(NamedTuple):
    #: [T, B], to add to the task's rewards.
    bonus: np.ndarray
    #: [T, B], an advantage of its own, to be standardised and weighted.
    credit: np.ndarray
    #: Sums for `update`.
    counts: dict[str, float]
    carry: np.ndarray


class Guidance(NamedTuple):
    """How much a shaper is heeded for now."""

    #: Of the credit, against the task's advantage, when both are standardised.
    weight: float = 0.0
    #: How much more than usual the policy should explore.
    exploration: float = 0.0
    #: Standardising must not divide the credit by less than this.
    least_spread: float = 0.0
    #: Whether the guided weights are set aside, so that others can try the task without guidance.
    aside: bool = False
    #: Whether those others have begun to succeed, and so are the run's policy.
    overtaken: bool = False


class Shaper(Protocol):
    def shape(self, stretch: Stretch, discount: float) -> Shaping: ...

    def first_state(self) -> dict[str, float]: ...

    def guidance(self, state: dict[str, float]) -> Guidance: ...

    def update(
        self, state: dict[str, float], tally: EpisodeStatistics
    ) -> tuple[dict[str, float], dict[str, float]]:
        """Take in an iteration's totals. Return the new state, and metrics."""

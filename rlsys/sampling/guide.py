"""A `Guide` helps learning, by shaping rewards or by choosing how episodes start."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlsys.envs.batch import BatchEnv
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
    """How much weight shaping has for now."""

    #: Of the credit, against the task's advantage, when both are standardised.
    weight: float = 0.0
    #: How much more than usual the policy should explore.
    exploration: float = 0.0
    #: Standardising must not divide the credit by less than this.
    least_spread: float = 0.0
    #: Whether it is the turn of an unguided learner, which tries the task without shaping.
    aside: bool = False
    #: Whether that learner has begun to succeed, and so has the run's policy.
    overtaken: bool = False


class Shaper(ABC):
    """Shapes rewards, apart from the task's own. Its state is plain data, and is checkpointed."""

    #: Whether it gives a `credit` as well as a `bonus`.
    credits = False

    @abstractmethod
    def shape(self, stretch: Stretch, discount: float) -> Shaping:
        """On a worker: return the shaping of some steps."""

    @abstractmethod
    def first_state(self) -> dict[str, Any]: ...

    @abstractmethod
    def update(
        self, state: dict[str, Any], statistics: EpisodeStatistics
    ) -> tuple[dict[str, Any], dict[str, float]]:
        """On the driver: take in an iteration's totals. Return the new state, and metrics."""

    def guidance(self, state: dict[str, Any]) -> Guidance:
        return Guidance()


class Guide(Shaper):
    """A `Shaper` that may also choose how training episodes start, as a curriculum does."""

    #: Whether it does. Training's returns then say little of the policy's from the real start.
    chooses_starts = False

    def shape(self, stretch: Stretch, discount: float) -> Shaping:
        nothing = np.zeros(stretch.mask.shape)
        return Shaping(nothing, nothing, {}, np.zeros((len(stretch.ended), 0)))

    def update(
        self, state: dict[str, Any], statistics: EpisodeStatistics
    ) -> tuple[dict[str, Any], dict[str, float]]:
        return state, {}

    def adapt(self, state: dict[str, Any], metrics: dict[str, Any]) -> dict[str, Any]:
        """On the driver, after `update`: take in the iteration's row, with any evaluation."""
        return state

    def starts(self, state: dict[str, Any]) -> Sequence[Any]:
        """On the driver: return what `begin` is given in this iteration, and in the next."""
        return None, None

    def begin(self, starts: Any) -> None:
        """On a worker: a call begins."""

    def reset_options(self) -> dict[str, Any] | None:
        """On a worker: return the options for the `reset` of episodes that begin in this call."""
        return None

    def counts(self) -> dict[str, Any]:
        """On a worker: return what its environments have found since it was last asked.

        This goes to `update`. It must merge alike in any order, since workers may divide a shard.
        """
        return {}

    def training_env(self, env: BatchEnv) -> BatchEnv:
        return env

    def evaluation_env(self, env: BatchEnv) -> BatchEnv:
        return env

"""Several guides as one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from rlsys.core.reduction import combine
from rlsys.envs.batch import BatchEnv
from rlsys.sampling.guide import Guidance, Guide, Shaping, Stretch
from rlsys.sampling.statistics import EpisodeStatistics


@dataclass
class Guides(Guide):
    """Each has a state of its own. Their bonuses, credits and counts are added.

    Of two that wrap the environment, or that give the same option, the later has the last word.
    """

    members: Sequence[Guide]
    #: A cache of the width of each one's carry.
    _widths: list[int] = field(default_factory=list, compare=False)

    def __post_init__(self) -> None:
        self.credits = any(guide.credits for guide in self.members)
        self.chooses_starts = any(guide.chooses_starts for guide in self.members)

    def shape(self, stretch: Stretch, discount: float) -> Shaping:
        carries: Sequence[Any] = [None] * len(self.members)
        if stretch.carry is not None:
            if not self._widths:
                self.shape(stretch._replace(carry=None), discount)
            carries = np.hsplit(stretch.carry, np.cumsum(self._widths)[:-1])
        found = [
            guide.shape(stretch._replace(carry=carry), discount)
            for guide, carry in zip(self.members, carries, strict=True)
        ]
        self._widths = [each.carry.shape[1] for each in found]
        bonus, credit, counts = combine([each[:3] for each in found])
        return Shaping(bonus, credit, counts, np.hstack([each.carry for each in found]))

    def first_state(self) -> dict[str, Any]:
        return {"guides": [guide.first_state() for guide in self.members]}

    def update(
        self, state: dict[str, Any], statistics: EpisodeStatistics
    ) -> tuple[dict[str, Any], dict[str, float]]:
        found = [guide.update(own, statistics) for guide, own in self._with_states(state)]
        metrics = {name: value for _, each in found for name, value in each.items()}
        return {"guides": [own for own, _ in found]}, metrics

    def adapt(self, state: dict[str, Any], metrics: dict[str, Any]) -> dict[str, Any]:
        return {"guides": [guide.adapt(own, metrics) for guide, own in self._with_states(state)]}

    def guidance(self, state: dict[str, Any]) -> Guidance:
        each = (guide.guidance(own) for guide, own in self._with_states(state))
        return Guidance(*map(max, zip(*each, strict=True)))

    def starts(self, state: dict[str, Any]) -> Sequence[Any]:
        each = (guide.starts(own) for guide, own in self._with_states(state))
        return list(zip(*each, strict=True))

    def begin(self, starts: Any) -> None:
        for guide, own in zip(self.members, starts or [None] * len(self.members), strict=True):
            guide.begin(own)

    def reset_options(self) -> dict[str, Any] | None:
        given = [each for guide in self.members if (each := guide.reset_options()) is not None]
        return reduce(lambda earlier, later: earlier | later, given) if given else None

    def counts(self) -> dict[str, Any]:
        return combine([guide.counts() for guide in self.members])

    def training_env(self, env: BatchEnv) -> BatchEnv:
        return reduce(lambda inner, guide: guide.training_env(inner), self.members, env)

    def evaluation_env(self, env: BatchEnv) -> BatchEnv:
        return reduce(lambda inner, guide: guide.evaluation_env(inner), self.members, env)

    def _with_states(self, state: dict[str, Any]) -> list[tuple[Guide, dict[str, Any]]]:
        return list(zip(self.members, state["guides"], strict=True))

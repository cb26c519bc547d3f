"""All that a process needs to build a job's algorithm."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from rlsys.algorithms.interface import Algorithm, AlgorithmConfig, Wrapper
from rlsys.sampling.guide import Guide
from rlsys.sampling.guides import Guides
from rlsys.sampling.task import Task


@dataclass(frozen=True)
class Setup:
    kind: type[Algorithm]
    config: AlgorithmConfig
    task: Task
    #: What the driver puts around the algorithm, innermost first.
    wrappers: tuple[Callable[[Algorithm | Wrapper], Wrapper], ...] = ()

    def build(self) -> Algorithm:
        return self.kind(self.config, self.task)

    def wrap(self, algorithm: Algorithm) -> Algorithm | Wrapper:
        outer: Algorithm | Wrapper = algorithm
        for wrapper in self.wrappers:
            outer = wrapper(outer)
        return outer

    def with_guide(self, guide: Guide) -> Self:
        """Add a guide to any that the task has."""
        return self.with_task(guide=Guides([self.task.guide, guide]) if self.task.guide else guide)

    def with_task(self, **changes: Any) -> Self:
        return replace(self, task=replace(self.task, **changes))

"""All that a process needs to build a job's algorithm."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from rlsys.algorithms.interface import Algorithm, AlgorithmConfig, Wrapper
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

    def with_task(self, **changes: Any) -> Self:
        return replace(self, task=replace(self.task, **changes))

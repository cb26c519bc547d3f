"""`--workers 0`: the same worker, in this process, where a debugger can follow it."""

import contextlib
import random
import traceback
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from rlsys.core.errors import InputError, RunError
from rlsys.core.platform import describe_platform
from rlsys.core.threads import single_threaded
from rlsys.execution.crew import Crew
from rlsys.rollout.pool import Pool, Work


class LocalPool(Pool):
    def __init__(self, crew: Crew, stack: contextlib.ExitStack) -> None:
        self._crew = crew
        # Shards seed the global generators, which belong to the calling program.
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        self._worker = stack.enter_context(contextlib.closing(crew.factory()))
        stack.enter_context(single_threaded())
        if crew.on_worker:
            probe = None
            with contextlib.suppress(Exception):  # A real shard will report it better.
                probe = self._worker.probe()
            crew.on_worker("This process", describe_platform(), probe)

    @property
    def size(self) -> int:
        return 1

    def submit(self, work: Work) -> Work:
        return work

    def completed(self, batch: Work) -> Iterator[tuple[int, Any]]:
        for position, item in enumerate(batch.items):
            try:
                result = getattr(self._worker, batch.method)(batch.shared, item)
                if isinstance(result, Generator):
                    result = finish(result)
            except (RunError, InputError):
                raise
            except Exception as error:
                what = f"Playing {item} of {batch.label} failed"
                raise RunError(f"{what}:\n{traceback.format_exc().rstrip()}") from error
            yield position, result


def finish(generator: Generator[Any, None, Any]) -> Any:
    """Run a generator to its end, and return what it returns."""
    try:
        while True:
            next(generator)
    except StopIteration as stop:
        return stop.value

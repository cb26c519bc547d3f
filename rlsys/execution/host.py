"""The actor that holds a plain object, such as a worker or the learner, and calls its methods."""

import os
import sys
import traceback
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import ray

from rlsys.cluster.private import restore_home
from rlsys.core.errors import InputError, RunError
from rlsys.core.platform import describe_platform, peak_bytes
from rlsys.core.threads import single_threaded

# A generator reports back this often, and gets a new time limit.
_SLICE_S = 0.25


@dataclass(frozen=True)
class Receipt:
    """How a call went. Its result travels apart, so that the driver need not fetch that."""

    done: bool = True
    #: An error that would only happen again, and so ends the run.
    fatal: Exception | None = None
    #: The traceback of any other error.
    trace: str | None = None
    peak_bytes: int = field(default_factory=peak_bytes)


class Host:
    def __init__(self, search_path: list[str]) -> None:
        restore_home()
        sys.path += [place for place in search_path if place not in sys.path]
        self._held: Any = None
        self._running: Generator[None, None, Any] | None = None
        self._limits = ExitStack()

    @ray.method(num_returns=2)
    def locate(self) -> tuple[Receipt, Any]:
        context = ray.get_runtime_context()
        return Receipt(), (context.get_node_id(), ray.util.get_node_ip_address(), os.getpid())

    @ray.method(num_returns=2)
    def build(self, factory: Callable[[], Any]) -> tuple[Receipt, Any]:
        def make() -> dict[str, str]:
            self._limits.enter_context(single_threaded())
            self._held = factory()
            self._limits.enter_context(single_threaded())
            return describe_platform()

        return self._attempt(make)

    @ray.method(num_returns=2)
    def call(self, method: str, *arguments: Any) -> tuple[Receipt, Any]:
        return self._attempt(lambda: getattr(self._held, method)(*arguments))

    @ray.method(num_returns=2)
    def proceed(self) -> tuple[Receipt, Any]:
        return self._attempt(lambda: self._running)

    def _attempt(self, action: Callable[[], Any]) -> tuple[Receipt, Any]:
        try:
            result = action()
            if not isinstance(result, Generator):
                return Receipt(), result
            self._running, started = result, perf_counter()
            try:
                while perf_counter() - started < _SLICE_S:
                    next(result)
            except StopIteration as stop:
                return Receipt(), stop.value
            return Receipt(done=False), None
        except (RunError, InputError) as error:
            return Receipt(fatal=error), None
        except Exception:
            return Receipt(trace=traceback.format_exc()), None


class RolloutActor(Host):
    pass


class LearnerActor(Host):
    pass


def start_actor(kind: type[Host], **options: Any) -> Any:
    """Ray never restarts it: its owner does, knowing what state to give the new one."""
    return _REMOTE[kind].options(**options).remote(sys.path)


_REMOTE: dict[type[Host], Any] = {
    kind: ray.remote(max_restarts=0, enable_task_events=False)(kind)
    for kind in (RolloutActor, LearnerActor)
}

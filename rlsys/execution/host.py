"""The actor that holds a plain object, such as a worker or the learner, and calls its methods."""

import gc
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import islice
from time import perf_counter, process_time
from typing import Any, NamedTuple

import psutil
import ray

from rlsys.cluster.private import restore_home
from rlsys.core import progress
from rlsys.core.division import Cost, Division, dividing
from rlsys.core.errors import InputError, RunError
from rlsys.core.platform import describe_platform, peak_bytes
from rlsys.core.portable import VARIABLES, is_portable
from rlsys.core.threads import single_threaded
from rlsys.envs.counting import simulator_steps
from rlsys.execution import key_values
from rlsys.execution.collective import within
from rlsys.execution.fetching import fetch_far
from rlsys.execution.memory import held_bytes, reuse_freed_memory, shortage
from rlsys.execution.pieces import Failed, Join, Piece
from rlsys.execution.pool import Kept, Reply, finish
from rlsys.execution.sums import Sums

# A generator or `report_progress` reports back this often, and gets a new time limit.
_SLICE_S = 0.25


class Receipt(NamedTuple):
    """How a call went. Its value travels apart, so that the driver need not fetch that."""

    note: Any = None
    done: bool = True
    #: An error that would only happen again, and so ends the run.
    fatal: Exception | None = None
    #: What to say if memory ran out.
    shortage: str | None = None
    #: The traceback of any other error.
    trace: str | None = None
    #: That error's type and first line.
    raised: str = ""
    peak_bytes: int = 0
    held_bytes: int = 0
    #: All that the process has used.
    cpu_s: float = 0.0
    #: The simulator steps that it has taken in this call.
    steps: int = 0
    cost: Cost | None = None
    #: False if the call was not made, because an input has not arrived from another node yet.
    fetched: bool = True


class Intake(NamedTuple):
    """How some of the values that a learner is sent make one input."""

    values: int
    reduced: bool
    #: The positions that it takes, if not all.
    share: range | None


class LearnerItem(NamedTuple):
    """The item of a call to one of the learner's processes."""

    intakes: Sequence[Intake]
    #: If several make the call together: their group's name, this one's rank, and their number.
    membership: tuple[str, int, int] | None = None


class KeptInStore(Kept):
    def get(self) -> Any:
        return ray.get(self._held)


@dataclass(frozen=True)
class Packed:
    """A small shared argument. It travels with each call, and only the worker unpickles it."""

    data: bytes


class _Interrupted(BaseException):
    """No `except Exception` in an environment holds this up."""


class Host:
    def __init__(self, search_path: list[str]) -> None:
        adopt_parent(search_path)
        self._held: Any = None
        self._running: Generator[None, None, Any] | None = None
        self._division = Division()
        self._busy = self._broken = False
        self._limits = ExitStack()
        self._process = psutil.Process()
        self._key = progress_key(ray.get_runtime_context().get_node_id(), os.getpid())
        self._reported_at, self._has_reported = 0.0, False
        self._group: Any = None
        signal.signal(signal.SIGUSR1, self._interrupt)
        progress.listeners.append(self._report_progress)

    @ray.method(num_returns=2)
    def locate(self) -> tuple[Receipt, Any]:
        context = ray.get_runtime_context()
        return Receipt((context.get_node_id(), ray.util.get_node_ip_address(), os.getpid())), None

    @ray.method(num_returns=2)
    def build(self, factory: Callable[[], Any], in_group: bool) -> tuple[Receipt, Any]:
        def make() -> Reply:
            if in_group:  # It loads torch, which must not appear in the middle of a call.
                import_module("rlsys.execution.gloo")
            self._limits.enter_context(single_threaded())
            self._held = factory()
            self._limits.enter_context(single_threaded())
            gc.freeze()  # Or each full collection walks through all the libraries, for 0.1 s.
            return Reply(None, describe_platform())

        return self._attempt(make)

    @ray.method(num_returns=2)
    def probe(self) -> tuple[Receipt, Any]:
        return self._attempt(lambda: Reply(None, self._held.probe()))

    @ray.method(num_returns=2)
    def call(self, method: str, shared: Any, *given: Any) -> tuple[Receipt, Any]:
        if self._running or self._broken:
            # This call was sent ahead. The driver takes it back on hearing of the one before.
            return Receipt(done=False), None
        if (arguments := fetch_far(given)) is None:
            return Receipt(fetched=False), None
        if isinstance(shared, Packed):
            shared = pickle.loads(shared.data)
        self._division = Division()
        if isinstance(item := arguments[0], Piece):
            self._division.piece, arguments = (item.number, item.pieces), (item.item,)
        elif isinstance(item, Join):
            self._division.played, arguments = item.played or arguments[1:], (item.item,)
            if failed := [each for each in self._division.played if isinstance(each, Failed)]:
                return self._attempt(lambda: failed[0].result)
        return self._attempt(lambda: getattr(self._held, method)(shared, *arguments))

    @ray.method(num_returns=2)
    def learn(
        self, method: str, shared: Any, item: LearnerItem, *given: Any
    ) -> tuple[Receipt, Any]:
        if (values := fetch_far(given)) is None:
            return Receipt(fetched=False), None
        group = self._join(*item.membership) if item.membership else None

        def act() -> Any:
            rest = iter(values)
            inputs = [self._input([*islice(rest, each.values)], each) for each in item.intakes]
            if not group:
                return getattr(self._held, method)(shared, *inputs)
            with within(group):
                result = getattr(self._held, method)(shared, *inputs)
                result = finish(result) if isinstance(result, Generator) else result
            return None if group.rank else result

        return self._attempt(act)

    @ray.method(num_returns=2)
    def proceed(self) -> tuple[Receipt, Any]:
        running, self._running = self._running, None
        return self._attempt(lambda: running)

    def close(self) -> None:
        """Close what it holds, and give its place up. A failure now is of no use to anyone."""
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # It would kill a Python that is ending.
        with suppress(Exception), ExitStack() as stack:
            for closable in (self._held, self._running):
                if closable is not None:
                    stack.callback(closable.close)
        ray.actor.exit_actor()

    def _join(self, name: str, rank: int, size: int) -> Any:
        from rlsys.execution.gloo import GlooGroup

        if not self._group or self._group.name != name:
            self._group = GlooGroup(name, rank, size)
        return self._group

    def _report_progress(self) -> None:
        if perf_counter() - self._reported_at > _SLICE_S:
            key_values.put(self._key)
            self._reported_at, self._has_reported = perf_counter(), True

    def _input(self, values: list[Any], intake: Intake) -> Any:
        _, reduced, share = intake
        if not (values and isinstance(values[0], Sums)):
            return self._held.merge(None, *values) if reduced else values
        if reduced:  # Even one block alone may have left its values to be added here.
            return self._held.merge(None, *values, Sums(values[0].count)).total
        return [value for block in values for value in block.leaves(share)]

    def _interrupt(self, *_: Any) -> None:
        self._broken = True
        if self._busy:
            raise _Interrupted

    def _attempt(self, action: Callable[[], Any]) -> tuple[Receipt, Any]:
        before, self._reported_at = simulator_steps(), perf_counter()
        receipt, value = self._outcome(action)
        if self._has_reported:
            self._has_reported = False
            key_values.remove(self._key)
        return receipt._replace(steps=simulator_steps() - before), value

    def _outcome(self, action: Callable[[], Any]) -> tuple[Receipt, Any]:
        try:
            self._busy = True
            with dividing(division := self._division):
                result = action()
                if isinstance(result, Generator):
                    started = perf_counter()
                    try:
                        while perf_counter() - started < _SLICE_S:
                            next(result)
                    except StopIteration as stop:
                        result = stop.value
                    else:
                        self._running = result
                        return Receipt(done=False), None
        except (RunError, InputError) as error:
            return Receipt(fatal=error), None
        except (Exception, _Interrupted) as error:
            self._broken = True
            raised = traceback.format_exception_only(error)[0].partition("\n")[0]
            trace = traceback.format_exc()
            return Receipt(shortage=shortage(error), trace=trace, raised=raised), None
        finally:
            self._busy = False
        value, note = (division.value, None) if division.piece else Reply.of(result)
        self._division = Division()
        peak, held, cost = peak_bytes(), held_bytes(self._process), division.cost
        return Receipt(
            note, peak_bytes=peak, held_bytes=held, cpu_s=process_time(), cost=cost
        ), value


class RolloutActor(Host):
    pass


class LearnerActor(Host):
    def __init__(self, search_path: list[str]) -> None:
        super().__init__(search_path)
        reuse_freed_memory()


def adopt_parent(search_path: list[str]) -> None:
    """Give a new actor's process the user's home, and the modules of the one that started it."""
    restore_home()
    sys.path += [place for place in search_path if place not in sys.path]


def progress_key(node: str, pid: int) -> str:
    """Name the entry of `key_values` that shows a process's progress, until that is read."""
    return f"progress/{node}/{pid}"


def interrupt(pids: Sequence[int], sign: int = signal.SIGUSR1) -> None:
    """Have hosts on this node give up their calls, which Ray cannot cancel once they run."""
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, sign)


def start_actor(kind: type, *arguments: Any, **options: Any) -> Any:
    if is_portable():
        options["runtime_env"] = {"env_vars": VARIABLES}
    return _remote(kind).options(**options).remote(sys.path, *arguments)


@cache
def _remote(kind: type) -> Any:
    threads = getattr(kind, "THREADS", {})
    return ray.remote(max_restarts=0, enable_task_events=False, **threads)(kind)

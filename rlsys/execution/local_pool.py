"""`--workers 0`: the same worker, in this process, where a debugger can follow it."""

import contextlib
import traceback
from collections.abc import Generator, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from rlsys.core.errors import InputError, RunError
from rlsys.core.platform import describe_platform
from rlsys.core.reduction import combine
from rlsys.core.threads import single_threaded
from rlsys.execution.config import PoolConfig
from rlsys.execution.memory import reporting_shortage, shortage
from rlsys.execution.pool import Pool, Reply, Shares, Work, finish


@dataclass(frozen=True)
class _CallSet:
    work: Work
    replies: dict[int, Reply] = field(default_factory=dict)
    reduced: bool = False


class LocalPool(Pool):
    """Makes each call when its result is first read. The one worker is also the learner."""

    def __init__(self, config: PoolConfig, stack: contextlib.ExitStack) -> None:
        with reporting_shortage("Starting the worker"):
            self._worker = stack.enter_context(contextlib.closing(config.factory()))
        stack.enter_context(single_threaded())
        if config.on_worker:
            probe = None
            with contextlib.suppress(Exception):  # A real shard will report it better.
                probe = self._worker.probe()
            config.on_worker("This process", describe_platform(), probe)

    @property
    def size(self) -> int:
        return 1

    def submit(self, work: Work) -> _CallSet:
        return _CallSet(work)

    def cancel(self, handle: _CallSet) -> None:
        """Nothing is ever queued."""

    def reduce(self, handle: _CallSet) -> _CallSet:
        return replace(handle, reduced=True)

    def notes(self, handle: _CallSet) -> list[Any]:
        return [deepcopy(reply.note) for reply in self._replies(handle)]

    def completed(self, handle: _CallSet) -> Iterator[tuple[int, Any]]:
        values = (reply.value for reply in self._replies(handle))
        with reporting_shortage(f"Reading the results of {handle.work.label}"):
            yield from enumerate(map(deepcopy, [combine([*values])] if handle.reduced else values))

    def learn(
        self,
        method: str,
        shared: Any,
        handles: Sequence[_CallSet],
        label: str,
        stateful: bool = False,
    ) -> Any:
        return self.learn_together(method, shared, handles, label, [None] * len(handles))

    def learn_together(
        self, method: str, shared: Any, handles: Sequence[_CallSet], label: str, shares: Shares
    ) -> Any:
        doing, inputs = f"The learner failed on {label}", []
        for handle, share in zip(handles, shares, strict=True):
            values = [reply.value for reply in self._replies(handle)]
            values = [values[position] for position in share[0]] if share else values
            inputs.append(
                self._call(doing, "merge", None, *values).value if handle.reduced else values
            )
        return self._call(doing, method, shared, *inputs).value

    def stream(self, work: Work) -> Iterator[Any]:
        for position in range(len(work.items)):
            yield self._play(work, position).value

    def _replies(self, handle: _CallSet) -> Iterator[Reply]:
        for position in range(len(handle.work.items)):
            if position not in handle.replies:
                handle.replies[position] = self._play(handle.work, position)
            yield handle.replies[position]

    def _play(self, work: Work, position: int) -> Reply:
        item = work.items[position]
        return self._call(f"Playing {item} of {work.label} failed", work.method, work.shared, item)

    def _call(self, failure: str, method: str, *arguments: Any) -> Reply:
        try:
            result = getattr(self._worker, method)(*arguments)
            if isinstance(result, Generator):
                result = finish(result)
            # As on Ray, the worker may use its buffers again.
            return deepcopy(Reply.of(result))
        except (RunError, InputError):
            raise
        except Exception as error:
            cause = shortage(error) or traceback.format_exc().rstrip()
            raise RunError(f"{failure}:\n{cause}") from error

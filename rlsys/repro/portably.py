"""Running a portable job's command in a child process, where this one has other kernels.

The child makes the same call. Its log, its callbacks and its result come back through a pipe.
"""

import contextlib
import inspect
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial, wraps
from itertools import chain
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

import cloudpickle
import gymnasium

from rlsys.core import portable
from rlsys.core.callbacks import wants_policy
from rlsys.core.child import Child
from rlsys.core.errors import InputError, RunError, StopTraining
from rlsys.core.signals import interruptible, uninterrupted
from rlsys.job.definitions import carrying
from rlsys.job.makers import NAMESPACE, with_ids
from rlsys.job.schema import Job

logger = logging.getLogger("rlsys")


def require_kernels(jobs: Sequence[Job]) -> None:
    """Call this before any work. Where the CPU rules portability out, it does nothing."""
    wanted = any(job.portable for job in jobs)
    if wanted and portable.can_be_portable() and not portable.is_portable():
        raise portable.other_kernels(each for job in jobs for each in job.references)


def require_portable(job: Job, gpus: float) -> None:
    """Refuse to train a portable job where it would give other bits."""
    require_kernels([job])
    if job.portable and (gpus or not portable.can_be_portable()):
        cause = "its learner is on a GPU" if gpus else "this CPU is not an x86-64 with AVX2"
        raise InputError(
            f"The job has portable = true, but {cause}. Train it on such a CPU, or set "
            "portable = false."
        )


def portably(command: Callable[..., Any]) -> Callable[..., Any]:
    """Return a command that moves to a child process when its job turns out to need that."""
    signature = inspect.signature(command)

    @wraps(command)
    def run(*arguments: Any, **options: Any) -> Any:
        try:
            return command(*arguments, **options)
        except portable.OtherKernelsError as error:
            if options.get("workers") == 0 and portable.NUMPY_CAME_FIRST:
                raise
            ids = error.references
        # A function's id may come out otherwise for a copy of it, so it is given its id here.
        options = {
            name: {k: with_ids(k, v) for k, v in value.items()}
            if isinstance(value, dict)
            else with_ids("env.id", value)
            if name == "job"
            else value
            for name, value in signature.bind(*arguments, **options).arguments.items()
        }
        specs = {
            i: s for i, s in gymnasium.registry.items() if i in ids or s.namespace == NAMESPACE
        }
        ray = sys.modules.get("ray")
        joins = "address" in signature.parameters and options.get("workers") != 0
        if joins and ray and ray.is_initialized() and not options.get("address"):
            options["address"] = ray.get_runtime_context().gcs_address
        results = _from_child(command, options, specs, ids)
        try:
            next(results)
        except StopIteration as stop:
            return stop.value
        return results

    return run


def _from_child(
    command: Callable[..., Any], options: dict[str, Any], specs: dict[str, Any], ids: Iterable[str]
) -> Generator[Any, None, Any]:
    """Return the result. If that is an iterator, yield None and then its items."""
    callbacks = {name: value for name, value in options.items() if name[:3] == "on_" and value}
    plain = {name: value for name, value in options.items() if name not in callbacks}
    variables = {k: v for k, v in os.environ.items() if k != "NPY_ENABLE_CPU_FEATURES"}
    wishes = {name: wants_policy(callback) for name, callback in callbacks.items()}
    serve = partial(_serve, partial(command, **plain), wishes, specs, logger.getEffectiveLevel())
    child = Child(carrying(serve, ids), variables | portable.VARIABLES, quiet=False)

    def reply(order: type[BaseException] | None = None, arguments: Sequence[Any] = ()) -> None:
        """Say what the child is to raise, and what a callback has left in its dictionaries."""
        message = cloudpickle.dumps((order, [each for each in arguments if type(each) is dict]))
        with contextlib.suppress(ConnectionError):  # The next read finds that it has ended.
            child.pipe.send_bytes(message)

    def receive(answering: bool) -> tuple[str, Any]:
        """Pass on what the child says, until it has something for the caller."""
        while True:
            try:
                child.pipe.poll(None)
                with uninterrupted():
                    kind, content = child.receive()
            except EOFError:
                return "error", RunError(
                    f"The process that ran this portable job ended with the status {child.wait()}. "
                    "What it stored is intact. Run the command again, with any --resume it has."
                )
            if kind == "log":
                logger.handle(content)
            elif kind not in callbacks:
                return kind, content
            elif answering:
                try:
                    callbacks[kind](*content)
                except StopTraining:
                    reply(StopTraining, content)
                else:
                    reply(None, content)

    kind = "value"
    try:
        while True:
            with interruptible():
                kind, content = receive(True)
            if kind == "error":
                raise content
            if kind == "end":
                return content
            yield content
            reply()
    finally:
        with child:
            if kind == "value":
                os.kill(child.pid, signal.SIGTERM)  # Not SIGINT, which a job of Ray's has blocked.
                reply(KeyboardInterrupt)
            while kind == "value":
                kind, _ = receive(False)
            child.wait()


def _serve(
    command: Callable[..., Any],
    callbacks: dict[str, bool],
    specs: dict[str, Any],
    level: int,
    pipe: Connection,
) -> None:
    """Run the command in the child. The parent interrupts it once its result is not wanted.

    Args:
        callbacks: For each, whether it takes the policy.
    """
    lock = threading.Lock()

    def send(kind: str, content: Any) -> None:
        with lock, uninterrupted():
            pipe.send_bytes(cloudpickle.dumps((kind, content)))

    def ask(kind: str, content: Any, dictionaries: Sequence[dict[Any, Any]] = ()) -> None:
        send(kind, content)
        order, changed = cloudpickle.loads(pipe.recv_bytes())
        for own, theirs in zip(dictionaries, changed, strict=False):
            own.update(theirs)
        if order:
            raise order

    def stand_in(name: str) -> Callable[..., None]:
        def call_back(*arguments: Any) -> None:
            ask(name, arguments, [each for each in arguments if type(each) is dict])

        if callbacks[name]:
            return lambda job, metrics, policy: call_back(job, metrics, policy)
        return call_back

    last: tuple[str, Any] = "end", None
    try:
        with interruptible():
            gymnasium.registry.update(specs)
            queue: Any = SimpleNamespace(put_nowait=partial(send, "log"))
            logger.addHandler(QueueHandler(queue))
            logger.setLevel(level)
            logger.propagate = False
            result = command(**{name: stand_in(name) for name in callbacks})
            if isinstance(result, Generator):
                with contextlib.closing(result):
                    for item in chain([None], result):
                        ask("value", item)
            else:
                last = "end", result
    except BaseException as error:
        if not isinstance(error, InputError | RunError | KeyboardInterrupt):
            error.add_note(traceback.format_exc())
        last = "error", error
    with contextlib.suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        send(*last)

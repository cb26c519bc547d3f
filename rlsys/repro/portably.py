"""Running a portable job's command in a child process, where this one has other kernels.

The child makes the same call. Its log, its callbacks and its result come back through a pipe.
"""

import contextlib
import inspect
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Sequence
from functools import partial, wraps
from itertools import chain
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cloudpickle
import gymnasium

from rlsys.core import portable
from rlsys.core.errors import InputError, RunError, StopTraining
from rlsys.core.signals import interruptible, uninterrupted
from rlsys.job.makers import NAMESPACE, with_ids
from rlsys.job.schema import Job

logger = logging.getLogger("rlsys")

# It takes this very rlsys, and then looks for modules where this process does.
_CHILD = """
import sys
sys.path[:] = sys.argv[2:]
import rlsys
del sys.path[0]
from rlsys.repro.portably import serve
serve()
"""
_ROOT = Path(__file__).parents[2]


def require_kernels(jobs: Sequence[Job]) -> None:
    """Call this before any work. Where the CPU rules portability out, it does nothing."""
    wanted = any(job.portable for job in jobs)
    if wanted and portable.can_be_portable() and not portable.is_portable():
        raise portable.other_kernels(job.env.id for job in jobs)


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
            ids = error.environments
        # A function's id may come out otherwise for a copy of it, so it is given its id here.
        options = {
            name: {k: with_ids(k, v) for k, v in value.items()}
            if isinstance(value, dict)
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
        results = _from_child(command, options, specs)
        try:
            next(results)
        except StopIteration as stop:
            return stop.value
        return results

    return run


def _from_child(
    command: Callable[..., Any], options: dict[str, Any], specs: dict[str, Any]
) -> Generator[Any, None, Any]:
    """Return the result. If that is an iterator, yield None and then its items."""
    callbacks = {name: value for name, value in options.items() if callable(value)}
    plain = {name: value for name, value in options.items() if name not in callbacks}
    level = logger.getEffectiveLevel()
    call = cloudpickle.dumps((command, plain, list(callbacks), specs, level))
    ours, theirs = multiprocessing.Pipe()
    variables = {k: v for k, v in os.environ.items() if k != "NPY_ENABLE_CPU_FEATURES"}
    with theirs:
        # In a session of its own, it hears a Ctrl-C only once, from here.
        child = subprocess.Popen(
            [sys.executable, "-c", _CHILD, *map(str, [theirs.fileno(), _ROOT, *sys.path])],
            env=variables | portable.VARIABLES,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )

    def tell(message: bytes = b"") -> None:
        with contextlib.suppress(ConnectionError):  # Its end is heard next.
            ours.send_bytes(message)

    def hear(answering: bool) -> tuple[str, Any]:
        """Pass on what the child says, until it has something for the caller."""
        while True:
            try:
                ours.poll(None)
                with uninterrupted():
                    kind, content = ours.recv()
            except (EOFError, ConnectionError):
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
                    tell(b"stop")
                else:
                    tell()

    kind = "value"
    try:
        tell(call)
        while True:
            with interruptible():
                kind, content = hear(True)
            if kind == "error":
                raise content
            if kind == "end":
                return content
            yield content
            tell()
    finally:
        with ours:
            if kind == "value":
                child.terminate()  # Not SIGINT, which a job of Ray's has blocked.
                tell(b"interrupt")
            while kind == "value":
                kind, _ = hear(False)
        child.wait()


def serve() -> None:
    """The child's whole life. It is interrupted once it is no longer wanted."""
    pipe, lock = Connection(int(sys.argv[1])), threading.Lock()
    os.set_inheritable(pipe.fileno(), False)
    threading.Thread(target=_follow, args=[os.getppid()], daemon=True).start()

    def say(kind: str, content: Any) -> None:
        with lock, uninterrupted():
            pipe.send_bytes(cloudpickle.dumps((kind, content)))

    def ask(kind: str, content: Any) -> None:
        say(kind, content)
        if answer := pipe.recv_bytes():
            raise StopTraining if answer == b"stop" else KeyboardInterrupt

    def call_back(name: str, *arguments: Any) -> None:
        ask(name, arguments)

    last: tuple[str, Any] = "end", None
    try:
        with interruptible():
            command, options, callbacks, specs, level = pipe.recv()
            gymnasium.registry.update(specs)
            queue: Any = SimpleNamespace(put_nowait=partial(say, "log"))
            logger.addHandler(QueueHandler(queue))
            logger.setLevel(level)
            logger.propagate = False
            result = command(**options, **{n: partial(call_back, n) for n in callbacks})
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
        say(*last)


def _follow(parent: int) -> None:
    """Die with the parent, as the command would have in that process."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGKILL)

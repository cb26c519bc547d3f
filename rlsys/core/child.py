"""Running a function in a child process, which talks to this one through a pipe."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle

from rlsys.core.errors import RunError

# The new Python imports this very rlsys, and then looks for modules where this process does.
_BOOTSTRAP = """
import sys
sys.path[:] = sys.argv[2:]
import rlsys
del sys.path[0]
from rlsys.core.child import Connection, _run
pipe = Connection(int(sys.argv[1]))
_run(pipe, *pipe.recv())
"""
_ROOT = Path(__file__).parents[2]


class Child(contextlib.AbstractContextManager):
    """Calls `function(pipe)` in a new session, so that a Ctrl-C reaches only this process.

    Leaving the block kills the child and the processes that it has started.

    Args:
        variables: The child's environment, if that is not this process's.
        fork: Copy this process instead of starting a new Python. That is faster, but the copy
            blocks for ever on any lock that another thread held.
        quiet: Discard what the child prints, and keep a new Python from prompting for input.
        files: Descriptors that a new Python inherits.
        outlives_s: How long the child may go on once this process has died.
    """

    def __init__(
        self,
        function: Callable[[Connection], Any],
        variables: Mapping[str, str] | None = None,
        *,
        fork: bool = False,
        quiet: bool = True,
        files: Sequence[int] = (),
        outlives_s: float = 0,
    ) -> None:
        call = function, quiet, os.getpid(), outlives_s
        pickled = b"" if fork else cloudpickle.dumps(call)
        self.pipe, theirs = multiprocessing.Pipe()
        self._process: subprocess.Popen | None = None
        with theirs:
            if fork:
                with warnings.catch_warnings(action="ignore"):  # Of forking beside threads.
                    self.pid = os.fork()
                if not self.pid:
                    try:
                        self.pipe.close()
                        os.setsid()
                        _run(theirs, *call)
                    finally:
                        os._exit(0)
                return
            arguments = map(str, [theirs.fileno(), _ROOT, *sys.path])
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP, *arguments],
                env=variables,
                stdin=subprocess.DEVNULL if quiet else None,
                stderr=subprocess.DEVNULL if quiet else None,
                pass_fds=[theirs.fileno(), *files],
                start_new_session=True,
            )
        self.pid = self._process.pid
        with contextlib.suppress(ConnectionError):  # The next read finds that the child has ended.
            self.pipe.send_bytes(pickled)

    def receive(self, timeout_s: float | None = None) -> Any:
        """Return the next message. Raise TimeoutError, or EOFError if the child has ended."""
        if not self.pipe.poll(timeout_s):
            raise TimeoutError
        try:
            return self.pipe.recv()
        except ConnectionError:
            raise EOFError from None

    def wait(self) -> int:
        """Wait until a new Python has ended, and return its exit status."""
        assert self._process
        return self._process.wait()

    def kill(self) -> None:
        for kill in (os.killpg, os.kill):  # A fork may not have its own group yet.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(self.pid, signal.SIGKILL)

    def __exit__(self, *_: object) -> None:
        if not self._process or self._process.returncode is None:
            self.kill()
            with contextlib.suppress(ChildProcessError):
                self.wait() if self._process else os.waitpid(self.pid, 0)
        self.pipe.close()


def call_in_child(
    function: Callable[[], Any],
    what: str,
    variables: Mapping[str, str] | None = None,
    timeout_s: float | None = None,
) -> Any:
    """Return `function()` from a new Python, or raise a RunError that says how `what` failed."""

    def answer(pipe: Connection) -> None:
        try:
            pipe.send((function(), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))

    with Child(answer, variables) as child:
        try:
            result, failure = child.receive(timeout_s)
        except TimeoutError:
            failure = f"It gave no answer in {timeout_s:g} s."
        except EOFError:
            failure = f"Its process ended with the status {child.wait()}."
    if failure:
        raise RunError(f"{what} failed:\n{failure}")
    return result


def _run(
    pipe: Connection, function: Callable[..., Any], quiet: bool, parent: int, outlives_s: float
) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        time.sleep(outlives_s)
        os.killpg(0, signal.SIGKILL)

    os.set_inheritable(pipe.fileno(), False)
    threading.Thread(target=end_with_parent, daemon=True).start()
    if quiet:
        sys.stdout = sys.stderr = silence = open(os.devnull, "w")  # noqa: PTH123, SIM115
        for descriptor in (1, 2):
            os.dup2(silence.fileno(), descriptor)
    function(pipe)

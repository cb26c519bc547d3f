"""Ctrl-C and SIGTERM both raise KeyboardInterrupt, except while something is being stored."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def interruptible() -> Iterator[None]:
    with _handled_by(signal.default_int_handler):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold a signal back until the block ends."""
    arrived: list[int] = []
    with _handled_by(lambda number, frame: arrived.append(number)):
        yield
    if arrived:
        raise KeyboardInterrupt


@contextmanager
def postponed(wanted: Callable[[], bool], most_s: float) -> Iterator[list[int]]:
    """Hold a signal back if that is `wanted` when it arrives, and yield the list of those held.

    A second signal, or the end of `most_s`, raises as usual.
    """
    arrived: list[int] = []
    with ExitStack() as stack:

        def handle(number: int, _: Any) -> None:
            if arrived or not wanted():
                raise KeyboardInterrupt
            arrived.append(number)
            stack.enter_context(interrupted_after(most_s))

        stack.enter_context(_handled_by(handle))
        yield arrived


@contextmanager
def interrupted_after(seconds: float) -> Iterator[None]:
    """Raise KeyboardInterrupt in the main thread if its block lasts longer."""
    main = threading.main_thread()
    timer = threading.Timer(seconds, signal.pthread_kill, (main.ident, signal.SIGINT))
    if threading.current_thread() is main:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def _handled_by(handler: Callable[[int, Any], Any]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)

"""Signs of progress within a long call, each of which gives the call a new time limit."""

from collections.abc import Callable

#: The process's host puts here what tells its supervisor.
listeners: list[Callable[[], None]] = []


def report_progress() -> None:
    """This is cheap enough to call on every step."""
    for listener in listeners:
        listener()

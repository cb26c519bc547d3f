"""Progress on standard error: a bar on a terminal, and plain lines anywhere else."""

import sys
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import rich.progress

_YEAR_S = 365 * 24 * 3600
_LINE_EVERY_S, _BAR_EVERY_S = 5.0, 0.2


class Progress:
    def __init__(self, unit: str = "steps") -> None:
        self._unit = unit
        self._bar: rich.progress.Progress | None = None
        self._first: tuple[float, int] | None = None
        self._shown = -float("inf")
        self._done = 0
        self._terminal = sys.stderr.isatty()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def trained(self, total: int, metrics: dict[str, Any]) -> None:
        note = "" if metrics["return"] is None else f"return {metrics['return']:.4g}"
        if "success_rate" in metrics:
            note += f", success {metrics['success_rate']:.0%}"
        self.update(metrics["steps"], total, note)

    def update(self, done: int, total: int, note: str = "") -> None:
        now = monotonic()
        if self._first is None or done < self._done:  # The first news of a piece of work.
            self._first = now, done
        self._done = done
        if done < total and now - self._shown < (_BAR_EVERY_S if self._terminal else _LINE_EVERY_S):
            return
        self._shown = now
        parts = [f"{done:,} of {total:,} {self._unit}"]
        if done > self._first[1] and now > self._first[0]:
            speed = (done - self._first[1]) / (now - self._first[0])
            seconds = round(max(0, total - done) / speed)
            left = timedelta(seconds=seconds) if seconds < _YEAR_S else "over a year"
            parts += [f"{speed:,.{0 if speed >= 10 else 2}f}/s", f"{left} left"]
        text = ", ".join(filter(None, [*parts, note]))
        if not self._terminal:
            print(text, file=sys.stderr, flush=True)
            return
        self._bar = self._bar or _start_bar()
        self._bar.update(
            self._bar.task_ids[0], completed=done, total=total, description=text, refresh=True
        )


def _start_bar() -> "rich.progress.Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    text = TextColumn("{task.description}", markup=False)
    bar = Progress(BarColumn(), text, console=Console(stderr=True), auto_refresh=False)
    bar.add_task("")
    bar.start()
    return bar

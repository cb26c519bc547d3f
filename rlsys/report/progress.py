"""Progress: a bar in a notebook or on a terminal, and anywhere else lines on standard error."""

import html
import sys
import threading
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import rich.progress

_YEAR_S = 365 * 24 * 3600
_LINE_EVERY_S, _BAR_EVERY_S = 5.0, 0.2
#: After this many seconds without progress, a line says that the work goes on.
HEARTBEAT_S = 8.0


def duration(seconds: int) -> str:
    return str(timedelta(seconds=seconds)) if seconds < _YEAR_S else "over a year"


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and hasattr(ipython.get_ipython(), "kernel"))


class Progress:
    def __init__(self, unit: str = "steps") -> None:
        self._unit = unit
        self._bar: rich.progress.Progress | None = None
        self._shown = -float("inf")
        self._terminal, self._notebook = sys.stderr.isatty(), in_notebook()
        #: The notebook's output that holds the bar.
        self._display: Any = None
        self._lock, self._ended = threading.RLock(), threading.Event()
        self.next_stage("Preparing")

    def __enter__(self) -> Self:
        self._last_update = monotonic()
        if self._notebook:  # An output that another thread began may land under another cell.
            self._show(self._last_update)
        self._thread = threading.Thread(target=self._heartbeat, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        if self._notebook:
            self._show(monotonic())
        self.next_stage()

    def next_stage(self, text: str = "Going on") -> None:
        """Leave the last line or bar as it stands, and repeat it no more."""
        with self._lock:
            if self._bar:
                self._bar.stop()
            self._bar, self._text, self._note, self._last_update = None, text, "", monotonic()
            self._first: tuple[float, int] | None = None
            self._done = self._total = 0

    def trained(self, total: int, metrics: dict[str, Any]) -> None:
        """An iteration in which no episode ended keeps the last return."""
        if "cells" in metrics:
            best = metrics.get("best_return")
            self._note = f"{metrics['cells']:,.0f} cells" + (
                f", best return {best:,g}" if best else ""
            )
        elif "score_against_random" in metrics:
            if (score := metrics["score_against_random"]) is not None:
                self._note = f"rating {metrics['rating']:z,.0f}, score against random {score:.0%}"
        elif metrics["return"] is not None:
            self._note = f"return {metrics['return']:.4g}"
        if "success_rate" in metrics:
            self._note += f", success {metrics['success_rate']:.0%}"
        self.update(metrics["steps"], total, self._note)

    def update(self, done: int, total: int, note: str = "") -> None:
        self._last_update = now = monotonic()
        if self._first is None or done < self._done:  # The first news of a piece of work.
            self._first, self._shown = (now, done), -float("inf")
        parts = [f"{done:,} of {total:,} {self._unit}"]
        if done > self._first[1] and now > self._first[0]:
            speed = (done - self._first[1]) / (now - self._first[0])
            left = duration(round(max(0, total - done) / speed))
            parts += [f"{speed:,.{0 if speed >= 10 else 2}f}/s", f"{left} left"]
        self._done, self._total, self._text = done, total, ", ".join(filter(None, [*parts, note]))
        pause = _BAR_EVERY_S if self._terminal or self._notebook else _LINE_EVERY_S
        if done >= total or now - self._shown >= pause:
            self._show(now)
        if done >= total and not self._notebook:
            self.next_stage()

    def _heartbeat(self) -> None:
        began = self._last_update
        while not self._ended.wait(HEARTBEAT_S / 8):
            if (now := monotonic()) - max(began, self._shown) >= HEARTBEAT_S:
                waited = duration(round(now - self._last_update))
                self._show(now, f" (at work for {waited})")

    def _show(self, now: float, remark: str = "") -> None:
        with self._lock:
            self._shown, text = now, self._text + remark
            if self._notebook:
                self._show_in_notebook(text)
                return
            if not self._terminal:
                print(f"{text}\n", end="", file=sys.stderr, flush=True)
                return
            self._bar = bar = self._bar or _start_bar()
            shown: Any = {"completed": self._done, "total": self._total or None}
            bar.update(bar.task_ids[0], **shown, description=text, refresh=True)

    def _show_in_notebook(self, text: str) -> None:
        """HTML's own bar needs no widgets, and stays in the saved notebook."""
        from IPython.display import display

        share = f' value="{min(self._done / self._total, 1):.4f}"' if self._total else ""
        shown = {
            "text/plain": text,
            "text/html": f"<progress{share}></progress> {html.escape(text)}",
        }
        if self._display:
            self._display.update(shown, raw=True)
        else:
            self._display = display(shown, raw=True, display_id=True)


def _start_bar() -> "rich.progress.Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    text = TextColumn("{task.description}", markup=False)
    bar = Progress(BarColumn(), text, console=Console(stderr=True), auto_refresh=False)
    bar.add_task("")
    bar.start()
    return bar

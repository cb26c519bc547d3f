"""The driver's side of the trackers.

Each runs in a process of its own. So its library takes no time from the driver, draws nothing from
the global generators, and may hang or crash.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from queue import SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any

from rlsys.core.child import Child
from rlsys.exchange.trackers import COMPLETE, TRACKERS, serve
from rlsys.job.describe import toml_value
from rlsys.job.load import dotted
from rlsys.job.schema import Job
from rlsys.job.secrets import masked

logger = logging.getLogger("rlsys")

#: At the end, a tracker is abandoned once it has sent nothing for this long.
PATIENCE_S, _HURRIED_S = 20.0, 2.0
#: How long a tracker may go on sending after its driver was killed.
_OUTLIVES_S = 10.0
#: A user's own settings come first.
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
    "WANDB_ERROR_REPORTING": "false",
}


class Trackers(AbstractContextManager):
    def __init__(self, job: Job, folder: str) -> None:
        self._job, self._folder = job, folder
        self._processes: list[_TrackerProcess] = []
        #: What the run came to, once it has finished.
        self.result: dict[str, Any] = {}

    def begin(self, identity: str, earlier: Sequence[Mapping[str, Any]]) -> None:
        """Args: `identity` is stored with the run, so that a resume finds the tracked one."""
        about = {"identity": identity, "folder": self._folder, "settings": _settings(self._job)}
        for name in dict.fromkeys(self._job.runtime.trackers):
            self._processes.append(_TrackerProcess(name, about))
        for row in earlier:
            self.log(row)

    def log(self, row: Mapping[str, Any]) -> None:
        for process in self._processes:
            process.send({"row": dict(row)})

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        status = "FINISHED" if not kind else "FAILED" if issubclass(kind, Exception) else "KILLED"
        try:
            for process in self._processes:
                process.end({"status": status, "result": self.result})
            for process in self._processes:
                process.wait(_HURRIED_S if status == "KILLED" else PATIENCE_S)
        finally:
            for process in self._processes:
                process.close()


def _settings(job: Job) -> dict[str, Any]:
    tables = job.model_dump(exclude={"runtime"})
    tables["env"]["options"], tables["env"]["wrappers"] = masked(
        {"options": job.env.options, "wrappers": job.env.wrappers}
    ).values()
    return {
        key: value if isinstance(value, str | int | float) else toml_value(value)
        for key, value in dotted(tables)
        if value is not None
    }


class _TrackerProcess:
    """A tracker's child process. It answers each try with its error, or with an empty text."""

    def __init__(self, name: str, about: dict[str, Any]) -> None:
        self._name, self._outbox = name, SimpleQueue[Mapping[str, Any] | None]()
        feed = partial(serve, partial(TRACKERS[name], **about))
        self._child = Child(feed, {**_ENVIRONMENT, **os.environ}, outlives_s=_OUTLIVES_S)
        self._answered_at, self._answered = monotonic(), False
        self._down = self._complete = False
        self._threads = [Thread(target=work, daemon=True) for work in (self._read, self._write)]
        for thread in self._threads:
            thread.start()

    def send(self, message: Mapping[str, Any] | None) -> None:
        self._outbox.put(message)

    def end(self, message: Mapping[str, Any]) -> None:
        # A tracker that has not answered at all has had the whole run to do so.
        self._answered_at = monotonic() if self._answered else self._answered_at
        self.send(message)

    def wait(self, patience_s: float) -> None:
        """A tracker that is down gets only a moment for a last try."""
        reader = self._threads[0]
        while reader.is_alive() and monotonic() - self._answered_at < (
            1 if self._down else patience_s
        ):
            reader.join(0.05)

    def close(self) -> None:
        with self._child:
            self._child.kill()
            self.send(None)
            for thread in self._threads:
                thread.join(_HURRIED_S)
        if not self._complete:
            logger.warning(
                f"{self._name} has not got all of this run. Once it is up, run the same command "
                "with --resume, which sends the rest."
            )

    def _write(self) -> None:
        with suppress(OSError):
            for message in iter(self._outbox.get, None):
                self._child.pipe.send(message)

    def _read(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                error = self._child.receive()
                if error and not self._down:
                    logger.warning(f"{self._name} is not tracking, and training goes on: {error}")
                self._answered_at, self._answered = monotonic(), True
                self._down, self._complete = bool(error), error is COMPLETE

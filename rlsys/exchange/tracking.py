"""The driver's side of the trackers.

Each runs in a process of its own. So its library takes no time from the driver, draws nothing from
the global generators, and may hang or crash.
"""

import json
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from queue import SimpleQueue
from threading import Event, Thread
from time import monotonic
from typing import Any

from rlsys.job.describe import toml_value
from rlsys.job.load import dotted
from rlsys.job.schema import Job
from rlsys.job.secrets import masked

logger = logging.getLogger("rlsys")

#: At the end, a tracker is left once it has sent nothing for so long.
PATIENCE_S, _HURRIED_S = 20.0, 2.0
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
        self._couriers: list[_Courier] = []
        #: What the run came to, once it has finished.
        self.result: dict[str, Any] = {}

    def begin(self, identity: str, earlier: Sequence[Mapping[str, Any]]) -> None:
        """Args: `identity` is stored with the run, so that a resume finds the tracked one."""
        about = {"identity": identity, "folder": self._folder, "settings": _settings(self._job)}
        for name in dict.fromkeys(self._job.runtime.trackers):
            self._couriers.append(_Courier(name, about))
        for row in earlier:
            self.log(row)

    def log(self, row: Mapping[str, Any]) -> None:
        for courier in self._couriers:
            courier.send({"row": row})

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        status = "FINISHED" if not kind else "FAILED" if issubclass(kind, Exception) else "KILLED"
        try:
            for courier in self._couriers:
                courier.end({"status": status, "result": self.result})
            for courier in self._couriers:
                courier.wait(_HURRIED_S if status == "KILLED" else PATIENCE_S)
        finally:
            for courier in self._couriers:
                courier.close()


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


class _Courier:
    """Lines of JSON go to the process. It answers each try with its error, if any."""

    def __init__(self, name: str, about: dict[str, Any]) -> None:
        self._name, self._lines = name, SimpleQueue[str | None]()
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", "rlsys.exchange.trackers", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**_ENVIRONMENT, **os.environ},
            text=True,
            start_new_session=True,
        )
        self._heard, self._down, self._over = monotonic(), False, Event()
        self._answered = False
        for work in (self._write, self._read):
            Thread(target=work, daemon=True).start()
        self.send(about)

    def send(self, message: Mapping[str, Any]) -> None:
        self._lines.put(json.dumps(message) + "\n")

    def end(self, message: Mapping[str, Any]) -> None:
        # One that has yet to answer at all has had the whole run to do so.
        self._heard = monotonic() if self._answered else self._heard
        self.send(message)

    def wait(self, patience_s: float) -> None:
        """One that is down gets only a moment for a last try."""
        while not self._over.wait(0.05):
            if monotonic() - self._heard > (1 if self._down else patience_s):
                return

    def close(self) -> None:
        self._lines.put(None)
        if not self._over.is_set():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        if self._process.wait():
            logger.warning(
                f"{self._name} has not got all of this run. Once it is up, run the same command "
                "with --resume, which sends the rest."
            )

    def _write(self) -> None:
        with suppress(OSError), self._process.stdin as pipe:
            for line in iter(self._lines.get, None):
                pipe.write(line)
                pipe.flush()

    def _read(self) -> None:
        with self._process.stdout as pipe:
            for error in map(str.strip, pipe):
                if error and not self._down:
                    logger.warning(f"{self._name} is not tracking, and training goes on: {error}")
                self._heard, self._down, self._answered = monotonic(), bool(error), True
        self._over.set()

"""Running a command on a cluster through Ray's Jobs API."""

import json
import logging
import shlex
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

from rlsys.cluster.bundle import Bundle
from rlsys.cluster.private import environment
from rlsys.core.errors import InputError, RunError
from rlsys.execution.connect import TOKEN_REMEDY, is_loopback, require_listening

#: The arguments travel in this file, so that no shell ever sees them.
ARGUMENTS = "_rlsys_arguments.json"
#: Seconds between SIGTERM and SIGKILL for a stopped job. Ray's 3 are too few for a checkpoint.
TIME_TO_STOP = {"RAY_JOB_STOP_WAIT_TIME_S": "60"}
_REQUEST_TIMEOUT_S = 20.0
_UPLOAD_TIMEOUT_S = 300.0
_LOST_AFTER_S = 20.0


class JobsClient:
    def __init__(self, address: str) -> None:
        self.address = address if "://" in address else f"http://{address}"
        if not self.address.startswith(("http://", "https://")):
            raise InputError(f"{address} is not a Jobs API's address. Give http://HOST:8265.")
        default_port = 443 if self.address.startswith("https") else 80
        self._host = require_listening(self.address, default_port)
        from ray.job_submission import JobSubmissionClient

        for name in ("dashboard_sdk", "job.sdk"):
            logging.getLogger(f"ray.dashboard.modules.{name}").setLevel(logging.WARNING)
        logging.getLogger("ray._private.runtime_env.packaging").setLevel(logging.WARNING)
        # Ray would let either of these win over the address that the user gave.
        with environment({"RAY_ADDRESS": None, "RAY_API_SERVER_ADDRESS": None}):
            self._client = self._explained(lambda: JobSubmissionClient(self.address))

    def submit(self, arguments: Sequence[str], bundle: Bundle) -> str:
        with bundle.runtime_env({ARGUMENTS: json.dumps(list(arguments)).encode()}) as runtime_env:
            runtime_env["env_vars"] |= TIME_TO_STOP
            entrypoint = f"exec {self._python(bool(bundle.pip))} rlsys/cli/submitted.py"
            return self._explained(
                lambda: self._client.submit_job(entrypoint=entrypoint, runtime_env=runtime_env),
                _UPLOAD_TIMEOUT_S,
            )

    def follow(self, job_id: str, on_line: Callable[[str], None]) -> int:
        """Pass on the job's log until it ends, and return its exit status."""
        shown, heard = 0, time.monotonic()
        while True:
            try:
                info = _answered(lambda: self._client.get_job_info(job_id))
                log = _answered(lambda: self._client.get_job_logs(job_id))
            except Exception as error:
                if time.monotonic() - heard > _LOST_AFTER_S:
                    raise RunError(
                        f"Lost the cluster's head at {self.address}, while following the job "
                        f"{job_id} ({type(error).__name__}). What the job stored is intact. Once "
                        "the cluster is back, submit the command again with --resume."
                    ) from None
                time.sleep(1)
                continue
            heard, ended = time.monotonic(), info.status.is_terminal()
            whole = len(log) if ended else log.rfind("\n") + 1
            for line in log[shown:whole].splitlines():
                on_line(line)
            shown = max(shown, whole)
            if ended:
                break
            time.sleep(0.5 + len(log) / 1e6)  # The API hands over the whole log each time.
        if info.status == "SUCCEEDED":
            return 0
        if info.driver_exit_code not in (1, 2):
            reason = str(info.message).partition(", last available logs")[0]
            on_line(f"The job {job_id} ended as {info.status}: {reason}")
        return 2 if info.driver_exit_code == 2 else 1

    def _python(self, has_own_packages: bool) -> str:
        """A cluster on this machine may have been started from this virtual environment without
        activating it, in which case the `python` on its path is another one.
        """
        if is_loopback(self._host) and sys.prefix != sys.base_prefix and not has_own_packages:
            return f'"$(command -v {shlex.quote(sys.executable)} || echo python)"'
        return "python"

    def _explained(self, request: Callable[[], Any], timeout_s: float = _REQUEST_TIMEOUT_S) -> Any:
        try:
            return _answered(request, timeout_s)
        except Exception as error:
            if "Authentication" in f"{type(error).__name__} {error}":
                raise InputError(
                    f"The cluster at {self.address} refused the token, or there is none. "
                    + TOKEN_REMEDY
                ) from None
            raise InputError(
                f"Cannot use Ray's Jobs API at the address {self.address}: "
                f"{str(error).strip().splitlines()[0][:300]} Give the head's dashboard, by "
                "default http://HOST:8265."
            ) from None


def _answered(request: Callable[[], Any], timeout_s: float = _REQUEST_TIMEOUT_S) -> Any:
    """Ray's client would wait for ever on a silent head, so it is left to a thread."""
    answer: Future[Any] = Future()

    def ask() -> None:
        try:
            answer.set_result(request())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    if not wait([answer], timeout_s).done:
        raise TimeoutError(f"It gave no answer for {timeout_s:g} s.")
    return answer.result()

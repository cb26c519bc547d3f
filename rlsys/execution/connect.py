"""Starting a private Ray, or attaching to the cluster that the user named."""

import atexit
import ipaddress
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any
from unittest.mock import patch
from urllib.parse import urlsplit

from rlsys.cluster.private import LOOPBACK_ONLY, environment, private_settings
from rlsys.core import import_path
from rlsys.core.errors import InputError
from rlsys.core.signals import interruptible, uninterrupted
from rlsys.execution.config import require_reservable

if TYPE_CHECKING:
    from rlsys.job.schema import Job

#: Set for a command that `rlsys submit` runs, whose files are on the cluster already.
SUBMITTED = "RLSYS_SUBMITTED"
TOKEN_REMEDY = (
    "Set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH to the cluster's token, or RAY_AUTH_MODE=disabled "
    "if it has none."
)
# Ray's own bookkeeping costs a share of two cores that a private instance has no use for.
_QUIET = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "enable_timeline": False,
}
_AGENT = "--dashboard_agent_command="
_AGENT_PORTS = ("metrics_agent", "metrics_export", "dashboard_agent_listen")


@contextmanager
def connect(
    address: str | None, cpus: int, jobs: Sequence["Job"] = (), references: Iterable[str] = ()
) -> Iterator[None]:
    """Start a private Ray with `cpus`, or attach to `address`. Import Ray inside the block.

    A Ray that the calling program started itself is used as it is.

    Args:
        jobs: Their modules and files are uploaded to a cluster, as are those of the
            `module:name` references.
    """
    for job in jobs if address else ():
        require_reservable(job.runtime)
    with ExitStack() as stack:
        stack.enter_context(interruptible())
        if not _is_connected():
            if address is None:
                _start_private(stack, cpus)
            else:
                _attach(stack, address, jobs, references)
        # Ray has put in a SIGTERM handler of its own, which would exit with nothing stored.
        stack.enter_context(interruptible())
        yield


def connect_for_good() -> None:
    """Start a private Ray that lasts until the program ends, unless it has started a Ray."""
    if not _is_connected():
        stack = ExitStack()
        stack.enter_context(connect(None, os.cpu_count() or 1))
        atexit.register(stack.close)


def require_listening(address: str, default_port: int) -> str:
    """Fail at once on an address that Ray would go on trying for minutes. Return its host."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not parts.hostname:
            raise ValueError("it names no host")
        socket.create_connection((parts.hostname, parts.port or default_port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Ray cluster at the address {address}: "
            f"{getattr(error, 'strerror', None) or error}. Check the host and port, and that the "
            "head is running."
        ) from None
    return parts.hostname


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@contextmanager
def lean_start() -> Iterator[None]:
    """Start Ray without the processes that only serve a dashboard or an autoscaler.

    The others get sessions of their own. A signal to the whole process group then reaches only the
    driver, which still has a learner to take its last checkpoint from. Ray has no options for this.
    """
    from ray._private import node, services

    changes = [
        (node.Node, "start_monitor", lambda *_, **__: None),
        (node.Node, "start_api_server", lambda *_, **__: None),
        (services, "ConsolePopen", _start_process),
    ]
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(patch.object(*change, create=True))
        yield


def _start_process(command: list[str], **options: Any) -> subprocess.Popen:
    if any(word.startswith(_AGENT) for word in command):
        # A raylet insists on an agent. Of several flags of one name, the last counts.
        idle = subprocess.list2cmdline([sys.executable, "-ISc", "import sys; sys.stdin.read()"])
        command = [*command, _AGENT + idle, *(f"--{name}_port=-1" for name in _AGENT_PORTS)]
    return subprocess.Popen(command, **options, start_new_session=True)


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _start_private(stack: ExitStack, cpus: int) -> None:
    folder = stack.enter_context(private_settings())
    # Idle thread pools would only slow the start of Ray's processes.
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    variables = {"HOME": str(folder), **one_thread, **import_path.for_workers()}
    with environment(variables), lean_start():
        _init(
            stack,
            address="local",
            num_cpus=cpus,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(folder / "ray"),
            _system_config=_QUIET | _start_limits(cpus),
        )


def _start_limits(cpus: int) -> dict[str, int]:
    """Ray warns once it has started four times as many processes as it may start at once.

    Workers that wait for a simulator outnumber the cores, so more start together, and more slowly.
    """
    together = max(os.cpu_count() or 1, cpus // 3 + 2)
    return {"worker_maximum_startup_concurrency": together, "worker_register_timeout_seconds": 600}


def _attach(
    stack: ExitStack, address: str, jobs: Sequence["Job"], references: Iterable[str]
) -> None:
    if address.startswith(("http://", "https://")):
        raise InputError(
            f"{address} is the address of a cluster's Jobs API. Use `rlsys submit --address "
            f"{address} -- COMMAND`, or give the head's HOST:PORT, by default 6379."
        )
    settings = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    if address != "auto" and is_loopback(require_listening(address, 6379)):
        settings |= {name: os.environ.get(name, value) for name, value in LOOPBACK_ONLY.items()}
    stack.enter_context(environment(settings))
    runtime_env: dict[str, Any] | None = None
    if SUBMITTED not in os.environ:
        from rlsys.cluster.bundle import Bundle

        bundle = Bundle()
        for job in jobs:
            bundle.add_job(job, references)
        runtime_env = stack.enter_context(bundle.runtime_env())
    import ray

    try:
        if address != "auto" and "://" not in address:
            _greet(address)
        _init(stack, address=address, runtime_env=runtime_env)
    except ray.exceptions.AuthenticationError:
        raise InputError(f"The cluster at {address} refused the token. {TOKEN_REMEDY}") from None
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(
            f"Cannot join a Ray cluster at the address {address}: {str(error).splitlines()[0]} "
            "Give the head's HOST:PORT from a machine of the cluster, or use `rlsys submit`."
        ) from None


def _greet(address: str) -> None:
    """Ask the head one question, since `ray.init` retries a refusal for minutes."""
    import ray

    with environment({"RAY_py_gcs_connect_timeout_s": "5"}):
        ray._raylet.GcsClient(address=address).get_all_node_info(timeout=10)


def _init(stack: ExitStack, **options: Any) -> None:
    import ray

    def shut_down() -> None:
        with uninterrupted():
            ray.shutdown()

    stack.callback(shut_down)
    ray.init(logging_level=logging.ERROR, **options)

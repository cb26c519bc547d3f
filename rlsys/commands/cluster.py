"""`rlsys cluster`."""

import logging
import secrets
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rlsys.core.errors import InputError, RunError, require_within
from rlsys.core.signals import interruptible
from rlsys.execution.local_cluster import local_cluster


@dataclass(frozen=True)
class Cluster:
    #: The `address` for the commands that play episodes, and that for `submit`.
    address: str
    jobs_url: str
    #: For the RAY_AUTH_TOKEN_PATH of other processes.
    token_path: str
    _ended: Callable[[], object] = field(repr=False)

    def wait(self) -> None:
        """Block until this process is interrupted, or the cluster fails."""
        while not self._ended():
            time.sleep(1)
        raise RunError(
            "A process of the cluster's head has ended. Check that the machine has free memory, "
            "and start the cluster again."
        )


@contextmanager
def start_cluster(*, nodes: int = 2, cpus: int = 1, port: int = 0) -> Iterator[Cluster]:
    """Run a Ray cluster on this machine's loopback, inside a `with` block.

    Args:
        port: Of the Jobs API. 0 takes a free one.
    """
    require_within("--nodes", nodes, 1, 16)
    require_within("--cpus", cpus, 1, 512)
    require_within("--port", port, 0, 65535)
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another --port, or none."
        ) from None
    logging.getLogger("rlsys").info(f"Starting {nodes} nodes.")
    token = secrets.token_hex(32)
    with interruptible(), tempfile.TemporaryDirectory(prefix="rlsys-token-") as folder:
        path = Path(folder, "token")
        path.touch(0o600)
        path.write_text(token)
        with local_cluster([cpus] * nodes, token, port=port) as up:
            yield Cluster(up.address, str(up.jobs_url), str(path), up.ray.head_node.dead_processes)

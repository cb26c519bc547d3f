"""`rlsys cluster`."""

import logging
import secrets
import shlex
import socket
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from rlsys.cli.output import Json, emit
from rlsys.core.errors import InputError, RunError


def command(
    nodes: Annotated[int, typer.Option(min=1, max=16, help="Nodes, the head among them.")] = 2,
    cpus: Annotated[int, typer.Option(min=1, max=512, help="CPUs that each node declares.")] = 1,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="Port of the Jobs API. 0 takes a free one.")
    ] = 0,
    as_json: Json = False,
) -> None:
    """Run a Ray cluster on this machine's loopback, to try `rlsys submit`, until Ctrl-C.

    Example: rlsys cluster --nodes 2 --cpus 1
    """
    from rlsys.core.signals import interruptible
    from rlsys.execution.local_cluster import local_cluster

    _require_free(port)
    logging.getLogger("rlsys").info(f"Starting {nodes} nodes.")
    token = secrets.token_hex(32)
    with interruptible(), tempfile.TemporaryDirectory(prefix="rlsys-token-") as folder:
        path = Path(folder, "token")
        path.touch(0o600)
        path.write_text(token)
        with local_cluster([cpus] * nodes, token, port=port) as cluster:
            found = {"address": cluster.address, "jobs_url": cluster.jobs_url}
            with suppress(KeyboardInterrupt):
                emit({**found, "token_path": str(path)}, _advice(found, path), as_json)
                while not cluster.ray.head_node.dead_processes():
                    time.sleep(1)
                raise RunError(
                    "A process of the cluster's head has ended. Check that the machine has free "
                    "memory, and start the cluster again."
                )


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another --port, or none."
        ) from None


def _advice(found: dict[str, str | None], token_path: Path) -> str:
    out = shlex.quote(str(Path("runs", "cartpole-submitted").absolute()))
    return (
        f"The cluster is up at {found['address']}. Ctrl-C stops it. In another terminal:\n\n"
        f"  export RAY_AUTH_TOKEN_PATH={shlex.quote(str(token_path))}\n"
        f"  rlsys submit --address {found['jobs_url']} -- train cartpole --out {out}\n"
    )

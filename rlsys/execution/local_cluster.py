"""A real Ray cluster of several nodes on this machine's loopback, for trying things out."""

import os
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from rlsys.cluster.private import environment, private_settings
from rlsys.core.signals import uninterrupted
from rlsys.execution.connect import lean_start
from rlsys.execution.jobs_api import TIME_TO_STOP

_OBJECT_STORE_BYTES = 512 * 2**20


class LocalCluster:
    def __init__(self, folder: Path, jobs_api: bool) -> None:
        self._folder, self._jobs_api = folder, jobs_api
        self.jobs_url: str | None = None
        with self._starting({}):
            from ray.cluster_utils import Cluster

            self.ray = Cluster(shutdown_at_exit=False)

    @property
    def address(self) -> str:
        return self.ray.address

    def start_head(self, cpus: int, port: int) -> None:
        port = port or _free_port()
        self._add(
            cpus,
            {},
            include_dashboard=self._jobs_api,
            dashboard_host="127.0.0.1",
            dashboard_port=port,
            temp_dir=str(self._folder / "ray"),
        )
        # Without this note, a job would join whichever Ray on this machine it found first.
        (self._folder / "ray" / "ray_current_cluster").write_text(self.address)
        self.jobs_url = f"http://127.0.0.1:{port}" if self._jobs_api else None

    def add_node(
        self, cpus: int, variables: Mapping[str, str], resources: Mapping[str, float] | None
    ) -> str:
        """Return the new node's id. Its processes get the given environment variables."""
        return self._add(cpus, variables, resources=resources).node_id

    def remove_node(self, node_id: str) -> None:
        """Kill a node without warning, as a pre-emption may."""
        (node,) = (node for node in self.ray.worker_nodes if node.node_id == node_id)
        self.ray.remove_node(node, allow_graceful=False)

    def _add(self, cpus: int, variables: Mapping[str, str], **options: Any) -> Any:
        serves = options.get("include_dashboard")
        with self._starting(variables), nullcontext() if serves else lean_start():
            return self.ray.add_node(
                num_cpus=cpus,
                node_ip_address="127.0.0.1",
                object_store_memory=_OBJECT_STORE_BYTES,
                dashboard_agent_listen_port=_free_port(),
                **options,
            )

    def _starting(self, variables: Mapping[str, str]) -> Any:
        # A submitted job runs whichever `python` is first on its node's path.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        return environment({"HOME": str(self._folder), "PATH": path, **TIME_TO_STOP, **variables})


@contextmanager
def local_cluster(
    cpus: Sequence[int], token: str, *, jobs_api: bool = True, port: int = 0
) -> Iterator[LocalCluster]:
    """Start a head with the first count of CPUs, and one more node for each other count."""
    with private_settings(token) as folder:
        cluster = LocalCluster(folder, jobs_api)
        try:
            cluster.start_head(cpus[0], port)
            for count in cpus[1:]:
                cluster.add_node(count, {}, None)
            yield cluster
        finally:
            with uninterrupted():
                cluster.ray.shutdown()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]

"""Leave a Ray node running: node.py ADDRESS CPUS [HEAD]. `ray start` would look for a route out."""

import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

from rlsys.execution.connect import lean_start

address, cpus, *head = sys.argv[1:]
role = {"gcs_address": head[0]} if head else {"gcs_server_port": 6379, "include_dashboard": False}
sizes = {"num_cpus": int(cpus), "object_store_memory": 2**28}
settings = RayParams(node_ip_address=address, min_worker_port=0, max_worker_port=0, **sizes, **role)
with lean_start():
    Node(settings, head=not head, shutdown_at_exit=False, spawn_reaper=False)

"""What a cluster has room for, and whether its nodes see the same storage."""

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rlsys.core.errors import InputError, RunError
from rlsys.execution.crew import Crew
from rlsys.store.folder import Folder


def demands(crew: Crew) -> dict[str, float]:
    """What each worker reserves. A private Ray has one CPU for each, and nothing else."""
    if not crew.on_cluster:
        return {"CPU": 1}
    return {"CPU": crew.config.cpus_per_worker, **crew.config.resources}


def workers_that_fit(crew: Crew) -> int:
    wanted, free = demands(crew), ray.available_resources()

    def room(resources: dict[str, float]) -> int:
        return int(min(resources.get(name, 0) / amount + 1e-9 for name, amount in wanted.items()))

    return min(room(free), sum(room(node["Resources"]) for node in _nodes()))


def describe_shortage(crew: Crew) -> str:
    wanted, nodes, free = demands(crew), _nodes(), ray.available_resources()
    asked = ", ".join(f"{amount:g} {name}" for name, amount in wanted.items())
    exists = "; ".join(
        f"{sum(sizes):g} {name}, of which {free.get(name, 0):g} free and at most "
        f"{max(sizes, default=0):g} on one node"
        for name in wanted
        for sizes in [[node["Resources"].get(name, 0) for node in nodes]]
    )
    return (
        f"Asked for {crew.workers} rollout workers with {asked} each, and the cluster's "
        f"{len(nodes)} node(s) have {exists}"
    )


def is_alive(node_id: str) -> bool:
    return any(node["NodeID"] == node_id for node in _nodes())


def on_this_node() -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)


def require_reachable(folder: Folder, name: str, timeout_s: float) -> None:
    """Have every other node read a file that this one wrote. A node that is dying is let off."""
    here = ray.get_runtime_context().get_node_id()
    reading = ray.remote(num_cpus=0, max_retries=0)(Folder.has)
    answers = {
        reading.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(folder, name): node["NodeManagerAddress"]
        for node in _nodes()
        if node["NodeID"] != here
    }
    for answer in ray.wait(list(answers), num_returns=len(answers), timeout=timeout_s)[0]:
        try:
            reached = ray.get(answer)
        except (InputError, RunError):
            reached = False
        except ray.exceptions.RayError:
            continue
        if not reached:
            raise InputError(
                f"The node {answers[answer]} cannot reach {folder}. Give --out a URI such as "
                "s3://bucket/folder, or a path on storage that every node mounts."
            )


def _nodes() -> list[dict]:
    return [node for node in ray.nodes() if node["Alive"]]

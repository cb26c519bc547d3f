"""What a cluster has room for, and which of its nodes are alive, set up and see our storage."""

import os
from collections.abc import Callable, Set
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

import ray
from ray.exceptions import RayError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rlsys.cluster.private import is_private
from rlsys.core.errors import InputError, RunError
from rlsys.core.hash_seed import FIXED_ORDER
from rlsys.execution.config import LEAST_AMOUNT, PoolConfig, local_cores
from rlsys.store.folder import Folder

#: How long a node gets to answer, or to be declared dead.
_VERDICT_S, _POLL_S = 90.0, 0.2


def demands(config: PoolConfig) -> dict[str, float]:
    """What each worker reserves. A private Ray has one CPU for each, and nothing else."""
    if not config.on_cluster:
        return {"CPU": 1}
    return {"CPU": config.runtime.cpus_per_worker, **config.runtime.resources}


def workers_that_fit(config: PoolConfig) -> int:
    in_nodes = sum(_room(config, node["Resources"]) for node in _nodes())
    return min(_room(config, ray.available_resources()), in_nodes)


def cores(config: PoolConfig) -> float:
    """How many CPUs the workers share, once the cluster has grown to hold them."""
    if not config.on_cluster:
        return local_cores()
    return max(ray.cluster_resources().get("CPU", 0), config.workers * demands(config)["CPU"])


def describe_shortage(config: PoolConfig) -> str:
    wanted, nodes, free = demands(config), _nodes(), ray.available_resources()
    asked = ", ".join(f"{amount:g} {name}" for name, amount in wanted.items())
    exists = "; ".join(
        f"{sum(sizes):g} {name}, of which {free.get(name, 0):g} free and at most "
        f"{max(sizes, default=0):g} on one node"
        for name in wanted
        for sizes in [[node["Resources"].get(name, 0) for node in nodes]]
    )
    return (
        f"Asked for {config.workers} rollout workers with {asked} each, and the cluster's "
        f"{len(nodes)} node(s) have {exists}"
    )


def for_worker(config: PoolConfig, avoided: Set[str]) -> dict[str, Any]:
    """Return the options of a worker's actor."""
    resources = demands(config)
    amounts = {"num_cpus": resources.pop("CPU"), "num_gpus": resources.pop("GPU", 0)}
    amounts |= {"memory": resources.pop("memory")} if "memory" in resources else {}
    return {**amounts, "resources": resources, **_away_from(avoided), **_in_order()}


def for_learner(
    config: PoolConfig, rank: int, avoided: Set[str], taken: list[str]
) -> tuple[str, dict[str, Any]]:
    """Return the node of a learner's process, if that is known, and its options.

    It reserves no CPU. If it can, rank 0 stays with the driver, whose node is the last to go.
    """
    options = {"num_cpus": 0, **_in_order()}
    if config.learner_gpus:
        gpus = {"num_gpus": config.learner_gpus, "scheduling_strategy": "SPREAD"}
        return "", {**options, **gpus, **_away_from(avoided)}
    if rank or here() in avoided:
        return spread(config, avoided, taken)
    return here(), {**options, **on(here())}


def spread(config: PoolConfig, avoided: Set[str], taken: list[str]) -> tuple[str, dict[str, Any]]:
    """Return the node and options of an actor that reserves nothing, given the others' nodes.

    They are spread over the nodes that suit workers, and so have the same arithmetic.
    """
    rooms = {n["NodeID"]: _room(config, n["Resources"]) for n in _nodes()}
    able = sorted(rooms.keys() - avoided) or [here()]
    node = max(able, key=lambda node: (rooms[node] / (1 + taken.count(node)), node == here()))
    return node, {"num_cpus": 0, **on(node), **_in_order()}


def on(node: str) -> dict[str, Any]:
    """Return the options that put an actor on a node.

    It reserves a trace of the node's own resource. Ray would start an actor that reserves nothing
    by way of a random node, which may be silent.
    """
    own = (f"node:{each['NodeManagerAddress']}" for each in _nodes() if each["NodeID"] == node)
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    return {"scheduling_strategy": there, "resources": dict.fromkeys(own, LEAST_AMOUNT)}


def here() -> str:
    return ray.get_runtime_context().get_node_id()


def has_gpus(count: float) -> bool:
    return any(node["Resources"].get("GPU", 0) >= count for node in _nodes())


def require_learner_gpus(config: PoolConfig) -> None:
    gpus = config.learner_gpus * config.runtime.learner_processes
    if gpus and not config.on_cluster and not has_gpus(gpus):
        raise InputError(
            f"The learner asks for {gpus:g} GPU, which this machine does not have. "
            "Learn on the CPU, lower runtime.learner_processes, or check the driver and "
            "CUDA_VISIBLE_DEVICES."
        )


def live_nodes() -> dict[str, str]:
    """Return the address of each node that Ray has not yet declared dead."""
    return {node["NodeID"]: node["NodeManagerAddress"] for node in _nodes()}


def raylets() -> dict[str, tuple[str, int]]:
    return {n["NodeID"]: (n["NodeManagerAddress"], n["NodeManagerPort"]) for n in _nodes()}


def exhausted(failures: list[set[str]], limit: int) -> bool:
    """Whether there are `limit` failures, after taking out those that a lost node explains.

    Each failure is the set of nodes that it depended on. Ray takes about 15 s to declare a node
    dead, so the last word waits until each of them has answered or been declared.
    """
    if len(failures) < limit:
        return False
    silent, deadline = set().union(*failures) - {here()}, monotonic() + _VERDICT_S
    answers: dict[Any, str] = {}
    while silent & live_nodes().keys() and monotonic() < deadline:
        answers |= {ask(node, os.getpid): node for node in silent - set(answers.values())}
        sleep(_POLL_S)
        for answer in ray.wait(list(answers), num_returns=len(answers), timeout=0)[0]:
            node = answers.pop(answer)
            with suppress(RayError):
                ray.get(answer)
                silent.remove(node)
    gone = silent - live_nodes().keys()
    failures[:] = [nodes for nodes in failures if not nodes & gone]
    return len(failures) >= limit


def nodes_without_setup(known: Set[str]) -> tuple[dict[str, str], int]:
    """Find more nodes that cannot set up the job, since Ray's error does not say which it was.

    Returns:
        Their addresses by id, and how many nodes are left.
    """
    nodes = {node: address for node, address in live_nodes().items() if node not in known}
    answers = {ask(node, os.getpid): node for node in nodes}
    unfit: dict[str, str] = {}
    deadline = monotonic() + _VERDICT_S
    while answers and not unfit and monotonic() < deadline:
        for answer in ray.wait(list(answers), num_returns=len(answers), timeout=_POLL_S)[0]:
            node = answers.pop(answer)
            try:
                ray.get(answer)
            except RayError as error:
                if isinstance(error, RuntimeEnvSetupError):
                    unfit[node] = nodes[node]
    return unfit, len(nodes) - len(unfit)


def require_reachable(folder: Folder, name: str, timeout_s: float) -> None:
    """Have every other node read a file that this one wrote. A node that is dying is let off."""
    answers = {
        ask(node, Folder.has, folder, name): address
        for node, address in live_nodes().items()
        if node != here()
    }
    for answer in ray.wait(list(answers), num_returns=len(answers), timeout=timeout_s)[0]:
        try:
            reached = ray.get(answer)
        except (InputError, RunError):
            reached = False
        except RayError:
            continue
        if not reached:
            raise InputError(
                f"The node {answers[answer]} cannot reach {folder}. Give --out a URI such as "
                "s3://bucket/folder, or a path on storage that every node mounts."
            )


def ask(node: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Start a call on one node."""
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    return _apply.options(scheduling_strategy=there).remote(function, *arguments)


def do_on(node: str, function: Callable[..., Any], *arguments: Any) -> None:
    """Like `ask`, but on this node it spares the start of a process."""
    if node == here():
        function(*arguments)
    else:
        ask(node, function, *arguments)


@ray.remote(num_cpus=0, max_retries=0)
def _apply(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _room(config: PoolConfig, resources: dict[str, float]) -> int:
    wanted = demands(config)
    return int(min(resources.get(name, 0) / amount + 1e-9 for name, amount in wanted.items()))


def _in_order() -> dict[str, Any]:
    """The processes that a private Ray has started ahead have the variable already."""
    return {} if is_private() else {"runtime_env": {"env_vars": FIXED_ORDER}}


def _away_from(nodes: Set[str]) -> dict[str, Any]:
    return {"label_selector": {"ray.io/node-id": f"!in({','.join(nodes)})"}} if nodes else {}


def _nodes() -> list[dict]:
    return [node for node in ray.nodes() if node["Alive"]]

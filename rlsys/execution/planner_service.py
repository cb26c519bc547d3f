"""Start, find, use and stop planner actors. Import this only once Ray is connected."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayActorError, RayError, RayTaskError

from rlsys.core.errors import InputError, RunError
from rlsys.execution.planner_actor import PlannerActor, QueueFull
from rlsys.planning.request import Answer, Models, Request

DEFAULT_NAME = "planner"
_NAMESPACE = "rlsys-planners"
# An idle autoscaling cluster has to start a machine and pull the image.
_PLACEMENT_TIMEOUT_S = 900.0
_STATUS_TIMEOUT_S = 10.0
_RETRY_AFTER_S = 0.25
# A request that brings the planner down must not do so for ever, at the cost of other clients.
_MOST_CRASHES = 3


class PlannerClient:
    """Asks one planner actor, and asks again when it crashes or its queue is full."""

    def __init__(self, actor: Any, name: str | None = None, timeout_s: float = 1800.0) -> None:
        self._actor, self._name, self._timeout_s = actor, name, timeout_s

    def plan(self, request: Request) -> Answer:
        deadline = time.monotonic() + self._timeout_s
        stored = ray.put(request)
        crashes = 0
        while (left_s := deadline - time.monotonic()) > 0:
            try:
                return _result(self._actor.plan.remote(stored), left_s)
            except (QueueFull, GetTimeoutError):
                time.sleep(_RETRY_AFTER_S)
            except RayError as error:
                crashes += 1
                if crashes > _MOST_CRASHES:
                    raise RunError(
                        f"The planner crashed {crashes} times on the task {request.task!r}. Give "
                        f"it more memory or a smaller model. The last time: {error}"
                    ) from None
                self._await_restart(deadline)
        raise RunError(
            f"The planner gave no answer in {self._timeout_s:g} seconds. See how busy it is with "
            "`rlsys serve list`, and start another or give it more CPUs."
        )

    def status(self) -> dict[str, Any] | None:
        """Return the planner's settings and counts, or None while it is not running."""
        try:
            return ray.get(self._actor.status.remote(), timeout=_STATUS_TIMEOUT_S)
        except (GetTimeoutError, RayActorError):
            return None

    def _await_restart(self, deadline: float) -> None:
        while self.status() is None and time.monotonic() < deadline:
            if self._name is not None and self._name not in _names():
                raise RunError(
                    f"The planner {self._name!r} was stopped before it answered. Start it again "
                    "with `rlsys serve start`."
                )
            time.sleep(_RETRY_AFTER_S)


def start_planner(
    name: str,
    models: Models,
    *,
    cpus: int = 1,
    gpus: float = 0,
    queue: int = 32,
    timeout_s: float = _PLACEMENT_TIMEOUT_S,
) -> PlannerClient:
    """Start a planner that outlives this process, and return once its models are loaded."""
    if not re.fullmatch(r"[\w.-]{1,64}", name):
        raise InputError(f"{name!r} cannot name a planner. Use letters, digits, '.', '-' and '_'.")
    if name in _names():
        raise InputError(f"A planner named {name!r} is running. Stop it, or choose another --name.")
    if gpus:
        probe = ray.remote(num_cpus=cpus, num_gpus=gpus)(_sees_a_gpu).remote()
        if not _once_placed(probe, cpus, gpus, timeout_s):
            raise InputError(
                "The torch on the cluster's GPU node cannot use a GPU, so the planner would run on "
                "the CPU. Install a CUDA build of torch and a driver there, or leave out --gpus."
            )
    actor = _create(models, cpus, gpus, queue, name=name, namespace=_NAMESPACE, lifetime="detached")
    try:
        _once_placed(actor.status.remote(), cpus, gpus, timeout_s)
        _result(actor.load.remote(), None)
    except BaseException as error:
        ray.kill(actor, no_restart=True)
        if isinstance(error, RayError):
            raise RunError(f"The planner could not start: {error}") from None
        raise
    return PlannerClient(actor, name)


def find_planner(name: str = DEFAULT_NAME) -> PlannerClient | None:
    try:
        return PlannerClient(ray.get_actor(name, namespace=_NAMESPACE), name)
    except ValueError:
        return None


def require_planner(name: str) -> PlannerClient:
    if (client := find_planner(name)) is None:
        raise _missing(name)
    return client


def list_planners() -> list[dict[str, Any]]:
    statuses = {name: client.status() for name in _names() if (client := find_planner(name))}
    return [
        {"name": name, "state": "running" if status else "restarting", **(status or {})}
        for name, status in statuses.items()
    ]


def stop_planner(name: str) -> None:
    if name not in _names():
        raise _missing(name)
    ray.kill(ray.get_actor(name, namespace=_NAMESPACE), no_restart=True)


@contextmanager
def temporary_planner(models: Models) -> Iterator[PlannerClient]:
    """Yield a planner that reserves no CPU, so that it starts however full the cluster is."""
    actor = _create(models, cpus=0, gpus=0, queue=1)
    try:
        yield PlannerClient(actor)
    finally:
        ray.kill(actor, no_restart=True)


def _create(models: Models, cpus: int, gpus: float, queue: int, **options: Any) -> Any:
    actor_class = ray.remote(PlannerActor).options(
        num_cpus=cpus, num_gpus=gpus, max_restarts=-1, **options
    )
    return actor_class.remote(models, cpus, gpus, queue)


def _sees_a_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def _once_placed(call: Any, cpus: int, gpus: float, timeout_s: float) -> Any:
    """Wait for a call that needs room. No node need fit yet, since an autoscaler may add one."""

    def shortage() -> str:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return (
            f"a node with {cpus} CPUs and {gpus:g} GPUs free for the planner. The largest have "
            f"{max(node.get('CPU', 0) for node in nodes):g} CPUs and "
            f"{max(node.get('GPU', 0) for node in nodes):g} GPUs"
        )

    if not ray.wait([call], timeout=(first_s := min(timeout_s, _STATUS_TIMEOUT_S)))[0]:
        logging.getLogger("rlsys").warning(
            f"Waiting up to {timeout_s:g} s for {shortage()}. If the cluster cannot grow, press "
            "Ctrl-C and ask for less."
        )
        if not ray.wait([call], timeout=timeout_s - first_s)[0]:
            raise InputError(f"Gave up waiting for {shortage()}. Ask for less, or add a node.")
    return _result(call, None)


def _result(reference: Any, timeout_s: float | None) -> Any:
    """Wait for a call, and raise what it raised as itself, without the actor's traceback."""
    try:
        return ray.get(reference, timeout=timeout_s)
    except RayTaskError as error:
        if isinstance(error.cause, InputError | RunError | QueueFull):
            raise error.cause from None
        raise RunError(f"The planner failed: {error}") from None


def _names() -> list[str]:
    actors = ray.util.list_named_actors(all_namespaces=True)
    return sorted(actor["name"] for actor in actors if actor["namespace"] == _NAMESPACE)


def _missing(name: str) -> InputError:
    running = f"These are: {', '.join(names)}." if (names := _names()) else "None is."
    return InputError(
        f"No planner named {name!r} is running on this cluster. {running} "
        "Start one with `rlsys serve start`."
    )

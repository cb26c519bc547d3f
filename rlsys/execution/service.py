"""A named actor that outlives its starter and answers requests one at a time, in order.

Import this only once Ray is connected.
"""

import asyncio
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar, Self

import ray
from ray.exceptions import GetTimeoutError, RayActorError, RayError, RayTaskError

from rlsys.cluster.private import restore_home
from rlsys.core.errors import InputError, RunError

# An idle autoscaling cluster has to start a machine and pull the image.
_PLACEMENT_TIMEOUT_S = 900.0
_ANSWER_TIMEOUT_S = 1800.0
_STATUS_TIMEOUT_S = 10.0
_RETRY_AFTER_S = 0.25
# A request that crashes the actor must not do so for ever, at the cost of other clients.
_MOST_CRASHES = 3

#: Builds the served object, given the CPUs and GPUs that its actor has reserved.
Factory = Callable[[int, float], Any]


class _QueueFull(Exception):
    """The request was not queued. Send it again later."""


class ServiceActor:
    """Its methods are coroutines, so it reports its status and refuses requests while it works."""

    def __init__(self, factory: Factory, settings: dict[str, Any]) -> None:
        restore_home()
        self._served = cache(lambda: factory(settings["cpus"], settings["gpus"]))
        self._status = {**settings, "pending": 0, "answered": 0, "pid": os.getpid()}
        self._thread = ThreadPoolExecutor(max_workers=1)

    async def load(self) -> None:
        """Build and load the served object now. After a restart, the first request does."""
        await asyncio.wrap_future(self._thread.submit(lambda: self._served().load()))

    async def ask(self, method: str, request: Any) -> Any:
        if self._status["pending"] >= self._status["queue"]:
            raise _QueueFull
        self._status["pending"] += 1
        try:
            queued = self._thread.submit(lambda: getattr(self._served(), method)(request))
            answer = await asyncio.wrap_future(queued)
        finally:
            self._status["pending"] -= 1
        self._status["answered"] += 1
        return answer

    async def status(self) -> dict[str, Any]:
        return dict(self._status)


class Service:
    """The client of one actor. Each subclass is a kind of service, with names of its own."""

    #: What messages call this kind of service.
    KIND: ClassVar[str]

    def __init__(self, actor: Any, name: str | None = None) -> None:
        self._actor, self._name = actor, name

    @classmethod
    def start(
        cls, name: str, factory: Factory, about: dict[str, Any], cpus: int, gpus: float, queue: int
    ) -> Self:
        """Start a service, and return once it has loaded. Its status begins with `about`."""
        kind = cls.KIND
        if not re.fullmatch(r"[\w.-]{1,64}", name):
            raise InputError(
                f"{name!r} cannot name a {kind}. Use letters, digits, '.', '-' and '_'."
            )
        if name in cls.names():
            raise InputError(
                f"A {kind} named {name!r} is running. Stop it, or choose another --name."
            )
        if gpus:
            probe = ray.remote(num_cpus=cpus, num_gpus=gpus)(_sees_a_gpu).remote()
            if not cls._once_placed(probe, cpus, gpus):
                raise InputError(
                    f"The torch on the cluster's GPU node cannot use a GPU, so the {kind} would "
                    "run on the CPU. Install a CUDA build of torch and a driver there, or leave "
                    "out --gpus."
                )
        settings = {**about, "cpus": cpus, "gpus": gpus, "queue": queue}
        actor = _create(factory, settings, name=name, namespace=cls._space(), lifetime="detached")
        try:
            cls._once_placed(actor.status.remote(), cpus, gpus)
            cls._result(actor.load.remote(), None)
        except BaseException as error:
            ray.kill(actor)
            if isinstance(error, RayError):
                raise RunError(f"The {kind} could not start: {error}") from None
            raise
        return cls(actor, name)

    @classmethod
    @contextmanager
    def temporary(cls, factory: Factory) -> Iterator[Self]:
        """Yield a service that reserves no CPU, so that it starts however full the cluster is."""
        actor = _create(factory, {"cpus": 0, "gpus": 0, "queue": 1})
        try:
            yield cls(actor)
        finally:
            ray.kill(actor)

    @classmethod
    def names(cls) -> list[str]:
        actors = ray.util.list_named_actors(all_namespaces=True)
        return sorted(actor["name"] for actor in actors if actor["namespace"] == cls._space())

    @classmethod
    def find(cls, name: str) -> Self | None:
        try:
            return cls(ray.get_actor(name, namespace=cls._space()), name)
        except ValueError:
            return None

    @classmethod
    def require(cls, name: str) -> Self:
        if name in (names := cls.names()) and (service := cls.find(name)):
            return service
        running = f"These are: {', '.join(names)}." if names else "None is."
        raise InputError(
            f"No {cls.KIND} named {name!r} is running on this cluster. {running} "
            "Start one with `rlsys serve start`."
        )

    @classmethod
    def statuses(cls) -> list[dict[str, Any]]:
        found = {name: each.status() for name in cls.names() if (each := cls.find(name))}
        return [
            {"name": name, "state": "running" if status else "restarting", **(status or {})}
            for name, status in found.items()
        ]

    def ask(self, method: str, request: Any, label: str) -> Any:
        """Return the served object's `method(request)`. Retry after a crash or a full queue."""
        deadline = time.monotonic() + _ANSWER_TIMEOUT_S
        stored, crashes = ray.put(request), 0
        while (left_s := deadline - time.monotonic()) > 0:
            try:
                return self._result(self._actor.ask.remote(method, stored), left_s)
            except (_QueueFull, GetTimeoutError):
                time.sleep(_RETRY_AFTER_S)
            except RayError as error:
                crashes += 1
                if crashes > _MOST_CRASHES:
                    raise RunError(
                        f"The {self.KIND} crashed {crashes} times on {label}. Give it more memory "
                        f"or a smaller model. The last time: {error}"
                    ) from None
                self._await_restart(deadline)
        raise RunError(
            f"The {self.KIND} gave no answer in {_ANSWER_TIMEOUT_S:g} seconds. See how busy it is "
            "with `rlsys serve list`, and start another or give it more CPUs."
        )

    def status(self) -> dict[str, Any] | None:
        """Return the service's settings and counts, or None while its actor is not running."""
        try:
            return ray.get(self._actor.status.remote(), timeout=_STATUS_TIMEOUT_S)
        except (GetTimeoutError, RayActorError):
            return None

    def stop(self) -> None:
        ray.kill(self._actor)

    def _await_restart(self, deadline: float) -> None:
        while self.status() is None and time.monotonic() < deadline:
            if self._name is not None and self._name not in self.names():
                raise RunError(
                    f"The {self.KIND} {self._name!r} was stopped before it answered. Start it "
                    "again with `rlsys serve start`."
                )
            time.sleep(_RETRY_AFTER_S)

    @classmethod
    def _space(cls) -> str:
        return f"rlsys-{cls.KIND}s"

    @classmethod
    def _once_placed(cls, call: Any, cpus: int, gpus: float) -> Any:
        """Wait for a call that needs room. No node need fit yet: an autoscaler may add one."""

        def shortage() -> str:
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            return (
                f"a node with {cpus} CPUs and {gpus:g} GPUs free for the {cls.KIND}. The largest "
                f"have {max(node.get('CPU', 0) for node in nodes):g} CPUs and "
                f"{max(node.get('GPU', 0) for node in nodes):g} GPUs"
            )

        if not ray.wait([call], timeout=_STATUS_TIMEOUT_S)[0]:
            logging.getLogger("rlsys").warning(
                f"Waiting up to {_PLACEMENT_TIMEOUT_S:g} s for {shortage()}. If the cluster cannot "
                "grow, press Ctrl-C and ask for less."
            )
            if not ray.wait([call], timeout=_PLACEMENT_TIMEOUT_S - _STATUS_TIMEOUT_S)[0]:
                raise InputError(f"Gave up waiting for {shortage()}. Ask for less, or add a node.")
        return cls._result(call, None)

    @classmethod
    def _result(cls, reference: Any, timeout_s: float | None) -> Any:
        """Wait for a call, and raise what it raised as itself, without the actor's traceback."""
        try:
            return ray.get(reference, timeout=timeout_s)
        except RayTaskError as error:
            if isinstance(error.cause, InputError | RunError | _QueueFull):
                raise error.cause from None
            raise RunError(f"The {cls.KIND} failed: {error}") from None


def _create(factory: Factory, settings: dict[str, Any], **options: Any) -> Any:
    options |= {"num_cpus": settings["cpus"], "num_gpus": settings["gpus"], "max_restarts": -1}
    return ray.remote(ServiceActor).options(**options).remote(factory, settings)


def _sees_a_gpu() -> bool:
    import torch

    return torch.cuda.is_available()

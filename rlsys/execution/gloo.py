"""A group of several learner processes, on torch.distributed's gloo."""

from datetime import timedelta
from functools import cached_property
from time import sleep
from typing import Any

import numpy as np
import ray
import torch
from torch import distributed

from rlsys.core.data import plain_copy
from rlsys.core.trees import tree_from_bytes, tree_to_bytes
from rlsys.execution import key_values
from rlsys.execution.collective import LearnerGroup

#: The driver enforces the time limits, and replaces the processes that wait for a lost one.
_TIMEOUT = timedelta(days=14)
_POLL_S = 0.01


class _Addresses(distributed.Store):
    """Where the ranks find each other. A TCPStore would listen on every interface, and use DNS."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self.written: list[str] = []

    def set(self, key: str, value: Any) -> None:
        self.written.append(f"{self._name}/{key}")
        key_values.put(self.written[-1], value)

    def get(self, key: str) -> bytes:
        while (value := key_values.get(f"{self._name}/{key}")) is None:
            sleep(_POLL_S)
        return value

    def wait(self, keys: list[str], timeout: Any = None) -> None:
        for key in keys:
            self.get(key)


class GlooGroup(LearnerGroup):
    """The processes that are given the same `name` connect at their first exchange."""

    def __init__(self, name: str, rank: int, size: int) -> None:
        self.name, self.rank, self.size = name, rank, size
        self._addresses = _Addresses(name)

    def all_gather(self, array: np.ndarray) -> list[np.ndarray]:
        gathered = np.empty((self.size, *array.shape), array.dtype)
        gathered[self.rank] = array
        self._exchange([*gathered.reshape(self.size, array.size).view(np.uint8)])
        return [gathered[rank, ...] for rank in range(self.size)]

    def all_gather_objects(self, value: Any) -> list[Any]:
        data = np.frombuffer(tree_to_bytes(plain_copy(value, "What is gathered"), 1), np.uint8)
        buffers = [np.empty(int(size), np.uint8) for size in self.all_gather(np.array(len(data)))]
        buffers[self.rank][:] = data
        self._exchange(buffers)
        return [tree_from_bytes(buffer.tobytes(), "message", 1) for buffer in buffers]

    def _exchange(self, buffers: list[np.ndarray]) -> None:
        """Send this rank's bytes to each of the others, and fill their buffers.

        This takes one round of messages, where gloo's own all-gather takes one for each rank.
        """
        if not len(buffers[self.rank]):
            return
        self.exchanges, self.sent_bytes = (
            self.exchanges + 1,
            self.sent_bytes + len(buffers[self.rank]),
        )
        group, tensors = self._group, [torch.from_numpy(buffer) for buffer in buffers]
        others = [(self.rank + step) % self.size for step in range(1, self.size)]
        transfers = [group.recv([tensors[other]], other, 0) for other in others]
        transfers += [group.send([tensors[self.rank]], other, 0) for other in others]
        for transfer in transfers:
            transfer.wait()
        while self._addresses.written:  # Every rank has read them by now.
            key_values.remove(self._addresses.written.pop())

    @cached_property
    def _group(self) -> Any:
        gloo: Any = distributed.ProcessGroupGloo
        options = gloo._Options()
        options._devices = [gloo.create_device(hostname=ray.util.get_node_ip_address())]
        options._timeout, options._threads = _TIMEOUT, 1
        return gloo(self._addresses, self.rank, self.size, options)

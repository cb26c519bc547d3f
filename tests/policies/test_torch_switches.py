import os

import numpy as np
import torch

from rlsys.policies.torch_networks import TorchNetwork


def switches():
    return (
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cudnn.benchmark,
        os.environ.get("CUBLAS_WORKSPACE_CONFIG"),
    )


def test_a_device_computes_deterministically_and_the_program_keeps_its_switches(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    network, seen = TorchNetwork(lambda: torch.nn.Linear(2, 1)), []
    network.move_to("cpu:0")  # Any name but "cpu" is treated as a GPU is.
    network.module.register_forward_hook(lambda *_: seen.append(switches()))
    network.module.weight.register_hook(lambda _: seen.append(switches()))
    outputs, backward = network.differentiate(np.ones((3, 2), np.float32), np.ones(3, bool))
    assert switches() == (False, True, None)
    assert backward(np.ones_like(outputs)).tolist() == [3, 3, 3]
    assert switches() == (False, True, None)
    assert seen == [(True, False, ":4096:8")] * 2

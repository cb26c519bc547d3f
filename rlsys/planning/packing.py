"""Faster float32 inference on CPUs: lay each weight matrix out once for oneDNN."""

import ctypes
import sys
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D


class _PackedLinear(torch.nn.Module):
    """The default kernel rearranges the weights on every call, which dominates small batches."""

    def __init__(self, weight: Any, bias: Any) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), 16)
        self.bias = bias
        # Some models look at a layer's weight for its type and device.
        self.weight = torch.empty(0)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        count = len(rows)
        # oneDNN compiles and keeps a kernel for each shape, so row counts are rounded up to a few.
        if spare := -count % (1 << max(count.bit_length() - 4, 0)):
            rows = torch.nn.functional.pad(rows, (0, 0, 0, spare))
        outputs = torch.ops.mkldnn._linear_pointwise(rows, self._packed, self.bias, "none", [], "")
        return outputs[:count].view(*inputs.shape[:-1], -1)


def pack_linear_layers(model: torch.nn.Module) -> None:
    """Replace the linear layers of a model on the CPU. Results change by rounding only."""
    if next(model.parameters()).device.type != "cpu":
        return
    if not hasattr(torch.ops.mkldnn, "_reorder_linear_weight"):  # Builds without oneDNN.
        return
    for parent in [module for module in model.modules() if any(module.children())]:
        # State-space layers multiply by their children's weights themselves.
        if hasattr(parent, "conv1d"):
            continue
        for name, layer in list(parent.named_children()):
            if type(layer) is torch.nn.Linear:
                setattr(parent, name, _PackedLinear(layer.weight, layer.bias))
            elif type(layer) is Conv1D:
                setattr(parent, name, _PackedLinear(layer.weight.T, layer.bias))


def release_free_memory() -> None:
    """Hand freed pages back. oneDNN's kernels lie among them, so glibc would keep gigabytes."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)

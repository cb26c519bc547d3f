"""Faster float32 inference on CPUs: lay each weight matrix out once for oneDNN."""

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
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, "none", [], "")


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

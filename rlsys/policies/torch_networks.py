"""The bodies that run on torch: convolutional, recurrent, and the user's own."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlsys.core.errors import InputError
from rlsys.policies.encoders import Encoder, convolutions
from rlsys.policies.network import Backward, chunks, unflatten

Prepare = Callable[[np.ndarray], np.ndarray]
_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"


@contextmanager
def deterministic_on(device: str) -> Iterator[None]:
    """Have a GPU take kernels that always give the same bits.

    The switches are the whole process's, which may be the user's program, so they are put back.
    """
    with ExitStack() as stack:
        if device != "cpu":
            cudnn = torch.backends.cudnn
            stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
            stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
            if _WORKSPACE in os.environ:
                stack.callback(os.environ.__setitem__, _WORKSPACE, os.environ[_WORKSPACE])
            else:
                stack.callback(os.environ.pop, _WORKSPACE)
            os.environ[_WORKSPACE], cudnn.benchmark = ":4096:8", False
            torch.set_deterministic_debug_mode("error")
        yield


class TorchNetwork:
    """A module without memory. It stays in evaluation mode, since dropout would be unseeded."""

    _CHUNK = 64

    def __init__(self, build: Callable[[], nn.Module], prepare: Prepare = np.asarray) -> None:
        """Args: `prepare` makes floats of inputs. Images stay bytes until then, to save memory."""
        self._build, self._prepare, self._device = build, prepare, "cpu"
        self._module = self._seeded(0)
        self._tensors = _float_tensors(self._module)
        self.shapes = {name: tuple(tensor.shape) for name, tensor in self._tensors.items()}

    @property
    def module(self) -> nn.Module:
        return self._module

    def move_to(self, device: str) -> None:
        """Compute on a device from now on, with kernels that always give the same bits."""
        if isinstance(self._module, Convolutional):  # Its backward pass is a third quicker so.
            self._module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._device, self._tensors = device, _float_tensors(self._module.to(device))

    def initial(self, generator: np.random.Generator) -> np.ndarray:
        tensors = _float_tensors(self._seeded(int(generator.integers(2**63))))
        return torch.cat([tensor.detach().reshape(-1) for tensor in tensors.values()]).numpy()

    def load(self, weights: np.ndarray) -> None:
        with torch.no_grad():
            for name, part in unflatten(weights, self.shapes).items():
                self._tensors[name].copy_(torch.from_numpy(part))

    def reset(self, episodes: int) -> None:
        self.hidden_state = np.zeros((episodes, 0), np.float32)

    def step(self, inputs: np.ndarray, live: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return self._module(self._tensor(inputs)).numpy()

    def outputs(self, inputs: np.ndarray, mask: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            parts = [self.differentiate(inputs[rows], mask)[0] for rows in self._pieces(inputs)]
        return np.concatenate(parts)

    def gradients(
        self, inputs: np.ndarray, mask: np.ndarray, slopes: Sequence[np.ndarray]
    ) -> np.ndarray:
        size = sum(tensor.numel() for tensor in self._tensors.values())
        totals = np.zeros((len(slopes), size), np.float32)
        for rows in self._pieces(inputs):
            _, backward = self.differentiate(inputs[rows], mask)
            for slope, total in zip(slopes, totals, strict=True):
                total += backward(slope[rows])
        return totals

    def differentiate(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray | None = None
    ) -> tuple[np.ndarray, Backward]:
        with deterministic_on(self._device):
            outputs = self._forward(inputs, mask, hidden_state)

        def backward(slope: np.ndarray) -> np.ndarray:
            tensors = list(self._tensors.values())
            learned = [tensor for tensor in tensors if tensor.requires_grad]
            given = torch.from_numpy(slope).to(self._device)
            with deterministic_on(self._device):
                found = iter(
                    torch.autograd.grad(
                        outputs, learned, given, retain_graph=True, materialize_grads=True
                    )
                )
            parts = [next(found) if t.requires_grad else torch.zeros_like(t) for t in tensors]
            return torch.cat([part.reshape(-1) for part in parts]).cpu().numpy()

        return outputs.detach().cpu().numpy(), backward

    def _forward(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray | None
    ) -> Tensor:
        return self._module(self._tensor(inputs))

    def _pieces(self, inputs: np.ndarray) -> Iterable[slice]:
        return chunks(
            len(inputs), self._CHUNK * (1 if inputs.ndim > 2 or inputs.dtype.names else 32)
        )

    def _tensor(self, inputs: np.ndarray) -> Tensor:
        return self._on_device(self._prepare(inputs))

    def _on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def _seeded(self, seed: int) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self._build().eval()


class RecurrentNetwork(TorchNetwork):
    """A GRU, trained by backpropagation through time."""

    def __init__(
        self,
        inputs: int | Callable[[], Encoder],
        hidden: Sequence[int],
        outputs: int,
        prepare: Prepare = np.asarray,
    ) -> None:
        """Args: `inputs` is their width, or else what builds their encoder."""
        super().__init__(lambda: _Recurrent(inputs, hidden, outputs), prepare)
        self._width = hidden[0]
        # There is nothing here that training mode changes, and cuDNN differentiates in no other.
        self._module.train()

    def reset(self, episodes: int) -> None:
        self.hidden_state = np.zeros((episodes, self._width), np.float32)

    def step(self, inputs: np.ndarray, live: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            outputs, hidden_state = self._module(
                self._encoded(inputs)[None], self._on_device(self.hidden_state[None, live])
            )
        self.hidden_state[live] = hidden_state[0].numpy()
        return outputs[0].numpy()

    def _forward(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray | None
    ) -> Tensor:
        encoded, taken = self._encoded(inputs), self._on_device(mask)
        padded = encoded.new_zeros(*mask.shape, encoded.shape[1])
        padded[taken] = encoded
        start = None if hidden_state is None else self._on_device(hidden_state[None])
        return self._module(padded, start)[0][taken]

    def _encoded(self, inputs: np.ndarray) -> Tensor:
        return self._module.get_submodule("encoder")(self._tensor(inputs))

    def _pieces(self, inputs: np.ndarray) -> Iterable[slice]:
        return [slice(None)]


class _Recurrent(nn.Module):
    def __init__(self, inputs: Any, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.encoder: Any = inputs() if callable(inputs) else nn.Identity()
        inputs = self.encoder.width if callable(inputs) else inputs
        self.memory = nn.GRU(inputs, hidden[0])
        # The head also sees the input, so reacting needs no path through the memory.
        self.head = _dense([hidden[0] + inputs, *hidden[1:]], outputs, nn.Tanh)

    def forward(self, inputs: Tensor, hidden_state: Tensor | None) -> tuple[Tensor, Tensor]:
        remembered, last = self.memory(inputs, hidden_state)
        return self.head(torch.cat([remembered, inputs], dim=-1)), last


class Convolutional(nn.Module):
    """Takes images with their channels first or last, whichever side is shorter."""

    def __init__(self, shape: tuple[int, ...], hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        self._channels_last = shape[2] < shape[0]
        channels, height, width = (shape[2], *shape[:2]) if self._channels_last else shape
        self.features, size = convolutions(channels, height, width)
        self.head = _dense([size, *hidden], outputs, nn.ReLU)

    def forward(self, images: Tensor) -> Tensor:
        if self._channels_last:
            images = images.permute(0, 3, 1, 2)
        return self.head(self.features(images).flatten(1))


def encoded(encoder: Encoder, hidden: Sequence[int], outputs: int) -> nn.Module:
    return nn.Sequential(encoder, _dense([encoder.width, *hidden], outputs, nn.ReLU))


def user_network(
    build: Callable[..., nn.Module],
    name: str,
    shape: tuple[int, ...],
    outputs: int,
    prepare: Prepare,
) -> TorchNetwork:
    try:
        network = TorchNetwork(lambda: build(shape, outputs), prepare)
        found = network.step(np.zeros((2, *shape), np.float32), np.arange(2)).shape
        if found != (2, outputs) or not network.shapes:
            raise ValueError(f"it has no weights, or gave the shape {found} for two observations")
    except Exception as error:
        raise InputError(
            f"Cannot use policy.body = {name!r}: {error}. Called with ({shape}, {outputs}), it "
            f"must return a torch module from [N, *{shape}] to [N, {outputs}]."
        ) from error
    return network


def _dense(sizes: Sequence[int], outputs: int, activation: type[nn.Module]) -> nn.Sequential:
    layers = nn.Sequential()
    for fan_in, fan_out in pairwise(sizes):
        layers.extend([nn.Linear(fan_in, fan_out), activation()])
    last = nn.Linear(sizes[-1], outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return layers.append(last)


def _float_tensors(module: nn.Module) -> dict[str, Tensor]:
    tensors = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    return {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}

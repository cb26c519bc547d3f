"""The networks that run on torch: any module, and the convolutional and recurrent ones."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from threading import Lock, get_ident
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from rlsys.core.errors import InputError
from rlsys.job.policy import PolicyConfig
from rlsys.policies.encoders import Encoder, convolutions
from rlsys.policies.network import BackwardParts, Network, chunks, unflatten
from rlsys.policies.preprocessor import Preprocessor
from rlsys.policies.spec import PolicySpec

Prepare = Callable[[np.ndarray], np.ndarray]
#: This many images are scaled at a time, which fit a processor's cache.
_CACHED_IMAGES = 4
_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"
_switches, _switching, _users = ExitStack(), Lock(), set[int]()


@contextmanager
def deterministic_on(device: str) -> Iterator[None]:
    """Have a GPU take kernels that always give the same bits.

    The switches are the whole process's, which may be the user's program, so the last thread to
    leave puts them back.
    """
    if device == "cpu":
        yield
        return
    with _switching:
        if not _users:
            cudnn, undo = torch.backends.cudnn, _switches.callback
            undo(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
            undo(setattr, cudnn, "benchmark", cudnn.benchmark)
            if _WORKSPACE in os.environ:
                undo(os.environ.__setitem__, _WORKSPACE, os.environ[_WORKSPACE])
            else:
                undo(os.environ.pop, _WORKSPACE)
            os.environ[_WORKSPACE], cudnn.benchmark = ":4096:8", False
            torch.set_deterministic_debug_mode("error")
        _users.add(get_ident())
    try:
        yield
    finally:
        with _switching:
            _users.remove(get_ident())
            if not _users:
                _switches.close()


class TorchNetwork(Network):
    """A feed-forward module. It stays in evaluation mode, since dropout would be unseeded."""

    _CHUNK = 64

    def __init__(self, build: Callable[[], nn.Module], prepare: Prepare = np.asarray) -> None:
        """Args: `prepare` makes floats of inputs. Images stay bytes until then, to save memory."""
        self._build, self._prepare, self._device = build, prepare, "cpu"
        self.module = self._seeded(0)
        self._tensors = _float_tensors(self.module)
        self.shapes = {name: tuple(tensor.shape) for name, tensor in self._tensors.items()}

    def move_to(self, device: str) -> None:
        """Compute on a device from now on, with kernels that always give the same bits."""
        self._device, self._tensors = device, _float_tensors(self.module.to(device))

    def to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def to_host(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def concatenate(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(tuple(parts))

    def initial(self, generator: np.random.Generator) -> np.ndarray:
        tensors = _float_tensors(self._seeded(int(generator.integers(2**63))))
        return torch.cat([tensor.detach().reshape(-1) for tensor in tensors.values()]).numpy()

    def load(self, weights: Any) -> None:
        """Take an array, or a tensor on the network's device."""
        with torch.no_grad():
            for name, part in unflatten(weights, self.shapes).items():
                self._tensors[name].copy_(torch.as_tensor(part))

    def step(self, inputs: np.ndarray, live: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return self.module(self._tensor(inputs)).numpy()

    def outputs(self, inputs: np.ndarray, mask: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            parts = [self.differentiate(inputs[rows], mask)[0] for rows in self._pieces(inputs)]
        return np.concatenate(parts)

    def differentiate_parts(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray | None = None
    ) -> tuple[np.ndarray, BackwardParts]:
        with deterministic_on(self._device):
            outputs = self._forward(inputs, mask, hidden_state)

        def backward(upstream: np.ndarray) -> list[Tensor]:
            tensors = list(self._tensors.values())
            learned = [tensor for tensor in tensors if tensor.requires_grad]
            given = self.to_device(upstream)
            with deterministic_on(self._device):
                found = iter(
                    torch.autograd.grad(
                        outputs, learned, given, retain_graph=True, materialize_grads=True
                    )
                )
            parts = [next(found) if t.requires_grad else torch.zeros_like(t) for t in tensors]
            return [part.reshape(-1) for part in parts]

        return self.to_host(outputs.detach()), backward

    def on_tensors(self, weights: dict[str, Any], inputs: Any) -> Any:
        """A recurrent network takes and returns a pair, whose second part is the hidden state."""
        # Buffers and frozen parameters lie among the weights, but get no gradient.
        given = {k: w if self._tensors[k].requires_grad else w.detach() for k, w in weights.items()}
        return torch.func.functional_call(self.module, given, inputs)

    def as_tensor(self, inputs: np.ndarray) -> Tensor:
        """Return what the module takes, as a tensor that later calls leave alone."""
        return self._tensor(inputs)

    def _forward(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray | None
    ) -> Tensor:
        return self.module(self._tensor(inputs))

    def _pieces(self, inputs: np.ndarray) -> Iterable[slice]:
        return chunks(
            len(inputs), self._CHUNK * (1 if inputs.ndim > 2 or inputs.dtype.names else 32)
        )

    def _tensor(self, inputs: np.ndarray) -> Tensor:
        return self.to_device(self._prepare(inputs))

    def _seeded(self, seed: int) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self._build().eval()


class ImageNetwork(TorchNetwork):
    """The plain convolutions. Images reach the device as bytes, and are scaled there.

    After `move_to`, a backward pass must come before the next forward pass.
    """

    def __init__(self, preprocessor: Preprocessor, config: PolicyConfig, outputs: int) -> None:
        shape = preprocessor.shape
        super().__init__(lambda: Convolutional(shape, config, outputs), preprocessor.floats)
        self._preprocessor, self._trains = preprocessor, False
        #: The preprocessor's gain, and the tensors that were made of its scaling.
        self._scaling: tuple[Any, ...] = (None,)
        self._floats = torch.empty(0)

    def move_to(self, device: str) -> None:
        """With each pixel's channels side by side, the backward pass takes half as long."""
        self.module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._trains = True
        super().move_to(device)

    def as_tensor(self, inputs: np.ndarray) -> Tensor:
        tensor, self._floats = self._tensor(inputs), torch.empty(0)
        return tensor

    def _tensor(self, inputs: np.ndarray) -> Tensor:
        if not self._trains or inputs.dtype != np.uint8:
            return super()._tensor(inputs)
        darkest, gain = self._preprocessor.image_scaling
        if self._scaling[0] is not gain:
            pair = (each.astype(np.float32)[None] for each in (-darkest * gain, gain))
            self._scaling = gain, *map(self._in_memory_order, pair)
        images = self._in_memory_order(inputs)
        # New memory of this size takes longer to map than to fill, so every call uses the same.
        if len(self._floats) < len(images):
            self._floats = torch.empty_like(images, dtype=torch.float32)
        floats, size = self._floats[: len(images)], _CACHED_IMAGES if images.is_cpu else len(images)
        for some, scaled in zip(images.split(size), floats.split(size), strict=True):
            torch.addcmul(self._scaling[1], scaled.copy_(some), self._scaling[2], out=scaled)
        return floats

    def _in_memory_order(self, images: np.ndarray) -> Tensor:
        if self.module.channels_last:
            return self.to_device(images)
        count, channels, height, width = images.shape
        # OpenCV interleaves planes several times faster than NumPy or torch.
        merged = cv2.merge([plane.reshape(-1, width) for plane in images.swapaxes(0, 1)])
        return self.to_device(merged.reshape(count, height, width, channels)).permute(0, 3, 1, 2)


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
        self.hidden_width = hidden[0]
        # There is nothing here that training mode changes, and cuDNN differentiates in no other.
        self.module.train()

    def step(self, inputs: np.ndarray, live: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            hidden_state = self.to_device(self.hidden_state[live])
            outputs, hidden_state = self.module(self._tensor(inputs), hidden_state)
        self.hidden_state[live] = hidden_state.numpy()
        return outputs.numpy()

    def _forward(
        self, inputs: np.ndarray, mask: np.ndarray, hidden_state: np.ndarray | None
    ) -> Tensor:
        module: Any = self.module
        encoded, taken = module.encoder(self._tensor(inputs)), self.to_device(mask)
        padded = encoded.new_zeros(*mask.shape, encoded.shape[1])
        padded[taken] = encoded
        start = None if hidden_state is None else self.to_device(hidden_state[None])
        return module.unroll(padded, start)[0][taken]

    def _pieces(self, inputs: np.ndarray) -> Iterable[slice]:
        return [slice(None)]


class _Recurrent(nn.Module):
    def __init__(self, inputs: Any, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.encoder: Any = inputs() if callable(inputs) else nn.Identity()
        inputs = self.encoder.width if callable(inputs) else inputs
        # Stored weights go by the names of these attributes.
        self.memory = nn.GRU(inputs, hidden[0])
        # The last layers also see the input, so reacting needs no path through the GRU.
        self.head = dense_layers([hidden[0] + inputs, *hidden[1:]], outputs, nn.Tanh)

    def forward(self, inputs: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step of [N, ...] inputs. Return the outputs and the next hidden state."""
        outputs, hidden_state = self.unroll(self.encoder(inputs)[None], hidden_state[None])
        return outputs[0], hidden_state[0]

    def unroll(self, inputs: Tensor, hidden_state: Tensor | None) -> tuple[Tensor, Tensor]:
        states, last = self.memory(inputs, hidden_state)
        return self.head(torch.cat([states, inputs], dim=-1)), last


class Convolutional(nn.Module):
    """Takes images with their channels first or last, whichever side is shorter."""

    def __init__(self, shape: tuple[int, ...], config: PolicyConfig, outputs: int) -> None:
        super().__init__()
        self.channels_last = shape[2] < shape[0]
        channels, height, width = (shape[2], *shape[:2]) if self.channels_last else shape
        self.features, size = convolutions(channels, height, width, config.convolutions)
        self.head = dense_layers([size, *config.hidden], outputs, nn.ReLU, config.layer_norm)

    def forward(self, images: Tensor) -> Tensor:
        if self.channels_last:
            images = images.permute(0, 3, 1, 2)
        return self.head(self.features(images).flatten(1))


def build_torch_network(spec: PolicySpec, preprocessor: Preprocessor, outputs: int) -> TorchNetwork:
    body, hidden, norm = spec.config.body, spec.config.hidden, spec.config.layer_norm
    shape, prepare = preprocessor.shape, preprocessor.floats
    if pictures := list(preprocessor.pictures.values()):
        encoder = partial(Encoder, preprocessor.vector_widths(), pictures)
        if body == "recurrent":
            return RecurrentNetwork(encoder, hidden, outputs, prepare)
        return TorchNetwork(lambda: _with_layers(encoder(), hidden, outputs, norm), prepare)
    if body == "recurrent":
        return RecurrentNetwork(preprocessor.width, hidden, outputs)
    if body == "mlp":
        return TorchNetwork(
            lambda: dense_layers([preprocessor.width, *hidden], outputs, nn.ReLU, norm)
        )
    if len(shape) != 3:
        raise InputError(
            f'policy.body = "cnn" needs images, but observations have the shape {shape}. Use "mlp".'
        )
    return ImageNetwork(preprocessor, spec.config, outputs)


def _with_layers(encoder: Encoder, hidden: Sequence[int], outputs: int, norm: bool) -> nn.Module:
    return nn.Sequential(encoder, dense_layers([encoder.width, *hidden], outputs, nn.ReLU, norm))


def dense_layers(
    sizes: Sequence[int], outputs: int, activation: type[nn.Module], norm: bool = False
) -> nn.Sequential:
    layers = nn.Sequential()
    for fan_in, fan_out in pairwise(sizes):
        normalising = [nn.LayerNorm(fan_out)] if norm else []
        layers.extend([nn.Linear(fan_in, fan_out), *normalising, activation()])
    last = nn.Linear(sizes[-1], outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return layers.append(last)


def _float_tensors(module: nn.Module) -> dict[str, Tensor]:
    tensors = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    return {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}

"""Plain data: arrays, tensors, numbers and text, in dictionaries, lists and tuples."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from rlsys.core.errors import InputError

_SIMPLE = type(None), int, float, complex, str, bytes, np.generic, range


class Parameters(NamedTuple):
    """The learned numbers of a policy."""

    #: The body's weights followed by the head's, float32.
    weights: np.ndarray
    #: The running moments of the inputs, or of none if they are not standardised.
    moments: np.ndarray

    def digest(self) -> str:
        return hashlib.sha256(self.weights.tobytes() + self.moments.tobytes()).hexdigest()


class ChunkName(NamedTuple):
    """Stands for a `Chunk` in a checkpoint."""

    sha256: str


def is_tensor(value: Any) -> bool:
    return type(value).__module__.startswith("torch") and hasattr(value, "detach")


def plain_copy(tree: Any, where: str = "state") -> Any:
    """Return a copy that is just what storing and loading the tree would give."""
    kind = type(tree)
    if tree is None or kind in (bool, int, float, str, bytes, ChunkName):
        return tree
    if isinstance(tree, np.ndarray | np.generic) and tree.dtype.kind in "biuf":
        return tree if isinstance(tree, np.generic) else np.array(tree, order="C")
    if kind is Parameters:
        return Parameters(*map(np.array, tree))
    if kind in (list, tuple):
        return kind(plain_copy(part, where) for part in tree)
    if isinstance(tree, dict) and all(type(key) in (str, int) for key in tree):
        return {key: plain_copy(part, f"{where}[{key!r}]") for key, part in tree.items()}
    if is_tensor(tree):
        return tree.detach().cpu().contiguous().clone()
    raise InputError(
        f"{where} holds a {kind.__name__}, which cannot be stored without pickling. Use arrays, "
        "tensors, numbers and text, in lists, tuples, and dictionaries with text or whole numbers "
        "as keys. Of a torch module or optimiser, keep its state_dict()."
    )


def mapped(tree: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    """Return plain containers with each of their values of one type changed."""
    if isinstance(tree, kind):
        return change(tree)
    if type(tree) in (list, tuple):
        return type(tree)(mapped(part, kind, change) for part in tree)
    if isinstance(tree, dict):
        return {key: mapped(part, kind, change) for key, part in tree.items()}
    return tree


def found_in(tree: Any, kind: type) -> list[Any]:
    """Return the values of one type in plain containers."""
    found: list[Any] = []
    mapped(tree, kind, found.append)
    return found


def detached(tree: Any) -> Any:
    """Free the tensors in plain containers of their graphs, which cannot be copied or sent."""
    torch = sys.modules.get("torch")
    return mapped(tree, torch.Tensor if torch else (), lambda tensor: tensor.detach().cpu())


def fingerprint(tree: Any) -> str:
    """Hash every bit of a value. Of a dataclass, only the fields that are compared count."""
    digest = hashlib.sha256()
    _spell([tree], (), digest.update)
    return digest.hexdigest()


def _spell(values: list[Any], within: tuple[int, ...], write: Callable[[bytes], None]) -> None:
    """Write each value's type and content. `within` has the ids of the values that hold them."""
    for value in values:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            write(f"{value.dtype.str}{value.shape}".encode())
            write(value.tobytes())
        elif type(value) is bytes:
            write(b"%d bytes:" % len(value))
            write(value)
        elif isinstance(value, _SIMPLE):
            write(f"{value!r},".encode())
        elif id(value) in within:
            write(b"again %d," % within.index(id(value)))
        else:
            parts = _parts(value)
            write(f"{type(value).__name__} {len(parts)}:".encode())
            _spell(parts, (*within, id(value)), write)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [each for pair in value.items() for each in pair]
    if isinstance(value, list | tuple | np.ndarray):
        return [value.tolist()] if isinstance(value, np.ndarray) else list(value)
    if is_tensor(value):
        return [str(value.dtype), value.detach().cpu().double().numpy()]
    if isinstance(value, FunctionType):
        code, cells = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        constants = [each for each in code.co_consts if not isinstance(each, CodeType)]
        return [value.__qualname__, code.co_code, constants, value.__defaults__, cells]
    if isinstance(value, type | BuiltinFunctionType | ModuleType):
        return [getattr(value, "__qualname__", value.__name__)]
    if is_dataclass(value):
        return [getattr(value, field.name) for field in fields(value) if field.compare]
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    # What `copy` takes to be an object's content.
    return [list(each) if isinstance(each, Iterator) else each for each in value.__reduce_ex__(4)]

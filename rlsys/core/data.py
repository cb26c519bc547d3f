"""Plain data: arrays, tensors, numbers and text, in dictionaries, lists and tuples."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from rlsys.core.errors import InputError


class Parameters(NamedTuple):
    """The learned numbers of a policy."""

    #: The body's weights followed by the head's, float32.
    weights: np.ndarray
    #: The running moments of the inputs, or of none if they are not standardised.
    moments: np.ndarray

    def digest(self) -> str:
        return hashlib.sha256(self.weights.tobytes() + self.moments.tobytes()).hexdigest()


class ChunkName(NamedTuple):
    """Stands for a `Chunk` in a learner's saved state."""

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


def detached(tree: Any) -> Any:
    """Free the tensors in plain containers of their graphs, which cannot be copied or sent."""
    torch = sys.modules.get("torch")
    return mapped(tree, torch.Tensor if torch else (), lambda tensor: tensor.detach().cpu())


def fingerprint(tree: Any) -> str:
    """Hash every bit of a value. Of a dataclass, only the fields that are compared count."""
    return hashlib.sha256(b"\0".join(_spelt(tree, ()))).hexdigest()


def _spelt(part: Any, within: tuple[int, ...]) -> Iterator[bytes]:
    """Yield a value's type and content. `within` has the ids of the values that hold it."""
    if id(part) in within:
        yield b"again %d" % within.index(id(part))
        return
    within, parts = (*within, id(part)), list[Any]()
    if is_tensor(part):
        parts = [str(part.dtype), part.detach().cpu().double().numpy()]
    elif isinstance(part, np.ndarray) and part.dtype != object:
        yield f"{part.dtype.str}{part.shape}".encode() + hashlib.sha256(part.tobytes()).digest()
    elif part is None or isinstance(part, int | float | complex | str | bytes | np.generic | range):
        yield repr(part).encode()
    elif isinstance(part, type | FunctionType | BuiltinFunctionType | ModuleType):
        yield getattr(part, "__qualname__", part.__name__).encode()
        if isinstance(part, FunctionType):
            code, cells = part.__code__, part.__closure__ or ()
            constants = [each for each in code.co_consts if not isinstance(each, CodeType)]
            parts = [code.co_code, constants, part.__defaults__, [c.cell_contents for c in cells]]
    elif is_dataclass(part):
        parts = [getattr(part, field.name) for field in fields(part) if field.compare]
    elif isinstance(part, set | frozenset):
        parts = sorted(b"\0".join(_spelt(member, within)) for member in part)
    elif isinstance(part, dict):
        parts = [each for pair in part.items() for each in pair]
    elif isinstance(part, list | tuple | np.ndarray):
        parts = [part.tolist()] if isinstance(part, np.ndarray) else list(part)
    else:  # What `copy` takes to be an object's content.
        reduced = part.__reduce_ex__(4)
        parts = [list(each) if isinstance(each, Iterator) else each for each in reduced]
    yield f"{type(part).__name__} {len(parts)}".encode()
    for each in parts:
        yield from _spelt(each, within)

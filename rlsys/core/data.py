"""Plain data: arrays, tensors, numbers and text, in dictionaries, lists and tuples."""

import hashlib
from dataclasses import fields, is_dataclass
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


def is_tensor(value: Any) -> bool:
    return type(value).__module__.startswith("torch") and hasattr(value, "detach")


def plain_copy(tree: Any, where: str = "state") -> Any:
    """Return a copy that is just what storing and loading the tree would give."""
    kind = type(tree)
    if tree is None or kind in (bool, int, float, str, bytes):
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


def detached(tree: Any) -> Any:
    """Free the tensors in plain containers of their graphs, which cannot be copied or sent."""
    if type(tree) in (list, tuple):
        return type(tree)(map(detached, tree))
    if isinstance(tree, dict):
        return {key: detached(part) for key, part in tree.items()}
    return tree.detach().cpu() if is_tensor(tree) else tree


def fingerprint(tree: Any) -> str:
    """Hash every bit of a result. Of a dataclass, only the fields that are compared count."""
    digest, waiting = hashlib.sha256(), [tree]
    while waiting:
        part = waiting.pop()
        if is_tensor(part):
            waiting.append(part.detach().cpu().double().numpy())
        elif isinstance(part, np.ndarray):
            digest.update(repr(part.tolist()).encode() if part.dtype == object else part.tobytes())
        elif is_dataclass(part):
            waiting += [getattr(part, field.name) for field in fields(part) if field.compare]
        elif isinstance(part, dict | list | tuple):
            waiting += part.values() if isinstance(part, dict) else part
        elif isinstance(part, int | float | str | bytes | np.generic):
            digest.update(repr(part).encode())
    return digest.hexdigest()

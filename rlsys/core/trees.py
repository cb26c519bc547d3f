"""Plain data as safetensors: its arrays are the tensors, and the rest is JSON in the metadata."""

import json
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from rlsys.core.data import ChunkName, Parameters, is_tensor
from rlsys.core.versions import require_version


def pack(tensors: dict[str, np.ndarray], header: dict[str, Any], version: int) -> bytes:
    contiguous = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    return save(contiguous, {"rlsys": json.dumps({"version": version, **header})})


def unpack(data: bytes, what: str, version: int) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the tensors and the header. A later version of the format is refused."""
    # The library reads metadata from paths only. The format begins with its JSON's length.
    length = int.from_bytes(data[:8], "little")
    header = json.loads(json.loads(data[8 : 8 + length])["__metadata__"]["rlsys"])
    require_version(what, header["version"], version)
    return load(data), header


def tree_to_bytes(whole: Any, version: int) -> bytes:
    tensors: dict[str, np.ndarray] = {}
    names: dict[int, tuple[str, Any]] = {}

    def outline(tree: Any) -> Any:
        """Move the arrays out. Any other node becomes a JSON value, or a pair [type, content]."""
        if isinstance(tree, dict):
            return ["dict", [[key, outline(part)] for key, part in tree.items()]]
        if isinstance(tree, list | tuple):
            return [type(tree).__name__, list(map(outline, tree))]
        if is_tensor(tree):
            if str(tree.dtype) == "torch.bfloat16":  # NumPy has no such type.
                return ["bfloat16", outline(tree.float())]
            return ["tensor", outline(tree.numpy())]
        if isinstance(tree, bytes):
            return ["bytes", outline(np.frombuffer(tree, np.uint8))]
        if isinstance(tree, np.generic):
            return ["scalar", outline(np.asarray(tree))]
        if isinstance(tree, np.ndarray):
            name, _ = names.setdefault(id(tree), (str(len(names)), tree))
            tensors[name] = tree
            return ["array", name]
        return tree

    return pack(tensors, {"tree": outline(whole)}, version)


def tree_from_bytes(data: bytes, what: str, version: int) -> Any:
    return tree_of(*unpack(data, what, version))


def tree_of(tensors: dict[str, np.ndarray], header: dict[str, Any]) -> Any:
    def filled(node: Any) -> Any:
        if not isinstance(node, list):
            return node
        match node:
            case "dict", pairs:
                return {key: filled(part) for key, part in pairs}
            case "array", name:
                return tensors[name]
            case "tensor", array:
                return import_module("torch").tensor(filled(array))
            case "bfloat16", tensor:
                return filled(tensor).bfloat16()
            case "bytes", array:
                return filled(array).tobytes()
            case "scalar", array:
                return filled(array)[()]
        parts = list(map(filled, node[1]))
        kinds: Any = {"list": list, "tuple": tuple, "Parameters": Parameters._make}
        kinds["ChunkName"] = ChunkName._make
        return kinds[node[0]](parts)

    return filled(header["tree"])


def under(prefix: str, tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values whose names have a prefix, without it."""
    return {k.removeprefix(prefix): v for k, v in sorted(tensors.items()) if k.startswith(prefix)}

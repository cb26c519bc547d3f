"""All that training has learned, and its form as safetensors."""

import json
from dataclasses import dataclass, fields
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load, save

from rlsys.core.data import Parameters, is_tensor
from rlsys.envs import spaces
from rlsys.job.schema import PolicyConfig
from rlsys.policies.network import unflatten
from rlsys.policies.spec import PolicySpec
from rlsys.store.versions import require_version

VERSION = 2


@dataclass(frozen=True)
class Checkpoint:
    """A run between two iterations."""

    parameters: Parameters
    #: The algorithm's state and the shaper's, as plain data.
    learned: Any
    shaping: dict[str, float]
    iteration: int = 0
    steps: int = 0
    episodes: int = 0
    successes: int = 0
    dropped: int = 0
    cut: int = 0
    #: Iterations in a row of which every episode was dropped.
    empty: int = 0


class Best(NamedTuple):
    """A policy that may be the best so far, and the mean return that was measured for it."""

    parameters: Parameters
    iteration: int
    score: float | None


class Iteration(NamedTuple):
    """What a run records of one iteration."""

    state: Checkpoint
    metrics: dict[str, Any]
    timing: dict[str, float]
    measured: Best | None


def state_to_bytes(state: Checkpoint) -> bytes:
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

    tree = outline([getattr(state, field.name) for field in fields(state)])
    return _pack(tensors, {"tree": tree})


def state_from_bytes(data: bytes) -> Checkpoint:
    tensors, header = _unpack(data)
    if header["version"] == 1:
        return _from_version_1(tensors, header)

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
        return kinds[node[0]](parts)

    return Checkpoint(*filled(header["tree"]))


def _from_version_1(tensors: dict[str, np.ndarray], header: dict[str, Any]) -> Checkpoint:
    """It held a queue of snapshots beside named arrays and numbers, which keep their names."""
    snapshots: list[dict[str, Any]] = []
    for index in range(header["snapshots"]):
        parts: dict[str, Any] = _under(f"snapshot{index}.", tensors)
        snapshots.append(
            {"policy": Parameters(parts.pop("weights"), parts.pop("moments")), **parts}
        )
    arrays, counts = _under("algorithm.", tensors), header["counts"]
    learned = {
        **{f"{k}_averages" if k in ("policy", "value") else k: v for k, v in arrays.items()},
        **snapshots[-1],
        **header["values"],
        "updates": counts.pop("updates"),
        "waiting": snapshots[0] if len(snapshots) > 1 else None,
    }
    return Checkpoint(learned["policy"], learned, header["values"], **counts)


def policy_to_bytes(
    spec: PolicySpec, shapes: dict[str, tuple[int, ...]], parameters: Parameters
) -> bytes:
    """Store the weights under their layers' names, with all that is needed to act."""
    tensors = {f"weights.{k}": part for k, part in unflatten(parameters.weights, shapes).items()}
    tensors |= {f"belief.{name}": array for name, array in (spec.belief or {}).items()}
    header = {
        "config": spec.config.model_dump(),
        "observation_space": spaces.to_json(spec.observation_space),
        "action_space": spaces.to_json(spec.action_space),
        "deterministic": spec.deterministic,
        "observed_masks": spec.observed_masks,
        "order": list(shapes),
    }
    return _pack({**tensors, "moments": parameters.moments}, header)


def policy_from_bytes(data: bytes, folder: Path) -> tuple[PolicySpec, Parameters]:
    tensors, header = _unpack(data)
    if header["version"] == 1 and spaces.is_image(spaces.from_json(header["observation_space"])):
        header["observation_space"].update(low=0, high=255)  # It scaled every image so.
    spec = PolicySpec(
        PolicyConfig(**{"encoders": False, **header["config"]}),
        spaces.from_json(header["observation_space"]),
        spaces.from_json(header["action_space"]),
        _under("belief.", tensors) or None,
        header["deterministic"],
        folder,
        header.get("observed_masks", False),
    )
    weights = np.concatenate([tensors[f"weights.{name}"].ravel() for name in header["order"]])
    return spec, Parameters(weights, tensors["moments"])


def _pack(tensors: dict[str, np.ndarray], header: dict[str, Any]) -> bytes:
    contiguous = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    return save(contiguous, {"rlsys": json.dumps({"version": VERSION, **header})})


def _unpack(data: bytes) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    # The library reads metadata from paths only. The format begins with its JSON's length.
    length = int.from_bytes(data[:8], "little")
    header = json.loads(json.loads(data[8 : 8 + length])["__metadata__"]["rlsys"])
    require_version("checkpoint", header["version"], VERSION)
    return load(data), header


def _under(prefix: str, tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {k.removeprefix(prefix): v for k, v in sorted(tensors.items()) if k.startswith(prefix)}

"""All that training has learned, and its form as safetensors."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors.numpy import load, save

from rlsys.envs import spaces
from rlsys.job.schema import PolicyConfig
from rlsys.policies.network import unflatten
from rlsys.policies.spec import Parameters, PolicySpec
from rlsys.store.versions import require_version

VERSION = 1
_NONE = np.zeros(0, np.float32)
_COUNTS = ("iteration", "steps", "episodes", "successes", "dropped", "updates", "empty")


class Snapshot(NamedTuple):
    """The learned state that workers need. Parts that a job doesn't use are empty."""

    weights: np.ndarray
    moments: np.ndarray
    value_weights: np.ndarray = _NONE
    #: The centre and the unit of the learned value's output.
    value_scale: np.ndarray = _NONE
    shaping_weight: np.ndarray = np.array(0.0)
    #: What the weight of shaping would be if it had never stalled.
    exploration: np.ndarray = np.array(0.0)
    #: [1 + population, P]: the body's weights, then those that search is trying.
    candidates: np.ndarray = _NONE

    @property
    def parameters(self) -> Parameters:
        return Parameters(self.weights, self.moments)


@dataclass(frozen=True)
class State:
    #: The snapshot of the next iteration and, with a lag, of the one after.
    snapshots: tuple[Snapshot, ...]
    #: What the algorithm keeps besides: the optimiser's state and the fading of shaping.
    arrays: dict[str, np.ndarray]
    values: dict[str, float]
    iteration: int = 0
    steps: int = 0
    episodes: int = 0
    successes: int = 0
    dropped: int = 0
    updates: int = 0
    #: Iterations in a row of which every episode was dropped.
    empty: int = 0

    @property
    def parameters(self) -> Parameters:
        return self.snapshots[-1].parameters

    def followed_by(self, snapshot: Snapshot) -> Self:
        return replace(self, snapshots=(*self.snapshots[1:], snapshot))

    def is_finite(self) -> bool:
        return all(np.isfinite(part).all() for part in (*self.snapshots[-1], *self.arrays.values()))


class Best(NamedTuple):
    """A policy that may be the best so far, and the mean return that was measured for it."""

    parameters: Parameters
    iteration: int
    score: float | None


class Iteration(NamedTuple):
    """What a run records of one iteration."""

    state: State
    metrics: dict[str, Any]
    timing: dict[str, float]
    measured: Best | None


def state_to_bytes(state: State) -> bytes:
    tensors = {f"algorithm.{name}": array for name, array in state.arrays.items()}
    for index, snapshot in enumerate(state.snapshots):
        tensors |= {f"snapshot{index}.{name}": part for name, part in snapshot._asdict().items()}
    counts = {name: getattr(state, name) for name in _COUNTS}
    header = {"counts": counts, "values": state.values, "snapshots": len(state.snapshots)}
    return _pack(tensors, header)


def state_from_bytes(data: bytes) -> State:
    tensors, header = _unpack(data)
    snapshots = tuple(
        Snapshot(**_under(f"snapshot{index}.", tensors)) for index in range(header["snapshots"])
    )
    return State(snapshots, _under("algorithm.", tensors), header["values"], **header["counts"])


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
        "order": list(shapes),
    }
    return _pack({**tensors, "moments": parameters.moments}, header)


def policy_from_bytes(data: bytes, folder: Path) -> tuple[PolicySpec, Parameters]:
    tensors, header = _unpack(data)
    spec = PolicySpec(
        PolicyConfig(**header["config"]),
        spaces.from_json(header["observation_space"]),
        spaces.from_json(header["action_space"]),
        _under("belief.", tensors) or None,
        header["deterministic"],
        folder,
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

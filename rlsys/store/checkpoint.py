"""All that training has learned, and its form as safetensors."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlsys.core.data import Parameters
from rlsys.core.recent import Recent
from rlsys.envs import spaces
from rlsys.job.schema import PolicyConfig
from rlsys.policies.network import unflatten
from rlsys.policies.spec import PolicySpec
from rlsys.store.trees import pack, tree_of, tree_to_bytes, unpack

VERSION = 3


@dataclass(frozen=True)
class Checkpoint:
    """A run between two iterations."""

    parameters: Parameters
    #: The algorithm's state and the shaper's, as plain data.
    learned: Any
    shaping: dict[str, Any]
    iteration: int = 0
    steps: int = 0
    episodes: int = 0
    successes: int = 0
    dropped: int = 0
    cut: int = 0
    #: Iterations in a row of which every episode was dropped.
    empty: int = 0
    #: Whether any step has come with an action mask.
    masked: bool = False
    #: How many of the dropped episodes were dropped for an exception.
    errors: int = 0
    #: The latest returns of the learner whose turn it is, by which the best policy is chosen.
    recent: Recent = ()
    #: Whether that is the unguided learner.
    aside: bool = False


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
    return tree_to_bytes([getattr(state, field.name) for field in fields(state)], VERSION)


def state_from_bytes(data: bytes) -> Checkpoint:
    tensors, header = unpack(data, "checkpoint", VERSION)
    if header["version"] == 1:
        return _from_version_1(tensors, header)
    return Checkpoint(*tree_of(tensors, header))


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
        "masked": spec.masked,
        "robust": spec.robust,
        "order": list(shapes),
    }
    return pack({**tensors, "moments": parameters.moments}, header, VERSION)


def policy_from_bytes(data: bytes, folder: Path) -> tuple[PolicySpec, Parameters]:
    tensors, header = unpack(data, "checkpoint", VERSION)
    if header["version"] == 1 and spaces.is_image(spaces.from_json(header["observation_space"])):
        header["observation_space"].update(low=0, high=255)  # It scaled every image so.
    spec = PolicySpec(
        PolicyConfig(**{"encoders": False, **header["config"]}),
        spaces.from_json(header["observation_space"]),
        spaces.from_json(header["action_space"]),
        _under("belief.", tensors) or None,
        header["deterministic"],
        folder,
        **{key: header.get(key, False) for key in ("observed_masks", "masked", "robust")},
    )
    weights = np.concatenate([tensors[f"weights.{name}"].ravel() for name in header["order"]])
    return spec, Parameters(weights, tensors["moments"])


def _under(prefix: str, tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {k.removeprefix(prefix): v for k, v in sorted(tensors.items()) if k.startswith(prefix)}

"""All that training has learned, and its form as safetensors."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlsys import migrations
from rlsys.core.data import Parameters
from rlsys.core.recent import Recent
from rlsys.core.trees import pack, tree_of, tree_to_bytes, under, unpack
from rlsys.envs import spaces
from rlsys.job.policy import PolicyConfig
from rlsys.policies.network import unflatten
from rlsys.policies.policy import Policy, parts_of
from rlsys.policies.spec import PolicySpec

VERSION = 4


@dataclass(frozen=True)
class Checkpoint:
    """A run between two iterations."""

    parameters: Parameters
    #: What the driver keeps of the algorithm and of the guide, as plain data.
    learned: Any
    shaping: dict[str, Any]
    iteration: int = 0
    steps: int = 0
    episodes: int = 0
    successes: int = 0
    dropped: int = 0
    #: The episodes that were cut for never ending, and those that were dropped for an exception.
    cut: int = 0
    errors: int = 0
    #: Iterations in a row of which every episode was dropped, and that played nothing.
    empty: int = 0
    idle: int = 0
    #: Whether any step has come with an action mask.
    masked: bool = False
    #: The latest returns, by which the best policy is chosen, and the name of their learner.
    recent: Recent = ()
    recent_of: str = ""
    #: The place and action log of each shard of lanes, and with a lag the next segment's request.
    lanes: dict[str, Any] | None = None
    #: The learner's states by their names, as plain data with a `ChunkName` for each chunk.
    learner: dict[str, Any] = field(default_factory=dict, compare=False)
    #: All chunks by their hashes: the bytes, or once they are stored what reads them.
    chunks: dict[str, bytes | Callable[[], bytes]] = field(default_factory=dict, compare=False)

    def chunk_bytes(self, names: Iterable[str]) -> dict[str, bytes]:
        chosen = {name: self.chunks[name] for name in names}
        return {name: data() if callable(data) else data for name, data in chosen.items()}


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
    """Its chunks are files of their own."""
    return tree_to_bytes({k: v for k, v in vars(state).items() if k != "chunks"}, VERSION)


def state_from_bytes(data: bytes, algorithm: str | None = None) -> Checkpoint:
    tensors, header = unpack(data, "checkpoint", VERSION)
    if header["version"] < VERSION:
        return Checkpoint(**migrations.checkpoint_fields(tensors, header, algorithm))
    return Checkpoint(**tree_of(tensors, header))


def policies_to_bytes(
    policies: Mapping[str, Policy], parameters: Parameters, masked: bool
) -> bytes:
    """Store the weights under their layers' names, with all that is needed to act.

    Of several policies, each has its id and a slash before its tensors' names.
    """
    tensors, headers = dict[str, np.ndarray](), {}
    each = parts_of(parameters, list(policies.values()))
    for (name, policy), own in zip(policies.items(), each, strict=True):
        spec, prefix = policy.spec, f"{name}/" * (len(policies) > 1)
        layers = unflatten(own.weights, policy.shapes)
        tensors |= {f"{prefix}weights.{layer}": part for layer, part in layers.items()}
        tensors |= {f"{prefix}belief.{key}": array for key, array in (spec.belief or {}).items()}
        tensors[f"{prefix}moments"] = own.moments
        headers[name] = header = {
            "config": spec.config.model_dump(),
            "observation_space": spaces.to_json(spec.observation_space),
            "action_space": spaces.to_json(spec.action_space),
            "deterministic": spec.deterministic,
            "observed_masks": spec.observed_masks,
            "masked": masked,
            "robust": spec.robust,
            "agents": spec.agents,
            "order": list(policy.shapes),
        }
    return pack(tensors, {"policies": headers} if len(policies) > 1 else header, VERSION)


def policies_from_bytes(data: bytes, folder: Path) -> dict[str, tuple[PolicySpec, Parameters]]:
    """Return each policy by its id, which is empty if there is only one."""
    tensors, header = unpack(data, "checkpoint", VERSION)
    if "policies" not in header:
        return {"": _policy(tensors, migrations.policy_header(header), folder)}
    each = header["policies"].items()
    return {name: _policy(under(f"{name}/", tensors), own, folder) for name, own in each}


def _policy(
    tensors: dict[str, np.ndarray], header: dict[str, Any], folder: Path
) -> tuple[PolicySpec, Parameters]:
    spec = PolicySpec(
        PolicyConfig(**header["config"]),
        spaces.from_json(header["observation_space"]),
        spaces.from_json(header["action_space"]),
        under("belief.", tensors) or None,
        header["deterministic"],
        folder,
        **{key: header[key] for key in ("observed_masks", "masked", "robust")},
        agents=tuple(header["agents"]),
    )
    weights = np.concatenate([tensors[f"weights.{name}"].ravel() for name in header["order"]])
    return spec, Parameters(weights, tensors["moments"])

"""A reward model, and the file that holds one."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from rlsys.core.errors import InputError
from rlsys.core.files import MIB, what_is
from rlsys.language.frequency import Weights

FORMAT = 1
MODEL_FILE_LIMIT = 64 * MIB
_KEY = "rlsys.reward_model"


class Versioned(BaseModel):
    format: int = FORMAT


def check_format(text: str | bytes, what: str, newest: int = FORMAT) -> None:
    """Refuse JSON that a later release wrote."""
    found = Versioned.model_validate_json(text).format
    if found > newest:
        raise InputError(
            f"{what} has format {found}, and this rlsys reads up to {newest}. Upgrade rlsys."
        )


class ModelCard(Versioned):
    """What a model was made for, and from what."""

    encoder: str
    action_count: int
    event_names: tuple[str, ...]
    #: For each potential that the model serves: where its data came from, and how well it did.
    potentials: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class RewardModel:
    card: ModelCard
    weights: Weights

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self.weights, {_KEY: self.card.model_dump_json()})

    def digest(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()


def require_free(path: Path) -> None:
    """Refuse, before any fitting, a place where the model cannot or should not be written."""
    if os.path.lexists(path):
        raise InputError(f"{path} exists already. Give another --out, or remove it.")
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(
            f"Cannot write {path}: {nearest} is no writable folder. Give another --out."
        )


def load_model(path: str | Path) -> RewardModel:
    path = Path(path).expanduser()
    if (found := what_is(path)) not in (None, "a file"):
        raise InputError(f"{path} is {found}. Give the file that `rlsys reward fit` wrote.")
    if not path.is_file():
        raise InputError(
            f"There is no reward model file at {path}. Check the path, or make one with "
            "`rlsys reward fit`."
        )
    try:
        if path.stat().st_size > MODEL_FILE_LIMIT:
            raise OSError(f"it is over the limit of {MODEL_FILE_LIMIT // MIB} MiB")
        with safe_open(path, "numpy") as file:
            text = (file.metadata() or {})[_KEY]
            check_format(text, f"The reward model {path}")
            card = ModelCard.model_validate_json(text)
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if not card.potentials or (
            "frequency" in card.potentials and "joint.1.weight" not in weights
        ):
            raise KeyError
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise OSError("its weights are not finite")
    except (OSError, KeyError, SafetensorError, ValidationError) as error:
        cause = error if isinstance(error, OSError) else "it is damaged, or another kind of file"
        raise InputError(
            f"Cannot read the reward model {path}: {cause}. Make one with `rlsys reward fit`."
        ) from None
    return RewardModel(card, weights)

"""The language reward of one run: an instruction, read once by a reward model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from pydantic import ValidationError
from safetensors import SafetensorError

from rlsys.core.errors import InputError, RunError
from rlsys.core.files import cache_folder, write_atomically
from rlsys.core.threads import single_threaded
from rlsys.envs.batch import BatchEnv
from rlsys.job.language import LanguageConfig, check_instruction
from rlsys.language.fitting import action_names, cache_key, default_model, load_encoder
from rlsys.language.frequency import FrequencyPotential
from rlsys.language.history import History
from rlsys.language.model import RewardModel, Versioned, check_format, load_model
from rlsys.language.ordered import OrderedPotential, Reading
from rlsys.language.reader import read_steps
from rlsys.language.steps import Clause, parse_steps

_RECORD = "language.json"
_WEIGHTS = "language.safetensors"

logger = logging.getLogger("rlsys")


class _Record(Versioned):
    instruction: str
    model_sha256: str
    event_names: tuple[str, ...] = ()
    steps: tuple[Reading, ...] = ()
    bounded: bool = True


@dataclass(frozen=True)
class LanguageReward:
    """All that a worker needs to shape rewards. It is small, and runs on NumPy alone."""

    instruction: str
    model_sha256: str
    potential: OrderedPotential | FrequencyPotential

    @property
    def readings(self) -> tuple[Reading, ...]:
        """The instruction's steps as they were understood. The frequency form has none."""
        return self.potential.readings if isinstance(self.potential, OrderedPotential) else ()

    @property
    def notable_change(self) -> float:
        """The size below which changes of the potential are not worth magnifying."""
        return self.potential.notable_change if isinstance(self.potential, OrderedPotential) else 0

    def potentials(
        self, actions: np.ndarray, events: np.ndarray | None, mask: np.ndarray
    ) -> np.ndarray:
        """Return [T + 1, B] float. Row 0 is before any step, and an ended episode's is constant.

        Args:
            actions: [T, B] int, numbered from 0.
            events: [T, B, E], which only the ordered potential needs.
            mask: [T, B] bool, True on real steps.
        """
        after = self.advance(actions, events, mask, History())
        return np.concatenate([np.zeros((1, mask.shape[1])), after])

    def advance(
        self, actions: np.ndarray, events: np.ndarray | None, mask: np.ndarray, history: History
    ) -> np.ndarray:
        """Return the [T, B] potentials after steps that follow those already in `history`."""
        history.turn()
        if isinstance(self.potential, FrequencyPotential):
            return self.potential(actions, mask, history)
        return self.potential(self._checked(events), mask, history)

    def current_steps(
        self, actions: np.ndarray, events: np.ndarray | None, mask: np.ndarray
    ) -> list[str]:
        """Return the text of the step in progress at each of one episode's T + 1 times."""
        if isinstance(self.potential, FrequencyPotential):
            return [self.instruction] * (len(actions) + 1)
        return self.potential.current_steps(self._checked(events), mask)

    def to_files(self) -> dict[str, bytes]:
        record = _Record(instruction=self.instruction, model_sha256=self.model_sha256)
        files = {}
        if isinstance(self.potential, FrequencyPotential):
            record.bounded = self.potential.bounded
            files[_WEIGHTS] = safetensors.numpy.save(self.potential.weights)
        else:
            record.event_names, record.steps = self.potential.event_names, self.readings
        return {_RECORD: record.model_dump_json(indent=2).encode(), **files}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "LanguageReward":
        potential: OrderedPotential | FrequencyPotential
        try:
            check_format(files[_RECORD], "The stored language reward")
            record = _Record.model_validate_json(files[_RECORD])
            if record.event_names:
                potential = OrderedPotential(record.event_names, record.steps)
            else:
                weights = safetensors.numpy.load(files[_WEIGHTS])
                potential = FrequencyPotential(weights, record.bounded)
        except (KeyError, ValidationError, SafetensorError):
            raise InputError(
                "The stored language reward is damaged. Restore it, or start a new run."
            ) from None
        return cls(record.instruction, record.model_sha256, potential)

    def _checked(self, events: np.ndarray | None) -> np.ndarray:
        assert isinstance(self.potential, OrderedPotential)
        count = len(self.potential.event_names)
        if events is None or events.shape[2:] != (count,):
            raise RunError(
                f'The ordered potential needs info["events"] on every step, with one number for '
                f"each of the environment's {count} event_names."
            )
        return events


def prepare(
    config: LanguageConfig, env: BatchEnv, plan: Sequence[str] = ()
) -> LanguageReward | None:
    """Read a plan's steps, or else the instruction. Return None if no shaping is asked for."""
    if config.potential == "none":
        return None
    instruction = ", then ".join(plan) or config.instruction or env.instruction
    if instruction is None:
        raise InputError("This task has no instruction of its own. Set language.instruction.")
    try:
        check_instruction(instruction)
    except ValueError as error:
        raise InputError(str(error)) from None
    action_names(env)
    if config.model is None:
        model, potential = default_model(env, config.potential), str(config.potential)
    else:
        model = load_model(config.model)
        potential = _potential_of(model, config, env)
    steps = [Clause(step.lower(), 1, False) for step in plan] or parse_steps(instruction)
    reward = _read_cached(model, instruction, steps, potential, config.credit == "published")
    lost = [reading.text for reading in reward.readings if not reading.events]
    if potential == "ordered" and len(lost) == len(reward.readings):
        logger.warning(
            "No step of %r names anything that happens here, so the instruction guides nothing. "
            "`rlsys reward score` shows how a wording is read.",
            instruction,
        )
    elif lost:
        logger.warning(
            "Cannot ground %s in anything to do here, so that earns no reward. "
            "`rlsys reward score` shows how a wording is read.",
            " or ".join(map(repr, dict.fromkeys(lost))),
        )
    return reward


def _potential_of(model: RewardModel, config: LanguageConfig, env: BatchEnv) -> str:
    """Return which potential to use, having checked that the model suits the environment."""
    card, potential = model.card, str(config.potential)
    if potential not in card.potentials:
        potential = next(iter(card.potentials))
        logger.warning("Using the %s potential, the only one that %s has.", potential, config.model)
    if potential == "ordered" and card.event_names != tuple(env.event_names):
        made_for = f"the events {', '.join(card.event_names)}"
    elif card.action_count != len(action_names(env)):
        made_for = f"{card.action_count} actions"
    else:
        return potential
    raise InputError(
        f"The reward model {config.model} was fitted for {made_for}, unlike this environment's. "
        "Fit one for it with `rlsys reward fit --job JOB`."
    )


def _read_cached(
    model: RewardModel, instruction: str, steps: list[Clause], potential: str, bounded: bool
) -> LanguageReward:
    """A cached reading spares a repeated launch the seconds that importing transformers takes."""
    digest = model.digest()
    folder = cache_folder("readings") / cache_key([digest, instruction, steps, potential, bounded])
    try:
        return LanguageReward.from_files(
            {path.name: path.read_bytes() for path in folder.iterdir()}
        )
    except (OSError, InputError):
        pass
    read: OrderedPotential | FrequencyPotential
    encoder = load_encoder(model.card.encoder)
    with single_threaded():
        if potential == "ordered":
            names = model.card.event_names
            read = OrderedPotential(names, read_steps(model.weights, names, encoder, steps))
        else:
            read = FrequencyPotential.of(model.weights, encoder, instruction.lower(), bounded)
    reward = LanguageReward(instruction, digest, read)
    for name, data in reward.to_files().items():
        write_atomically(folder / name, data)
    return reward

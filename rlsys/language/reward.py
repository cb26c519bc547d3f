"""The language reward of one run: all that was made of its instruction, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from pydantic import ValidationError
from safetensors import SafetensorError

from rlsys.core.errors import InputError, RunError
from rlsys.language.frequency import FrequencyPotential
from rlsys.language.history import History
from rlsys.language.missions import MissionPotential
from rlsys.language.model import Versioned, check_format
from rlsys.language.novelty import NoveltyPotential
from rlsys.language.ordered import OrderedPotential, Reading

#: Format 1 has no prohibitions, and none of the fields after `bounded`. Format 2 has no
#: `as_in_paper`, and no `lasts` and `note` in its steps.
FORMAT = 3
_RECORD = "language.json"
_WEIGHTS = "language.safetensors"


class _StoredReward(Versioned):
    format: int = FORMAT
    instruction: str
    model_sha256: str
    event_names: tuple[str, ...] = ()
    steps: tuple[Reading, ...] = ()
    bounded: bool = True
    missions: dict[str, tuple[Reading, ...]] = {}  # noqa: RUF012
    novelty: bool = False
    by_actions: bool = False
    as_in_paper: bool = True


@dataclass(frozen=True)
class LanguageReward:
    """All that a worker needs to shape rewards. It is small, and runs on NumPy alone."""

    instruction: str
    #: Of the job's reward model, if it has one.
    model_sha256: str
    potential: OrderedPotential | MissionPotential | NoveltyPotential | FrequencyPotential
    #: Whether its events are the actions themselves.
    by_actions: bool = False
    #: Whether published credit follows the paper's formulas, where its authors' code differs.
    #: The runs of formats 1 and 2 began so.
    as_in_paper: bool = False

    @property
    def readings(self) -> tuple[Reading, ...]:
        """The instruction's steps as they were understood, or those of all the episodes' own."""
        if isinstance(self.potential, MissionPotential):
            return tuple(step for steps in self.potential.missions.values() for step in steps)
        return self.potential.readings if isinstance(self.potential, OrderedPotential) else ()

    @property
    def is_empty(self) -> bool:
        """Whether no step of its instruction earns or costs anything."""
        has_steps = isinstance(self.potential, OrderedPotential | MissionPotential)
        return has_steps and not any(reading.events for reading in self.readings)

    @property
    def notable_change(self) -> float:
        """The size below which changes of the potential are not worth magnifying."""
        potential = self.potential
        return 0 if isinstance(potential, FrequencyPotential) else potential.notable_change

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
        return self.potential(self._events(actions, events), mask, history)

    def ground_covered(
        self, actions: np.ndarray, events: np.ndarray | None, mask: np.ndarray, history: History
    ) -> np.ndarray:
        """After `advance`, return [T + 1, B] what going further than before has earned since.

        A move in any direction earns as much as it would if the instruction asked for it.
        """
        covered = np.zeros((len(mask) + 1, mask.shape[1]))
        if isinstance(self.potential, OrderedPotential | MissionPotential):
            wordless = NoveltyPotential(self.potential.event_names, only_distance=True)
            total = wordless(self._events(actions, events), mask, history)
            changes = (total - history.previous(total)) * wordless.most / self.potential.most
            covered[1:] = changes.cumsum(axis=0)
        return covered

    def current_steps(
        self, actions: np.ndarray, events: np.ndarray | None, mask: np.ndarray
    ) -> list[str]:
        """Return the text of the step in progress at each of one episode's T + 1 times."""
        if isinstance(potential := self.potential, FrequencyPotential | NoveltyPotential):
            return [self.instruction] * (len(actions) + 1)
        events = self._events(actions, events)
        if isinstance(potential, MissionPotential):
            potential = potential.of(events[0, 0])
        return potential.current_steps(events, mask)

    def to_files(self) -> dict[str, bytes]:
        record = _StoredReward(instruction=self.instruction, model_sha256=self.model_sha256)
        files, potential, record.as_in_paper = {}, self.potential, self.as_in_paper
        if isinstance(potential, FrequencyPotential):
            record.bounded = potential.bounded
            files[_WEIGHTS] = safetensors.numpy.save(potential.weights)
        else:
            record.event_names, record.by_actions = potential.event_names, self.by_actions
            record.novelty = isinstance(potential, NoveltyPotential)
            if isinstance(potential, MissionPotential):
                record.missions = potential.missions
            else:
                record.steps = self.readings
        return {_RECORD: record.model_dump_json(indent=2).encode(), **files}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "LanguageReward":
        potential: OrderedPotential | MissionPotential | NoveltyPotential | FrequencyPotential
        try:
            check_format(files[_RECORD], "The stored language reward", FORMAT)
            record = _StoredReward.model_validate_json(files[_RECORD])
            if record.novelty:
                potential = NoveltyPotential(record.event_names)
            elif record.missions:
                potential = MissionPotential(record.event_names, record.missions)
            elif record.event_names:
                potential = OrderedPotential(record.event_names, record.steps)
            else:
                weights = safetensors.numpy.load(files[_WEIGHTS])
                potential = FrequencyPotential(weights, record.bounded, record.as_in_paper)
        except (KeyError, ValidationError, SafetensorError):
            raise InputError(
                "The stored language reward is damaged. Restore it, or start a new run."
            ) from None
        flags = record.by_actions, record.as_in_paper
        return cls(record.instruction, record.model_sha256, potential, *flags)

    def _events(self, actions: np.ndarray, events: np.ndarray | None) -> np.ndarray:
        """Return [T, B, E] events. An instruction's tag may follow them, as one more."""
        assert not isinstance(self.potential, FrequencyPotential)
        count = len(self.potential.event_names)
        if self.by_actions:
            taken = actions[..., None] == np.arange(count)
            return taken if events is None else np.concatenate([taken, events[..., -1:]], axis=2)
        if events is None or events.shape[2:] not in ((count,), (count + 1,)):
            raise RunError(
                f'The language reward needs info["events"] on every step, with one number for '
                f"each of the environment's {count} event_names."
            )
        return events
